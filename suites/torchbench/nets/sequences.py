"""Networks over text and speech."""

import math

import torch
from torch import nn
from torch.nn import functional

from compilebench_suites.network import Network
from compilebench_suites.torchbench.nets.layers import Residual

VOCABULARY = 20005
WIDTH = 768
HEADS = 12
LENGTH = 128
LONGEST = 512


class SpreadNorm(nn.Module):
    """Unlike layer norm, it divides by the unbiased standard deviation and adds epsilon to that."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.bias = nn.Parameter(torch.zeros(WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.weight * (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-6) + self.bias


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.merge = nn.Linear(WIDTH, WIDTH)
        widen, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.norm = SpreadNorm()
        self.feed_forward = Residual(SpreadNorm(), widen, nn.GELU(), narrow)

    def forward(self, x: torch.Tensor, padding: torch.Tensor) -> torch.Tensor:
        normed = self.norm(x)
        query, key, value = (
            project(normed).unflatten(-1, (HEADS, -1)).transpose(1, 2) for project in self.projections
        )
        scores = query @ key.mT / math.sqrt(WIDTH // HEADS)
        weights = scores.masked_fill(padding, max(-1e9, torch.finfo(scores.dtype).min)).softmax(-1)
        mixed: torch.Tensor = self.feed_forward(x + self.merge((weights @ value).transpose(1, 2).flatten(2)))
        return mixed


class Bert(nn.Module):
    """Pre-norm, with fixed positions. It scores whether one sentence follows the other, and each word."""

    positions: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0)
        self.sentences = nn.Embedding(3, WIDTH, padding_idx=0)
        angles = torch.outer(torch.arange(LONGEST), 1e-4 ** (torch.arange(0, WIDTH, 2) / WIDTH))
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(12))
        self.follows = nn.Linear(WIDTH, 2)
        self.guess = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, words: torch.Tensor, sentences: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = self.words(words) + self.positions[: words.shape[1]] + self.sentences(sentences)
        padding = (words == 0)[:, None, None]
        for layer in self.layers:
            x = layer(x, padding)
        return self.follows(x[:, 0]).log_softmax(-1), self.guess(x).log_softmax(-1)


class Recurrence(nn.Module):
    """A module of its own, so that Dynamo, which stops at an LSTM, still compiles the projection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, 768, batch_first=True)
        self.project = nn.Linear(768, 256, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        projected: torch.Tensor = self.project(self.lstm(x)[0])
        return projected


class Voiceprint(nn.Module):
    def __init__(self, bands: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*map(Recurrence, (bands, 256, 256)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.normalize(self.layers(x)[:, -1])


def bert() -> Network:
    def draw(count: int) -> object:
        position, length = torch.arange(LENGTH), torch.randint(LENGTH // 2, LENGTH + 1, (count, 1))
        present = position < length
        words = torch.randint(1, VOCABULARY, (count, LENGTH))
        return words * present, (1 + (position >= length // 2)) * present

    return Network(Bert(), draw)


def speaker_encoder() -> Network:
    return Network(Voiceprint(40), lambda count: torch.randn(count, 50, 40))

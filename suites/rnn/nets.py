"""Recurrent networks over (batch, steps, width) inputs."""

import torch
from torch import nn
from torch.nn.utils import rnn

from compilebench_suites.network import Network
from compilebench_suites.samples import lengths

State = tuple[torch.Tensor, torch.Tensor]


class Lstm(nn.Module):
    """One step, written out. With `normalised`, it is the cell of Ba, Kiros and Hinton (2016)."""

    def __init__(self, width: int, normalised: bool) -> None:
        super().__init__()

        def norm(size: int) -> nn.Module:
            return nn.LayerNorm(size) if normalised else nn.Identity()

        self.from_input = nn.Sequential(nn.Linear(width, 4 * width), norm(4 * width))
        self.from_hidden = nn.Sequential(nn.Linear(width, 4 * width), norm(4 * width))
        self.norm = norm(width)

    def forward(self, step: torch.Tensor, state: State) -> State:
        admit, keep, update, emit = (self.from_input(step) + self.from_hidden(state[0])).chunk(4, dim=1)
        cell = self.norm(keep.sigmoid() * state[1] + admit.sigmoid() * update.tanh())
        return emit.sigmoid() * cell.tanh(), cell


class Loop(nn.Module):
    """Runs a cell over the steps. A sequence's state stops changing at its length, if that is given."""

    def __init__(self, cell: nn.Module) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, steps: torch.Tensor, ends: torch.Tensor | None = None) -> tuple[torch.Tensor, State]:
        state = torch.zeros_like(steps[:, 0]), torch.zeros_like(steps[:, 0])
        outputs = []
        for index, step in enumerate(steps.unbind(1)):
            hidden, cell = self.cell(step, state)
            if ends is not None:
                live = (index < ends)[:, None]
                hidden, cell = hidden.where(live, state[0]), cell.where(live, state[1])
            state = hidden, cell
            outputs.append(hidden)
        return torch.stack(outputs, dim=1), state


class Packed(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width)

    def forward(self, steps: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        outputs, _ = self.lstm(rnn.pack_padded_sequence(steps, ends.cpu(), batch_first=True))
        return rnn.pad_packed_sequence(outputs, batch_first=True)[0]


def built_in(module: str, width: int, steps: int) -> Network:
    return _over(
        getattr(nn, module)(width, width, num_layers=2, batch_first=True), width, steps, ragged=False
    )


def loop(cell: str, width: int, steps: int, ragged: bool = False) -> Network:
    one_step = nn.LSTMCell(width, width) if cell == "built-in" else Lstm(width, cell == "normalised")
    return _over(Loop(one_step), width, steps, ragged)


def packed(width: int, steps: int) -> Network:
    return _over(Packed(width), width, steps, ragged=True)


def _over(model: nn.Module, width: int, steps: int, ragged: bool) -> Network:
    def draw(count: int) -> tuple[torch.Tensor, ...]:
        data = torch.randn(count, steps, width)
        return (data, lengths(count, steps)) if ragged else (data,)

    return Network(model, draw)

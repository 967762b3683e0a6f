"""The two steps of generating text with a decoder-only language model."""

import inspect
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from transformers import StaticCache, StaticLayer

from compilebench.catalog.api import UserError, Workload
from compilebench_suites.huggingface.batches import Batch, Batches

CACHE_KEYWORDS = ("cache", "past_key_values")  # it was renamed within transformers 5
CROPS_ITSELF = hasattr(StaticLayer, "crop")  # in transformers 5.17 it does not
DEVICES = ("device", "indexer_device")  # under which a layer remembers where it was filled


class DecodeStep(nn.Module):
    """One more token for each prompt. It is then taken back, so that the step can repeat for ever."""

    def __init__(self, model: nn.Module, cache: StaticCache) -> None:
        super().__init__()
        self.model = model
        self.cache = cache
        self.keyword = _cache_keyword(model)
        self._point_cache_at(None)

    def forward(self, **inputs: torch.Tensor) -> Any:
        self._point_cache_at(inputs["input_ids"].device)
        logits = self.model(**inputs, **{self.keyword: self.cache}).logits
        self._take_back()
        self._point_cache_at(None)
        return logits

    def _point_cache_at(self, device: torch.device | None) -> None:
        """Between steps it remembers none, so that it can be moved like the weights."""
        for layer in self.cache.layers:
            for name in DEVICES:
                if hasattr(layer, name):
                    setattr(layer, name, device)

    def _take_back(self) -> None:
        if CROPS_ITSELF:
            self.cache.crop(-1)
            return
        layers: list[Any] = self.cache.layers
        for layer in layers:
            layer.cumulative_length.sub_(1)
            if layer.is_sliding:
                layer.cumulative_length_int -= 1
            if getattr(layer, "is_indexer_initialized", False):
                layer.indexer_cumulative_length.sub_(1)


def prefill(model: Any, batches: Batches, size: int) -> Workload:
    """Reads whole prompts, and returns the next token's logits with the cache."""
    options = _accepted(model, {"logits_to_keep": 1})
    workload = Workload.drawn(model, lambda: _prompts(model, batches, size) | options, size)
    return replace(workload, tokens=size * batches.length)


@torch.no_grad()
def decode(model: Any, batches: Batches, size: int) -> Workload:
    cache = StaticCache(config=model.config, max_cache_len=batches.length + 1)
    prompts = _prompts(model, batches, size)
    model(**prompts, **{_cache_keyword(model): cache})
    if not _can_take_back(cache, batches.length + 1):
        raise UserError(
            "its cache cannot take a token back: it is recurrent, or its window is shorter than the prompt"
        )
    mask = nn.functional.pad(prompts["attention_mask"], (0, 1), value=1)

    def draw() -> Batch:
        position = mask.sum(1, keepdim=True) - 1
        step = {
            "input_ids": batches.tokens(size, 1),
            "attention_mask": mask.clone(),
            "position_ids": position,
        }
        return _accepted(model, step)

    return replace(Workload.drawn(DecodeStep(model, cache), draw, size), tokens=size)


def _cache_keyword(model: Any) -> str:
    return next(iter(_accepted(model, dict.fromkeys(CACHE_KEYWORDS))), CACHE_KEYWORDS[-1])


def _can_take_back(cache: StaticCache, length: int) -> bool:
    if CROPS_ITSELF:
        return bool(cache.is_croppable)
    return all(
        isinstance(layer, StaticLayer) and layer.max_cache_len >= length and not hasattr(layer, "conv_states")
        for layer in cache.layers
    )


def _prompts(model: Any, batches: Batches, size: int) -> Batch:
    """Padded on the left, as for generation."""
    if not model.can_generate() or model.config.is_encoder_decoder:
        raise UserError(f"{type(model).__name__} is not a decoder-only language model")
    mask = batches.mask(size).flip(1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    tokens = batches.tokens(size, batches.length)
    return _accepted(model, {"input_ids": tokens, "attention_mask": mask, "position_ids": positions})


def _accepted(model: Any, batch: Batch) -> Batch:
    takes = inspect.signature(model.forward).parameters
    return {name: value for name, value in batch.items() if name in takes}

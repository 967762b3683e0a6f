"""Makes any transformers config smaller, and switches its randomness off."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from transformers import PreTrainedConfig

from compilebench.catalog.api import UserError

RANDOMNESS = re.compile(r"drop|jitter|mask_(time|feature)_prob")
LAYER_COUNTS = re.compile(r"((num|n)_)?((hidden|encoder|decoder)_)?layers?|depth")
HEAD_COUNTS = re.compile(r"(.*_)?heads?")
SHARED_HEAD_COUNTS = re.compile(r".*(key_value|kv)_heads?")
WIDTHS = re.compile(r"(.*_)?(hidden_size|embedding_size|dim|d_model|n_embd|d_embed|width)")
INNER_WIDTHS = re.compile(r".*(intermediate_size|ffn_dim|ffn_hidden_size).*|d_ff|dff|[dn]_inner|hidden_dim")
EXPERT_COUNTS = re.compile(r"(moe_)?(num|n)_((local|routed)_)?experts")
ACTIVE_EXPERTS = re.compile(r"num_experts_per_tok|moe_top_?k|moe_k")
MOST_EXPERTS = 8
SPECIAL_TOKENS = 64  # ids beyond a cut vocabulary move to this many at its end


@dataclass(frozen=True)
class Limits:
    """What a variant allows. Zero is no limit."""

    layers: int = 0
    width: int = 0
    vocab: int = 0
    seq: int = 0

    @classmethod
    def parse(cls, variant: str) -> "Limits":
        known = [field.name for field in fields(cls)]
        limits = {}
        for part in variant.split("-") if variant else ():
            found = re.fullmatch(r"([a-z]+)([1-9]\d{0,8})", part)
            if not found or found[1] not in known or found[1] in limits:
                raise UserError(f"the variant {variant!r} is not like {'-'.join(f'{k}N' for k in known)}")
            limits[found[1]] = int(found[2])
        return cls(**limits)


def parts(config: PreTrainedConfig) -> Iterator[Any]:
    """A config and those inside it."""
    yield config
    for value in vars(config).values():
        if isinstance(value, PreTrainedConfig):
            yield from parts(value)


def switch_off_randomness(config: PreTrainedConfig) -> None:
    for part in parts(config):
        for key, value in vars(part).items():
            if isinstance(value, float) and RANDOMNESS.search(key):
                vars(part)[key] = 0.0


def shrink(config: PreTrainedConfig, limits: Limits) -> None:
    for part in parts(config):
        settings = vars(part)
        is_uniform = "depths" not in settings and "hidden_sizes" not in settings  # not a pyramid of stages
        if limits.layers:
            _cut_layers(settings, limits.layers, is_uniform)
        if limits.width and is_uniform:
            _narrow(part, limits.width)
        if limits.vocab:
            _cut_vocabulary(settings, limits.vocab)
        if limits.seq and is_uniform:
            _shorten(settings, limits.seq)


def _integers(settings: dict[str, Any], keys: re.Pattern[str]) -> dict[str, int]:
    return {key: value for key, value in settings.items() if type(value) is int and keys.fullmatch(key)}


def _cut_layers(settings: dict[str, Any], most: int, is_uniform: bool) -> None:
    if "depths" in settings:
        settings["depths"] = [min(depth, most) for depth in settings["depths"]]
    counts = {key: n for key, n in _integers(settings, LAYER_COUNTS).items() if n > most and is_uniform}
    per_layer = {
        key: value
        for key, value in settings.items()
        if isinstance(value, list | tuple) and len(value) in counts.values()
    }
    for key, values in per_layer.items():
        # The first layer of each kind comes before any second one.
        rows = list(zip(*(other for other in per_layer.values() if len(other) == len(values)), strict=True))
        kept = sorted(range(len(rows)), key=lambda index: rows.index(rows[index]) != index)[:most]
        settings[key] = [values[index] for index in sorted(kept)]
    settings |= dict.fromkeys(counts, most)
    if counts and settings.get("first_k_dense_replace"):
        settings["first_k_dense_replace"] = most - 1


def _narrow(config: Any, most: int) -> None:
    """Drop whole heads, so that each keeps its size, and scale the other widths to match."""
    settings = vars(config)
    if any(count > MOST_EXPERTS for count in _integers(settings, EXPERT_COUNTS).values()):
        settings |= dict.fromkeys(_integers(settings, EXPERT_COUNTS), MOST_EXPERTS)
        settings |= dict.fromkeys(_integers(settings, ACTIVE_EXPERTS), 2)
        settings |= dict.fromkeys(_integers(settings, re.compile("n_group|topk_group")), 1)
    width = getattr(config, "hidden_size", None)
    if not isinstance(width, int) or width <= most:
        return
    head_counts = _integers(settings, HEAD_COUNTS)
    heads = getattr(config, "num_attention_heads", None) or max(head_counts.values(), default=width)
    kept = max(1, heads * most // width)
    kept -= kept % 2 if kept > 2 else 0
    for key, count in head_counts.items():
        scaled = max(1, count * kept // heads)
        divisors = (size for size in range(scaled, 0, -1) if kept % size == 0)
        settings[key] = next(divisors) if SHARED_HEAD_COUNTS.fullmatch(key) else scaled
    same = {key: width * kept // heads for key, size in _integers(settings, WIDTHS).items() if size == width}
    inner = _integers(settings, INNER_WIDTHS)
    settings |= {key: math.ceil(size * kept / heads / 16) * 16 for key, size in inner.items()} | same


def _cut_vocabulary(settings: dict[str, Any], most: int) -> None:
    def moved(token: Any) -> Any:
        if isinstance(token, list):
            return list(map(moved, token))
        return (
            most - 1 - ~token % min(SPECIAL_TOKENS, most) if type(token) is int and token >= most else token
        )

    settings |= {key: min(n, most) for key, n in _integers(settings, re.compile(".*vocab_size.*")).items()}
    settings |= {key: moved(value) for key, value in settings.items() if key.endswith("_token_id")}


def _shorten(settings: dict[str, Any], most: int) -> None:
    """For the models whose config fixes the length: frames of audio, and patches of an image."""
    if "max_source_positions" in settings and "num_mel_bins" in settings:
        settings["max_source_positions"] = min(settings["max_source_positions"], most)
    if type(settings.get("image_size")) is int and type(settings.get("patch_size")) is int:
        settings["image_size"] = min(settings["image_size"], settings["patch_size"] * math.isqrt(most))

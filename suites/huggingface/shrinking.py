"""Makes any transformers config smaller, and switches its randomness off."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from transformers import PreTrainedConfig

from compilebench.catalog.api import UserError

RANDOMNESS = re.compile(r"drop|jitter|mask_(time|feature)_prob")
LAYER_COUNTS = re.compile(r"((num|n)_)?((hidden|encoder|decoder)_)?layers?|depth|num_\w+_per_(stack|block)")
HEAD_COUNTS = re.compile(r"(?!.*_d_head)(.*_)?heads?")  # a mamba_d_head is the size of one
SHARED_HEAD_COUNTS = re.compile(r".*(key_value|kv)_heads?")
WIDTHS = re.compile(r"(.*_)?(hidden_size|embedding_size|dim|d_model|n_embd|d_embed|width)")
INNER_WIDTHS = re.compile(
    r".*(intermediate_size|ffn_dim|(ffn|attention)_hidden_size|d_ssm).*|d_ff|dff|[dn]_inner|hidden_dim"
)
EXPERT_COUNTS = re.compile(r"(moe_)?(num|n)_((local|routed)_)?experts")
ACTIVE_EXPERTS = re.compile(r"num_experts_per_tok|moe_top_?k|moe_k")
EXPERT_GROUPS = re.compile(r"n_group|topk_group")
MOST_EXPERTS = 8
ALIGNMENT = 16  # grouped matrix products refuse rows that are not aligned
USUAL_STRIDE = 32
TOKEN_SETTINGS = ("_token_id", "_token_index")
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
        overrides = _take_layer_overrides(part)
        before = dict(settings)
        kept = _cut_layers(settings, limits.layers, is_uniform) if limits.layers else None
        if limits.width and is_uniform:
            _narrow(part, limits.width)
        if limits.vocab:
            _cut_vocabulary(settings, limits.vocab)
        if limits.seq and is_uniform:
            _shorten(settings, limits.seq)
        if overrides:
            # A setting that was shrunk becomes the same in every layer.
            shrunk = {key for key, value in before.items() if settings[key] != value}
            part.per_layer_config = {
                new: {key: value for key, value in overrides.get(old, {}).items() if key not in shrunk}
                for new, old in enumerate(kept or range(part.num_hidden_layers))
            }


def _take_layer_overrides(config: Any) -> dict[int, dict[str, Any]]:
    """While its layers differ, a config refuses to give the settings in which they do."""
    if not getattr(config, "is_heterogeneous", False):
        return {}
    overrides = {int(layer): values for layer, values in config.to_dict()["per_layer_config"].items()}
    config.per_layer_config = None
    return overrides


def _integers(settings: dict[str, Any], keys: re.Pattern[str]) -> dict[str, int]:
    return {key: value for key, value in settings.items() if type(value) is int and keys.fullmatch(key)}


def _aliased_integers(config: Any, keys: re.Pattern[str]) -> dict[str, int]:
    """Also those that the config stores under a name of its own."""
    stored = [re.escape(name) for alias, name in config.attribute_map.items() if keys.fullmatch(alias)]
    return _integers(vars(config), re.compile("|".join([keys.pattern, *stored])))


def _cut_layers(settings: dict[str, Any], most: int, is_uniform: bool) -> list[int]:
    """Returns the layers that are kept, if the config lists its layers."""
    kept: list[int] = []
    for key in settings.keys() & {"depths", "num_block_repeats"}:
        settings[key] = [min(depth, most) for depth in settings[key]]
    if "depth_coefficient" in settings:  # which multiplies the depth of each stage
        settings["depth_coefficient"] = min(settings["depth_coefficient"], 1.0)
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
    for key, ids in settings.items():
        if key.endswith("_layer_ids") and ids and kept:
            settings[key] = [new for new, old in enumerate(sorted(kept)) if old in ids]
    settings |= dict.fromkeys(counts, most)
    if counts and settings.get("first_k_dense_replace"):
        settings["first_k_dense_replace"] = most - 1
    if counts and settings.get("num_kv_shared_layers"):  # the first layer of a kind has none to share with
        settings["num_kv_shared_layers"] = 0
    return sorted(kept)


def _narrow(config: Any, most: int) -> None:
    """Drop whole heads, so that each keeps its size, and scale the other widths to match."""
    settings = vars(config)
    if any(count > MOST_EXPERTS for count in _integers(settings, EXPERT_COUNTS).values()):
        settings |= dict.fromkeys(_integers(settings, EXPERT_COUNTS), MOST_EXPERTS)
        settings |= dict.fromkeys(_aliased_integers(config, ACTIVE_EXPERTS), 2)
        settings |= dict.fromkeys(_aliased_integers(config, EXPERT_GROUPS), 1)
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
    narrowed = width * kept // heads
    if width % heads:  # so the size of a head does not follow from the width
        narrowed = math.ceil(narrowed / ALIGNMENT) * ALIGNMENT
    same = {key: narrowed for key, size in _integers(settings, WIDTHS).items() if size == width}
    inner = _integers(settings, INNER_WIDTHS)
    settings |= {key: math.ceil(size * kept / heads / ALIGNMENT) * ALIGNMENT for key, size in inner.items()}
    settings |= same


def _cut_vocabulary(settings: dict[str, Any], most: int) -> None:
    def moved(token: Any) -> Any:
        if isinstance(token, list):
            return list(map(moved, token))
        return (
            most - 1 - ~token % min(SPECIAL_TOKENS, most) if type(token) is int and token >= most else token
        )

    settings |= {key: min(n, most) for key, n in _integers(settings, re.compile(".*vocab_size.*")).items()}
    settings |= {key: moved(value) for key, value in settings.items() if key.endswith(TOKEN_SETTINGS)}


def _shorten(settings: dict[str, Any], most: int) -> None:
    """For the models whose config fixes the length: frames of audio, a Perceiver's output, and patches."""
    if "max_source_positions" in settings and "num_mel_bins" in settings:
        settings["max_source_positions"] = min(settings["max_source_positions"], most)
    if "num_latents" in settings and "max_position_embeddings" in settings:
        settings["max_position_embeddings"] = min(settings["max_position_embeddings"], most)
    # A convolutional network has one position for each point of its last feature map.
    is_convolutional = "output_stride" in settings or "depth_coefficient" in settings
    stride = settings.get("output_stride", USUAL_STRIDE) if is_convolutional else settings.get("patch_size")
    if type(settings.get("image_size")) is int and type(stride) is int:
        settings["image_size"] = min(settings["image_size"], stride * math.isqrt(most))

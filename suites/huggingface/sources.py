"""From a name to a transformers class and its config: a class name, a hub id or a local folder."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import huggingface_hub.constants
import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.models.auto import modeling_auto

from compilebench.catalog.api import UserError, unknown
from compilebench_suites.huggingface import defaults

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Source:
    architecture: type[PreTrainedModel]
    config: PreTrainedConfig
    weights: str | None  # the hub id or folder of its real weights
    is_local: bool = False


def tables() -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Each task that transformers has a table for, such as MASKED_LM, with each model type's classes."""
    for name, table in vars(modeling_auto).items():
        if found := re.fullmatch(r"MODEL_(?:FOR_)?(.*?)_?MAPPING_NAMES", name):
            yield found[1], {key: [row] if isinstance(row, str) else [*row] for key, row in table.items()}


def tasks() -> Iterator[tuple[str, set[str]]]:
    """Each task with the names of its classes."""
    for task, table in tables():
        yield task, {architecture for group in table.values() for architecture in group}


def knows(name: str) -> bool:
    return _is_folder(name) or _is_hub_id(name) or bool(_architecture(name))


def resolve(name: str, args: dict[str, Any], may_download: bool) -> Source:
    """Only a hub id outside the catalog downloads anything here, and then only its config."""
    if "architecture" not in args and not _architecture(name) and (_is_folder(name) or _is_hub_id(name)):
        with offline() if _is_folder(name) and not may_download else contextlib.nullcontext():
            return _published(_expanded(name))
    name = args.get("architecture", name)
    if not (architecture := _architecture(name)):
        raise unknown("transformers class", name, dir(transformers))
    assert architecture.config_class
    with offline():
        config = architecture.config_class(**args.get("config", {}))
    defaults.complete(config)
    return Source(architecture, config, args.get("hub"))


def offline() -> contextlib.AbstractContextManager[object]:
    """Some default configs fetch a backbone's config or weights."""
    return mock.patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def _published(place: str) -> Source:
    settings, _ = PreTrainedConfig.get_config_dict(place)
    listed = settings.get("architectures") or ()
    named = next(filter(None, map(_architecture, listed)), None)
    if settings.get("model_type") not in transformers.CONFIG_MAPPING or (listed and not named):
        raise UserError(
            f"transformers has no {listed[0] if listed else settings.get('model_type')!r}, and the code that"
            f" comes with {place} is never run. If you trust it, load it in a file.py:build of your own."
        )
    # A config can name attention kernels on the hub, which are remote code too.
    config = transformers.AutoConfig.from_pretrained(
        place, trust_remote_code=False, attn_implementation=None, experts_implementation=None
    )
    bare = transformers.MODEL_MAPPING.get(type(config), None)
    if not (architecture := named or (bare[0] if isinstance(bare, tuple) else bare)):
        raise UserError(f"the config of {place} names no architecture that transformers has.")
    has_weights = any(file for pattern in WEIGHT_FILES for file in Path(place).glob(pattern))
    return Source(architecture, config, place, has_weights)


def _architecture(name: str) -> Any:
    found = getattr(transformers, name, None) if name.isidentifier() else None
    is_model = isinstance(found, type) and issubclass(found, PreTrainedModel)
    return found if is_model and "PreTrainedModel" not in name else None


def _is_folder(name: str) -> bool:
    return Path(_expanded(name), "config.json").is_file()


def _expanded(name: str) -> str:
    return str(Path(os.path.expanduser(name)))  # noqa: PTH111, since Path's raises for an unknown user


def _is_hub_id(name: str) -> bool:
    """A mistyped path is not sent to the hub."""
    return bool(HUB_ID.fullmatch(name)) and not Path(name).parent.is_dir()

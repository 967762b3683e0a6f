"""Builds transformers models and the batches that they are called on."""

from dataclasses import replace
from types import MappingProxyType
from typing import Any
from unittest import mock

import torch
from torch import nn

from compilebench.catalog.api import (
    Case,
    Entry,
    SkipError,
    UserError,
    Workload,
    condition,
    describe,
    switch_off_dropout,
)
from compilebench_suites.huggingface import architectures, generation, shrinking, sources
from compilebench_suites.huggingface.batches import Batches
from compilebench_suites.huggingface.shrinking import Limits
from compilebench_suites.huggingface.sources import Source

# After a colon, at the end of a name.
STEPS = MappingProxyType({"prefill": generation.prefill, "decode": generation.decode})
LENGTH = 128  # unless the entry has a `seq`
CALIBRATION_LENGTH = 64
UNSCALED_QUERY = 1 / 8  # the usual factor, for heads 64 wide


def names() -> list[str]:
    return sorted({name for _, classes in sources.tasks() for name in classes})


def zoo() -> dict[str, Entry]:
    return {name: Entry(kind=kind) for name, kind in architectures.kinds().items()}


def knows(name: str) -> bool:
    return sources.knows(_split(name)[0])


def count_parameters(case: Case, entry: Entry) -> int:
    source = _source(case, entry)
    with torch.device("meta"), sources.offline():
        return sum(parameter.numel() for parameter in source.architecture(source.config).parameters())


def load(case: Case, entry: Entry) -> Workload:
    step, size = _split(case.name)[1], case.batch_size or 1
    if step and case.training:
        raise SkipError("it does not run in training")
    source = _source(case, entry)
    is_real = case.pretrained or (source.is_local and not case.variant)
    model = _real(source, case) if is_real else _random(source)
    switch_off_dropout(model)

    length = entry.args.get("seq", LENGTH)
    batches = Batches(model, min(length, Limits.parse(case.variant).seq or length))
    notes = _drop_refused_modalities(model, batches)
    if not is_real and source.weights and "hub" not in entry.args:
        notes += ("ran on random weights, not its own",)
    if not is_real:
        sample = Batches(model, min(batches.length, entry.args.get("calibration_seq", CALIBRATION_LENGTH)))
        sample.modalities = batches.modalities
        condition(model, sample.draw(2), _query_sizes(model))
    if step:
        return replace(STEPS[step](model, batches, size), notes=notes)
    tokens = size * batches.length if batches.modalities == ["input_ids"] else None
    return replace(Workload.drawn(model, lambda: batches.draw(size), size), tokens=tokens, notes=notes)


def _split(name: str) -> tuple[str, str]:
    model, _, step = name.rpartition(":")
    return (model, step) if step in STEPS else (name, "")


def _source(case: Case, entry: Entry) -> Source:
    name, step = _split(case.name)
    source = sources.resolve(name, entry.args, case.pretrained)
    for part in shrinking.parts(source.config):
        part.use_cache = bool(step)
    shrinking.switch_off_randomness(source.config)
    shrinking.shrink(source.config, Limits.parse(case.variant))
    text = source.config.get_text_config()
    if getattr(text, "pad_token_id", 0) is None:  # a classifier cannot take a batch without one
        text.pad_token_id = 0
    return source


def _random(source: Source) -> Any:
    # transformers draws these weights again itself, and conditioning draws any that it leaves constant.
    def blank(layer: nn.Module) -> None:
        for parameter in layer.parameters():
            nn.init.zeros_(parameter)

    with (
        sources.offline(),
        mock.patch.object(nn.Linear, "reset_parameters", blank),
        mock.patch.object(nn.Embedding, "reset_parameters", blank),
    ):
        return source.architecture(source.config).eval()


def _real(source: Source, case: Case) -> Any:
    if not source.weights:
        raise UserError(f"no published weights are known for {case.name}. Name a hub id or a folder instead")
    if replace(Limits.parse(case.variant), seq=0) != Limits():
        raise UserError(f"real weights do not fit the variant {case.variant}")
    return source.architecture.from_pretrained(
        source.weights, config=source.config, dtype=torch.float32, trust_remote_code=False
    )


def _query_sizes(model: nn.Module) -> dict[nn.Module, float]:
    """Attention that does not scale its scores relies on small queries. On unit ones it is chaotic."""
    unscaled = (module for module in model.modules() if vars(module).get("scaling") == 1)
    layers = ([child for child in module.children() if isinstance(child, nn.Linear)] for module in unscaled)
    return {found[0]: UNSCALED_QUERY for found in layers if found}


@torch.no_grad()
def _drop_refused_modalities(model: Any, batches: Batches) -> tuple[str, ...]:
    """A vision-language model takes an image only with placeholders that its own processor lays out."""
    main = [name for name in batches.modalities if name == model.main_input_name] or batches.modalities[:1]
    if main == batches.modalities:
        return ()
    try:
        model(**batches.draw(1))
    except Exception as error:
        refused = ", ".join(name for name in batches.modalities if name not in main)
        batches.modalities = main
        return (f"not checked on {refused}: eager raised {describe(error)}",)
    return ()

"""Joins run folders into one: the shards of a sweep, or sweeps of different cases."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compilebench.errors import UserError
from compilebench.options import Options, Selection, differences
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Part, Run

# What must be the same on every machine. The hardware and the paths may differ.
SOFTWARE = {"compilebench", "torch_version", "torch_commit", "libraries"}


def merge(runs: Sequence[Run], out: Path) -> Run:
    """Writes into `out`, which the caller has claimed. The manifest comes last, so half a merge is no run."""
    merged = Run(out, _manifest(runs), {})
    for run in runs:
        for result in run.finished.values():
            merged.add(result)
        for case in run.manifest.cases:
            merged.log(case).parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(run.log(case), merged.log(case))
    folder.create(out, merged.manifest)
    return merged


def _manifest(runs: Sequence[Run]) -> Manifest:
    first = runs[0].manifest
    are_shards = any(run.manifest.options.selection.shard for run in runs)
    for run in runs[1:]:
        if changes := differences(_shared(first, are_shards), _shared(run.manifest, are_shards)):
            raise UserError(f"{run.path} does not belong with {runs[0].path}:\n{changes}")
    if are_shards:
        _require_every_shard(runs)
    holders: dict[str, Path] = {}
    for run in runs:
        for case in run.manifest.cases:
            if case.id in holders:
                raise UserError(f"{case.id} is in both {holders[case.id]} and {run.path}.")
            holders[case.id] = run.path
    for run in runs:
        if are_shards and holders.keys() != {case.id for case in run.manifest.cases + run.manifest.elsewhere}:
            raise UserError(f"{run.path} was split from another plan: its catalog or its device differs.")

    cases = [case for run in runs for case in run.manifest.cases]
    return first.model_copy(
        update={
            "started": min(run.manifest.started for run in runs),
            "options": _joined([run.manifest.options for run in runs]),
            "sources": {name: digest for run in runs for name, digest in run.manifest.sources.items()},
            "unlisted": tuple({name: None for run in runs for name in run.manifest.unlisted}),
            "cases": tuple(sorted(cases, key=lambda case: case.id)),
            "elsewhere": (),
            "parts": tuple(part for run in runs for part in _parts(run.manifest)),
        }
    )


def _shared(manifest: Manifest, are_shards: bool) -> dict[str, Any]:
    facts = manifest.environment.model_dump(include=SOFTWARE)
    facts |= facts.pop("libraries") | manifest.options.settings.model_dump(include={"accuracy", "cache"})
    if are_shards:
        shard = manifest.options.selection.shard
        facts |= manifest.options.selection.model_dump(exclude={"shard"}) | manifest.options.axes
        facts |= {"shards": shard and shard[1], "files": sorted(d[:8] for d in manifest.sources.values())}
    return facts


def _require_every_shard(runs: Sequence[Run]) -> None:
    shards = [shard for run in runs if (shard := run.manifest.options.selection.shard)]
    count, present = shards[0][1], Counter(index for index, _ in shards)
    problems = [
        f"shard {index}/{count} is {'given more than once' if present[index] else 'missing'}"
        for index in range(1, count + 1)
        if present[index] != 1
    ]
    if problems:
        raise UserError(f"cannot merge: {'; '.join(problems[:10])}.")


def _joined(every: list[Options]) -> Options:
    """Options under which each run's cases were asked for."""
    selections = [options.selection for options in every]
    named = all(selection.models for selection in selections)
    selection = Selection(
        suites=tuple({suite: None for each in selections for suite in each.suites}),
        models=tuple({model: None for each in selections for model in each.models if named}),
        include=tuple({pattern: None for each in selections for pattern in each.include})
        if all(each.include for each in selections)
        else (),
        exclude=tuple(set.intersection(*(set(each.exclude) for each in selections))),
        fast=all(each.fast for each in selections),
        torchbench_dir=selections[0].torchbench_dir,
    )
    axes: dict[str, list[Any]] = {}
    for options in every:
        for name, values in options.axes.items():
            axes[name] = list(dict.fromkeys([*axes.get(name, ()), *values]))
    return Options(selection=selection, axes=axes, settings=every[0].settings)


def _parts(manifest: Manifest) -> Iterator[Part]:
    cases = tuple(case.id for case in manifest.cases)
    yield from manifest.parts or [
        Part(environment=manifest.environment, directory=manifest.directory, cases=cases)
    ]

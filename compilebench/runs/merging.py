"""Joins run folders into one: the shards of a sweep, or sweeps of different cases."""

import bisect
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compilebench.errors import UserError
from compilebench.records import torch_source
from compilebench.records.environment import Environment
from compilebench.records.options import Options, Selection, changes
from compilebench.records.result import Result
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Part, Run
from compilebench.text import indented

VERSIONS = ("compilebench", "torch_version", "torch_commit")


def merge(runs: Sequence[Run], out: Path) -> Run:
    """Writes into `out`, which the caller has claimed. The manifest is last, so a cut merge is not a run."""
    merged = Run(out, _manifest(runs), {})
    for run in runs:
        _copy(list(run.finished.values()), run, merged)
    folder.create(out, merged.manifest)
    return merged


def absorb(run: Run, source: Run, results: Sequence[Result]) -> Run:
    """`run`, with some results that `source` has for its cases. Their machine is written down first."""
    theirs, manifest = source.manifest, run.manifest
    cases = {result.case.id: result.case for result in results}
    part = Part(environment=theirs.environment, directory=theirs.directory, cases=tuple(cases))
    updates: dict[str, Any] = {
        "cases": tuple(cases.get(case.id, case) for case in manifest.cases),  # threads depend on the machine
        "parts": _by_machine([*manifest.parts, part]),
    }
    if not any(result.attempts for result in run.finished.values()):
        updates |= {name: getattr(theirs, name) for name in ("environment", "imports_s", "toolchain")}
    grown = Run(run.path, changed_manifest(manifest, updates), run.finished)
    folder.create(grown.path, grown.manifest)
    _copy(results, source, grown)
    return grown


@dataclass(frozen=True)
class Software:
    """What must be the same on every machine. The hardware and the paths may differ."""

    versions: dict[str, Any]
    torch_source: dict[str, str]

    def differences(self, now: "Software") -> list[str]:
        edits = torch_source.changes(self.torch_source, now.torch_source)
        return changes(self.versions, now.versions) + edits


def software(environment: Environment) -> Software:
    versions = environment.model_dump(include=set(VERSIONS)) | environment.libraries
    return Software(versions, environment.torch_source)


def _copy(results: Sequence[Result], source: Run, target: Run) -> None:
    """The results are last, so none is ever without its log, its code and its traces."""
    logs = (source.log(result.case) for result in results) if (source.path / folder.LOGS).exists() else ()
    code = (source.code(result.case) for result in results if result.code_digest)
    for file in filter(Path.exists, [*logs, *code, *_traces(source, results)]):
        copy = target.path.joinpath(*file.parts[-2:])
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, copy)
    target.add_all(results)


def _traces(run: Run, results: Sequence[Result]) -> Iterator[Path]:
    """Lists the folder once, however many results there are."""
    parent = run.path / folder.TRACES
    names = sorted(file.name for file in parent.glob("*"))
    for result in results if names else ():
        stem = run.traces(result.case).name
        index = bisect.bisect_left(names, stem)
        while index < len(names) and names[index].startswith(stem):
            yield parent / names[index]
            index += 1


def changed_manifest(manifest: Manifest, updates: dict[str, Any]) -> Manifest:
    """This avoids model_copy, which would keep what the manifest has cached."""
    fields = {name: getattr(manifest, name) for name in Manifest.model_fields}
    return Manifest(**fields | updates | {"format": folder.FORMAT})


def _manifest(runs: Sequence[Run]) -> Manifest:
    first = runs[0].manifest
    are_shards = any(run.manifest.options.selection.shard for run in runs)
    # An older run has no record of torch's source, so the others are not held to it.
    model = max(runs, key=lambda run: bool(run.manifest.environment.torch_source))
    for run in runs:
        lines = software(model.manifest.environment).differences(software(run.manifest.environment))
        lines += changes(_shared(model.manifest, are_shards), _shared(run.manifest, are_shards))
        if lines:
            raise UserError(f"{run.path} does not belong with {model.path}:\n{indented(lines)}")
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
    return changed_manifest(
        first,
        {
            "environment": model.manifest.environment,
            "started": min(run.manifest.started for run in runs),
            "options": _joined([run.manifest for run in runs]),
            "sources": {name: digest for run in runs for name, digest in run.manifest.sources.items()},
            "unlisted": tuple({name: None for run in runs for name in run.manifest.unlisted}),
            "cases": tuple(sorted(cases, key=lambda case: case.id)),
            "elsewhere": (),
            "pairing": None,
            "parts": _by_machine([part for run in runs for part in _parts(run.manifest)]),
        },
    )


def _shared(manifest: Manifest, are_shards: bool) -> dict[str, Any]:
    facts = manifest.options.settings.model_dump(include={"accuracy", "cache"})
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


def _joined(manifests: list[Manifest]) -> Options:
    """Options under which each run's cases were asked for."""
    every = [manifest.options for manifest in manifests]
    # --fast and --zoo mean nothing to a run whose cases have no size, such as one of operators.
    sized = [
        each.options.selection for each in manifests if any(c.batch_size or c.variant for c in each.cases)
    ]
    selections = [options.selection for options in every]
    if selections[0].shard:
        return every[0].model_copy(update={"selection": selections[0].model_copy(update={"shard": None})})
    named = all(selection.models or not selection.suites for selection in selections)
    selection = Selection(
        suites=tuple({suite: None for each in selections for suite in each.suites}),
        models=tuple({model: None for each in selections for model in each.models if named}),
        scripts=tuple({script: None for each in selections for script in each.scripts}),
        tune=any(each.tune for each in selections),
        include=tuple({pattern: None for each in selections for pattern in each.include})
        if all(each.include for each in selections)
        else (),
        exclude=tuple(sorted(set.intersection(*(set(each.exclude) for each in selections)))),
        batch_sizes={name: size for each in selections for name, size in each.batch_sizes.items()},
        fast=all(each.fast for each in sized or selections),
        zoo=all(each.zoo for each in sized or selections),
        source_dir=selections[0].source_dir,
    )
    axes: dict[str, list[Any]] = {}
    for options in every:
        for name, values in options.axes.items():
            axes[name] = list(dict.fromkeys([*axes.get(name, ()), *values]))
    return Options(selection=selection, axes=axes, settings=every[0].settings)


def _parts(manifest: Manifest) -> Iterator[Part]:
    cases = tuple(case.id for case in manifest.cases)
    yield Part(environment=manifest.environment, directory=manifest.directory, cases=cases)
    yield from manifest.parts


def _by_machine(parts: list[Part]) -> tuple[Part, ...]:
    """One part for each environment and directory. A case that is in several belongs to the last."""
    machines: dict[str, Part] = {}
    homes: dict[str, str] = {}
    for part in (part.with_source({}) for part in parts):
        home = part.model_dump_json(exclude={"cases"})
        machines[home] = part
        homes |= dict.fromkeys(part.cases, home)
    cases: dict[str, list[str]] = {}
    for case, home in homes.items():
        cases.setdefault(home, []).append(case)
    return tuple(machines[home].model_copy(update={"cases": tuple(ids)}) for home, ids in cases.items())

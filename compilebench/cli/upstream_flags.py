"""The flags of PyTorch's benchmarks/dynamo that compilebench spells otherwise. None is in --help."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import click

from compilebench.case import AMP, CompileMode
from compilebench.errors import UserError

FLAG = None  # as a type: it takes no value
ALWAYS_CHECKED_CALLS = 3
PREFIX = "upstream_"


@dataclass(frozen=True)
class Spelling:
    """`means` gives our options for one value. Several values of one of ours add up."""

    flags: str
    kind: Any = FLAG
    means: Callable[[Any], dict[str, Any]] = lambda _: {}
    refusal: str = ""
    notice: str = ""

    @property
    def name(self) -> str:
        return PREFIX + self.flags.split()[-1].lstrip("-").replace("-", "_")


def _only(name: str) -> dict[str, Any]:
    if name.startswith("path:"):
        raise UserError(
            "--only path:... is not supported. Use --model file.py:build, with a function of yours."
        )
    return {"models": name}


def _iterations(count: int) -> dict[str, Any]:
    if count > ALWAYS_CHECKED_CALLS:
        raise UserError(
            "--iterations: three calls are always checked. For more, return later_inputs from build()."
        )
    return {}


_JUDGED = "results are judged by error_ratio against float64. Use --accuracy"
SPELLINGS = (
    Spelling("--performance", means=lambda _: {"jobs": 1}),
    Spelling("--only", str, _only),
    Spelling("--filter", str, lambda pattern: {"include": pattern}),
    Spelling("--exclude", str, lambda pattern: {"exclude": pattern}),
    Spelling("--exclude-exact", str, lambda name: {"exclude": f"^{re.escape(name)}$"}),
    Spelling("--no-skip"),  # there is no skip list
    Spelling("-f", means=lambda _: {"fast": True}),
    Spelling("--total-partitions", click.IntRange(1)),
    Spelling("--partition-id", click.IntRange(0)),
    Spelling("--inductor", means=lambda _: {"backend": "inductor"}),
    Spelling(
        "--inductor-compile-mode", click.Choice(get_args(CompileMode)), lambda mode: {"compile_mode": mode}
    ),
    Spelling("--export-aot-inductor", means=lambda _: {"backend": "aot_inductor"}),
    Spelling("--export", means=lambda _: {"backend": "export_strict"}),
    Spelling("--disable-cudagraphs"),
    Spelling("--nopython", means=lambda _: {"fullgraph": True}),
    Spelling("--inductor-config", str, lambda option: {"config": option}),
    Spelling("--dynamic-shapes"),
    Spelling("--batch_size", click.IntRange(1), lambda size: {"batch_size": size}),
    Spelling("--devices", str, lambda device: {"device": device}),
    Spelling("--float32", means=lambda _: {"dtype": "float32"}),
    Spelling("--float16", means=lambda _: {"dtype": "float16"}),
    Spelling("--bfloat16", means=lambda _: {"dtype": "bfloat16"}),
    Spelling("--amp", means=lambda _: {"dtype": AMP}),
    Spelling("--amp-dtype", click.Choice(["bfloat16", "float16"])),
    Spelling("--cold-start-latency", means=lambda _: {"cache": "cold"}),
    Spelling("--warm-start-latency", means=lambda _: {"warm_start": True}),
    Spelling("--iterations", click.IntRange(1), _iterations),
    Spelling(
        "--ci",
        means=lambda _: {"cache": "cold"},
        notice="does not switch on translation validation. For that, add -c fx.translation_validation=true",
    ),
    Spelling("--no-translation-validation"),  # it is off
    Spelling("--dashboard"),  # memory is always measured on a warm call
    Spelling("--output-directory", Path),
    Spelling("--timing", means=lambda _: {"explain": True}),
    Spelling("--print-compilation-time", means=lambda _: {"explain": True}),
    Spelling("--tolerance", refusal=_JUDGED),
    Spelling("--cosine", refusal=_JUDGED),
    Spelling(
        "--profiler-trace-name", str, refusal="use --export-profiler-trace, which names each after its case"
    ),
    Spelling("--deterministic", refusal="use -c deterministic=true"),
    Spelling("--batch-invariant", refusal="to check other batch sizes, use --dynamic-batch-only"),
    Spelling("--compare-backed-unbacked", refusal="to compare with static shapes, use --static --dynamic"),
    Spelling("--unbacked-batch-only", refusal="use --dynamic-batch-only, whose sizes are backed"),
    Spelling("--hf-inference-mode", str, refusal="use --model NAME:prefill or --model NAME:decode"),
    Spelling("--prompt-length", str, refusal="use --variant seqN for a shorter prompt"),
    Spelling("--decode-length", str, refusal="use --model NAME:decode, which times one step"),
)


def declared() -> list[click.Option]:
    return [
        click.Option([*spelling.flags.split(), spelling.name], hidden=True, is_flag=True)
        if spelling.kind is FLAG
        else click.Option(
            [*spelling.flags.split(), spelling.name], hidden=True, type=spelling.kind, multiple=True
        )
        for spelling in SPELLINGS
    ]


def translated(given: dict[str, Any]) -> dict[str, Any]:
    """`given`, in our own options alone."""
    ours = {name: value for name, value in given.items() if not name.startswith(PREFIX)}
    theirs = {spelling.flags: value for spelling in SPELLINGS if (value := given[spelling.name])}
    for spelling in (spelling for spelling in SPELLINGS if spelling.flags in theirs):
        if spelling.refusal:
            raise UserError(f"{spelling.flags} is not supported: {spelling.refusal}.")
        if spelling.notice:
            click.echo(f"Note: {spelling.flags} {spelling.notice}.", err=True)
        for value in (True,) if spelling.kind is FLAG else theirs[spelling.flags]:
            for name, meant in spelling.means(value).items():
                if not isinstance(ours[name], tuple) and ours[name] not in (None, False, meant):
                    raise UserError(f"{spelling.flags} contradicts --{name} {ours[name]}.")
                ours[name] = (*ours[name], meant) if isinstance(ours[name], tuple) else meant
    _combine(theirs, ours)
    return ours


def _combine(theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    """The flags whose meaning depends on another."""
    if "--performance" in theirs and ours["accuracy"]:
        raise UserError("give --accuracy or --performance, or neither to check and time in one run.")
    if theirs.keys() & {"--total-partitions", "--partition-id"}:
        index, count = theirs.get("--partition-id", [0])[-1], theirs.get("--total-partitions", [1])[-1]
        if index >= count or ours["shard"]:
            raise UserError(
                "--partition-id counts from 0 to --total-partitions less 1, and excludes --shard."
            )
        ours["shard"] = index + 1, count
    if "--dynamic-shapes" in theirs and not ours["dynamic_batch_only"]:
        ours |= {"dynamic": True, "config": (*ours["config"], "assume_static_by_default=false")}
    if "--disable-cudagraphs" in theirs and ours["compile_mode"]:  # otherwise they are off already
        ours["config"] += ("triton.cudagraphs=false",)
    if "--amp-dtype" in theirs:
        if AMP not in ours["dtype"]:
            raise UserError("--amp-dtype needs --amp.")
        ours["dtype"] = (
            *(d for d in ours["dtype"] if d != AMP),
            *(f"amp-{d}" for d in theirs["--amp-dtype"]),
        )
    if "--output-directory" in theirs:
        if not ours["output"]:
            raise UserError("--output-directory needs --output. To choose the run folder, use --out.")
        ours["output"] = theirs["--output-directory"][-1] / ours["output"]
    if (names := os.environ.get("TORCHBENCH_ONLY_MODELS")) and ours["suites"] and not ours["models"]:
        ours["exclude"] += (f"^(?!({'|'.join(re.escape(name.strip()) for name in names.split(','))})$)",)

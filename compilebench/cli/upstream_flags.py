"""The flags of PyTorch's benchmarks/dynamo that compilebench spells otherwise. None is in --help."""

import itertools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import click

from compilebench.cli.upstream_refusals import REFUSALS
from compilebench.errors import UserError
from compilebench.records.case import AMP, CompileMode
from compilebench.records.options import UpstreamDefault

FLAG = None  # as a type: it takes no value
ALWAYS_CHECKED_CALLS = 3
PREFIX = "upstream_"


@dataclass(frozen=True)
class Spelling:
    """`means` gives our options for one value. Several values of one of ours add up, and so does a tuple."""

    flags: str
    kind: Any = FLAG
    means: Callable[[Any], dict[str, Any]] = lambda _: {}
    refusal: str = ""
    notice: str = ""

    @property
    def flag(self) -> str:
        return self.flags.split()[0]

    @property
    def name(self) -> str:
        return PREFIX + self.flag.lstrip("-").replace("-", "_")

    def option(self) -> click.Option:
        names = [*self.flags.split(), self.name]
        if self.refusal:  # it takes a value or none, so that the refusal is reached either way
            return click.Option(names, hidden=True, is_flag=False, flag_value="", multiple=True)
        if self.kind is FLAG:
            return click.Option(names, hidden=True, is_flag=True)
        return click.Option(names, hidden=True, type=self.kind, multiple=True)


class Command(click.Command):
    """Upstream's --ddp takes no value, and click would take the next flag for ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(word == "--ddp" and then.startswith("-") for word, then in itertools.pairwise([*args, "-"])):
            raise UserError("--ddp needs the number of ranks. Use --ddp N, without --multiprocess.")
        return super().parse_args(ctx, args)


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


def _sets(*options: str) -> Callable[[Any], dict[str, Any]]:
    return lambda _: {"config": options}


def _explains(_: object) -> dict[str, Any]:
    return {"explain": True}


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
    Spelling("--overhead", means=lambda _: {"backend": "eager"}),
    Spelling("--speedup-dynamo-ts", means=lambda _: {"backend": "ts"}),
    Spelling("--nvfuser"),  # it does nothing upstream
    Spelling("--disable-cudagraphs"),
    Spelling("--disable-split-reductions", means=_sets("split_reductions=false")),
    Spelling("--disable-persistent-reductions", means=_sets("triton.persistent_reductions=false")),
    Spelling("--disable-divisible-by-16", means=_sets("triton.divisible_by_16=false")),
    Spelling("--specialize-int", means=_sets("specialize_int=true")),
    Spelling("--suppress-errors", means=_sets("suppress_errors=true")),
    Spelling(
        "--propagate-real-tensors",
        means=_sets(
            "capture_scalar_outputs=true",
            "capture_dynamic_output_shape_ops=true",
            "fake_tensor_propagate_real_tensors=true",
        ),
    ),
    Spelling("--optimize-ddp-mode", str, lambda mode: {"config": f"optimize_ddp={mode}"}),
    Spelling("--distributed-master-port", str, notice="is not needed, because ranks meet through a file"),
    Spelling("--nopython", means=lambda _: {"fullgraph": True}),
    Spelling("--inductor-config", str, lambda option: {"config": option}),
    Spelling("--dynamic-shapes"),
    Spelling("--batch_size", click.IntRange(1), lambda size: {"batch_size": size}),
    Spelling("--devices", str, lambda device: {"device": device}),
    Spelling("--device-index", str),
    Spelling("--float32", means=lambda _: {"dtype": "float32"}),
    Spelling("--float16", means=lambda _: {"dtype": "float16"}),
    Spelling("--bfloat16", means=lambda _: {"dtype": "bfloat16"}),
    Spelling("--amp", means=lambda _: {"dtype": AMP}),
    Spelling("--amp-dtype", click.Choice(["bfloat16", "float16"])),
    Spelling("--cold-start-latency --cold_start_latency", means=lambda _: {"cache": "cold"}),
    Spelling("--warm-start-latency --warm_start_latency", means=lambda _: {"warm_start": True}),
    Spelling("--iterations", click.IntRange(1), _iterations),
    Spelling(
        "--ci",
        means=lambda _: {"cache": "cold"},
        notice="does not switch on translation validation. For that, add -c fx.translation_validation=true",
    ),
    Spelling("--no-translation-validation"),  # it is off
    Spelling("--dashboard"),  # memory is always measured on a warm call
    Spelling("--use-warm-peak-memory --use_warm_peak_memory"),
    Spelling("--collect-outputs", notice="changes nothing: gradients are always checked, apart from timing"),
    Spelling("--output-directory", Path),
    Spelling("--dump-raw-metrics", notice="writes no .npy files. Every sample is in RUN/cases"),
    Spelling("--quiet -q"),  # torch's logs go to the run folder
    Spelling("--progress"),
    Spelling("--print-dataframe-summary"),
    Spelling("--timing", means=_explains),
    Spelling("--stats", means=_explains),
    Spelling("--print-compilation-time", means=_explains),
    Spelling("--print-memory", means=_explains),
    Spelling("--_print-latency-ms", means=_explains),
    Spelling("--print-graph-breaks", means=_explains),
    Spelling(
        "--log-graph-breaks", means=_explains, notice="writes no CSV. The breaks are printed at the end"
    ),
    *(Spelling(flags, str, refusal=advice) for flags, advice in REFUSALS),
)


def declared() -> list[click.Option]:
    return [spelling.option() for spelling in SPELLINGS]


def translated(given: dict[str, Any]) -> dict[str, Any]:
    """`given`, in our own options alone."""
    ours = {name: value for name, value in given.items() if not name.startswith(PREFIX)}
    used = [spelling for spelling in SPELLINGS if given[spelling.name]]
    theirs = {spelling.flag: given[spelling.name] for spelling in used}
    for spelling in used:
        if spelling.refusal:
            raise UserError(f"{spelling.flag} is not supported: {spelling.refusal}.")
        for value in (True,) if spelling.kind is FLAG else theirs[spelling.flag]:
            for name, meant in spelling.means(value).items():
                if isinstance(ours[name], tuple):
                    ours[name] += meant if isinstance(meant, tuple) else (meant,)
                elif ours[name] in (None, False, meant):
                    ours[name] = meant
                else:
                    raise UserError(f"{spelling.flag} contradicts --{name} {ours[name]}.")
    _combine(theirs, ours)
    for spelling in used:
        if spelling.notice:
            click.echo(f"Note: {spelling.flag} {spelling.notice}.", err=True)
    return ours


def defaults(given: dict[str, Any]) -> tuple[UpstreamDefault, ...]:
    """What upstream switches on for a GPU unasked. It checks accuracy without TF32."""
    wanted: dict[UpstreamDefault, bool] = {
        "cudagraphs": not given["no_cudagraphs"],
        "tf32": not given["accuracy"],
    }
    return tuple(name for name, is_on in wanted.items() if is_on)


def _indexed(devices: tuple[str, ...], index: str) -> tuple[str, ...]:
    if not re.fullmatch("[0-9]{1,4}", index):
        raise UserError("--device-index takes one number. For several devices, use --ddp N or --shard.")
    if clash := next((name for name in devices if name.partition(":")[2] not in ("", index)), None):
        raise UserError(f"--device-index {index} contradicts --device {clash}.")
    kinds = [name.partition(":")[0] for name in devices] or ["cuda"]
    return tuple(kind if kind == "cpu" else f"{kind}:{int(index)}" for kind in kinds)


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
    ours["no_cudagraphs"] = "--disable-cudagraphs" in theirs
    if "--disable-cudagraphs" in theirs and ours["compile_mode"]:  # otherwise they are off already
        ours["config"] += ("triton.cudagraphs=false",)
    if "--device-index" in theirs:
        ours["device"] = _indexed(ours["device"], theirs["--device-index"][-1])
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

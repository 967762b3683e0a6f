"""The options of `compilebench run`, and the records that they become."""

import itertools
import os
import re
import shlex
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from compilebench.errors import UserError
from compilebench.records.case import Axis, Case, axes
from compilebench.records.options import (
    DEFAULT_TIMEOUT_S,
    SOURCE_DIR_FLAG,
    SOURCE_DIR_NOUN,
    Cluster,
    Options,
    Selection,
    Settings,
)
from compilebench.records.script import DEFAULT_STEPS, MOST_STEPS, Command

RUNS = Path("compilebench-runs")
SMALLEST_MEMORY_LIMIT = 2**20
MOST_SHARDS = 10_000
OFF = "_off"  # ends the name under which a switch's opposite arrives

FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True)
PATH = click.Path(path_type=Path)
COUNT = click.IntRange(1)


def new_folder() -> Path:
    return RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"


def parse_size(text: str) -> int:
    """Bytes, from the likes of 4G, 1.5 GiB and 512mb. Units are powers of 1024."""
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", text, re.IGNORECASE)
    size = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())) if match else 0
    if size < SMALLEST_MEMORY_LIMIT:
        raise ValueError(f"{text!r} is not a usable size. Write it like 4G or 512M.")
    return size


def _seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(f"{text!r} is not a positive number of seconds.")
    return float(text)


def parse_duration(text: str) -> float:
    """Seconds, from the likes of 90, 5m and 1h30m."""
    number = r"(\d{1,9}(?:\.\d+)?)"
    match = re.fullmatch(
        rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?", "".join(text.lower().split())
    )
    seconds = (
        sum(float(part or 0) * 60**power for power, part in enumerate(match.groups()[::-1])) if match else 0
    )
    if not seconds:
        raise ValueError(f"{text!r} is not a length of time. Write it like 90s, 5m or 1h30m.")
    return float(seconds)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MOST_SHARDS:
        raise ValueError(f"{text!r} is not I/N, with I from 1 to N and N at most {MOST_SHARDS}.")
    return int(match[1]), int(match[2])


def _value(names: str, metavar: str | None, text: str, kind: Any = str, many: bool = False) -> click.Option:
    return click.Option(names.split(), metavar=metavar, help=text, type=kind, multiple=many)


def _flag(name: str, text: str) -> click.Option:
    return click.Option([name], is_flag=True, default=None, help=text)


def _axis_options(name: str, axis: Axis) -> list[click.Option]:
    if axis.switch is not None:
        return [
            click.Option([axis.flag, name], is_flag=True, help=f"{axis.help} Add {axis.opposite} for both."),
            click.Option([axis.opposite, name + OFF], is_flag=True, hidden=True),
        ]
    kind: click.ParamType[Any] = click.STRING
    if axis.choices:
        kind = click.Choice(axis.choices, case_sensitive=False)
    elif axis.bounds:
        kind = click.IntRange(*axis.bounds)
    return [_value(f"{axis.short or ''} {axis.flag} {name}", axis.metavar, axis.help, kind, many=True)]


def _axes_options(are_compilers: bool) -> list[click.Option]:
    chosen = ((name, axis) for name, axis in axes() if (axis.affects == "compiler") == are_compilers)
    return [option for name, axis in chosen for option in _axis_options(name, axis)]


def sections() -> dict[str, list[click.Option]]:
    """By their headings in --help."""
    return {
        "Which models": [
            _value("--suite suites", "SUITE", "A suite's name, all, or a TOML file.", many=True),
            _value(
                "--model models",
                "MODEL",
                "Only this: a name that a suite knows, or file.py:build.",
                many=True,
            ),
            _value(
                "--script scripts",
                "COMMAND",
                "Your script as it is, like 'train.py --lr 3e-4' or '-m package.train'.",
                lambda text: str(Command.parse(text)),
                many=True,
            ),
            _value(
                "--steps",
                "N",
                f"Follow a script for this many optimizer steps. Default: {DEFAULT_STEPS}.",
                click.IntRange(1, MOST_STEPS),
            ),
            _value("-k include", "REGEX", "Keep models whose name matches.", many=True),
            _value("-x exclude", "REGEX", "Drop models whose name matches.", many=True),
            _flag("--fast", "Small batches and variants, and skip slow models. No check is weakened."),
            _flag("--zoo", "Every architecture that timm or transformers has, at the sizes of --fast."),
            _value(
                "--budget",
                "TIME",
                "Run the cases that cover the most operators in this time, like 5m.",
                parse_duration,
            ),
            _value(
                f"{SOURCE_DIR_FLAG} source_dir",
                None,
                f"Take its suite's models from this {SOURCE_DIR_NOUN}.",
                FOLDER,
            ),
            _value("--shard", "I/N", "Run one of N parts of about equal cost, counted from 1.", _shard),
            _value(
                "--rerun-failed", "RUN", "Run again, as they were run, the cases that did not pass.", PATH
            ),
        ],
        "After an edit to torch": [
            _flag(
                "--coverage",
                "Record the functions that each case executes, for --since. Reports no compile time.",
            ),
            _value(
                "--since",
                "RUN",
                "Take the options of this --coverage run. Run only what an edit since can affect.",
                PATH,
            ),
            _value(
                "--cache",
                None,
                "Keep compile caches between runs. Default: cold, but keep under --coverage.",
                click.Choice(["cold", "keep"]),
            ),
        ],
        "How they are compiled (several values multiply the cases)": [
            *_axes_options(are_compilers=True),
        ],
        "How they are run (several values multiply the cases)": [
            *_axes_options(are_compilers=False),
            _value("--batch-size-file", "CSV", "name,size lines, which win over --batch-size.", PATH),
        ],
        "What is measured": [
            _flag("--accuracy", "Verdicts only: report no times."),
            _flag("--stock-build", "Under --accuracy too, build each C++ kernel as torch does."),
            _value("-n --repeat", "N", "Time at least this many pairs of calls.", COUNT),
            _flag("--warm-start", "Also time a compile in a new process, on a filled cache."),
            _flag("--export-profiler-trace", "Write Chrome traces of eager and compiled to RUN/traces."),
        ],
        "Limits": [
            _value("--jobs", "N", "Cases at once. Default and most: one a core.", COUNT),
            _value("--timeout", "SECONDS", f"For each case. Default: {DEFAULT_TIMEOUT_S:g}.", _seconds),
            _value("--memory-limit", "SIZE", "For each case, like 4G. Default: what is free.", parse_size),
            _value("--retries", "N", "Try a failing case again, to tell if it is flaky.", click.IntRange(0)),
            _value("--max-failures", "N", "Stop after this many. --resume goes on.", COUNT),
        ],
        "Input and output": [
            _value(
                "--directory",
                None,
                "Where your model and backend code is found and run. Default: here."
                " It also allows the code that a run folder names.",
                FOLDER,
            ),
            _value("--out", "RUN", f"Default: a new folder in {RUNS}/.", PATH),
            _value(
                "--output", "CSV", "Also write this file, in the format of PyTorch's benchmarks/dynamo.", PATH
            ),
            _value("--expected", "CSV", "Exit with 0 only if the results match this file.", PATH),
            _flag("--resume", "Finish the run in --out. With no other option, uses the run's own."),
            _flag("--dry-run", "Print the plan and its estimated time, and run nothing."),
            _flag("--explain", "At the end, print all that is known of each case."),
        ],
        "Slurm": [
            _value("--executor", None, "Where cases run. Default: local.", click.Choice(["local", "slurm"])),
            _value("--slurm-shards", "N", f"Jobs to split it into. Default: {Cluster().shards}.", COUNT),
            _value("--slurm-partition", "NAME", "Default: the cluster's."),
            _value("--slurm-gpus", "N", "For each job. Default: none.", COUNT),
            _value("--slurm-cpus", "N", "For each job. Default: a whole node, for steady timings.", COUNT),
            _value("--slurm-minutes", "N", f"For each job. Default: {Cluster().minutes}.", COUNT),
        ],
    }


def hidden() -> list[click.Option]:
    return [
        click.Option(["--tune"], hidden=True, is_flag=True, default=None),  # which --profile tune sets
        # For the runs that `bisect` and `ab` start.
        click.Option(["--no-summary"], hidden=True, is_flag=True),
        click.Option(
            ["--only-case"], hidden=True, multiple=True
        ),  # for --rerun-failed to run, even if it passed
        click.Option(["--turns"], hidden=True, type=int),  # the socket on which to ask for them
    ]


def options_from(given: dict[str, Any]) -> Options:
    values = {name: found for name, axis in axes() if (found := _axis_values(name, axis, given))}
    if file := given["batch_size_file"]:
        given = {**given, "batch_sizes": _batch_sizes(file)}
    return Options(
        selection=Selection(**_of(Selection, given)), axes=values, settings=Settings(**_of(Settings, given))
    )


def cluster_from(given: dict[str, Any]) -> Cluster | None:
    asked = {name: value for name in Cluster.model_fields if (value := given[f"slurm_{name}"])}
    if asked and given["executor"] != "slurm":
        raise UserError(f"--slurm-{next(iter(asked))} needs --executor slurm.")
    return Cluster(**asked) if given["executor"] == "slurm" else None


def _of(kind: type[Selection | Settings], given: dict[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in kind.model_fields if given.get(name) is not None}


def _axis_values(name: str, axis: Axis, given: dict[str, Any]) -> list[Any]:
    if axis.switch is not None:
        return [Case.model_fields[name].default] * bool(given[name + OFF]) + [axis.switch] * bool(given[name])
    values = list(dict.fromkeys(given[name]))
    return _option_sets(values) if name == "config" and values else values


def _option_sets(options: list[str]) -> list[str]:
    """Different keys apply together. Several values for one key multiply the cases."""
    by_key: dict[str, list[str]] = {}
    for option in options:
        key, equals, value = (part.strip() for part in option.partition("="))
        if not key or not equals:
            raise UserError(f"--config {option!r} is not KEY=VALUE.")
        by_key.setdefault(key, []).append(f"{key}={value}")
    return [shlex.join(chosen) for chosen in itertools.product(*(by_key[key] for key in sorted(by_key)))]


def _batch_sizes(path: Path) -> dict[str, int]:
    from compilebench.runs.tables import read_table

    sizes = {}
    for name, line in read_table(path, ("name", "size"), header_optional=True).by("name").items():
        if not (size := line.count("size")):
            raise line.error(f"{name} needs a batch size of 1 or more.")
        sizes[name.casefold()] = size
    return sizes

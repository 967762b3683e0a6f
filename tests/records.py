"""Builds results and run folders without running a model."""

import random
from datetime import timedelta
from pathlib import Path

from click.testing import CliRunner

from compilebench.records.case import Case
from compilebench.records.options import Options, Selection, Settings
from compilebench.records.result import Capture, CompileTime, Cost, PeakMemory, Result, Skip, Timing
from compilebench.runs import folder
from compilebench.runs.spreadsheets import spreadsheets

DATA = Path(__file__).parent / "data"
TEMPLATE = folder.read_manifest(DATA / "format-1")
CONFIGURATION = "inductor/inference/float32/cpu"
TEXT = """=1+1 </script><img src=x> <!-- ]]> &lt; "'$(x)'" ``` \\| *a* [b](c) @d {{ 1 }}"""
UNPRINTABLE = "\x1b[31m\x00\x08"


def case(name, **axes):
    return Case(**{"suite": "zoo", "name": name, "dtype": "float32", "threads": 2, **axes})


def key(name, configuration=CONFIGURATION):
    return f"zoo/{name}/{configuration}"


def result(name, status="pass", breaks=0, axes=(), **fields):
    """With no status, a case that was planned and never finished."""
    planned = case(name, **dict(axes))
    if not status:
        return planned
    counters = {name: 0 for name, field in Capture.model_fields.items() if field.is_required()}
    capture = Capture(**counters | {"calls_captured": 7, "break_reasons": {"print": breaks}})
    return Result(case=planned, status=status, capture=capture if status == "pass" else None, **fields)


def ended(name, status="fail_to_run", reason="it broke", **axes):
    return result(name, status, axes=axes, reason=reason)


def too_slow(name):
    return Result.skipped(case(name), Skip.NOT_FAST, "too slow")


def timed(
    name, eager=1.0, compiled=1.0, compile_s=20.0, cache="cold", memory=1.0, noise=0.01, rng=None, **fields
):
    """A model of 20 ms eager and 10 ms compiled, scaled, with random samples."""
    rng = rng or random.Random(0)
    pairs = range(rng.choice([6, 10, 40]))
    samples = [[s * rng.lognormvariate(0, noise) for _ in pairs] for s in (0.02 * eager, 0.01 * compiled)]
    figures = {
        "timing": Timing(eager_s=samples[0], compiled_s=samples[1]),
        "compile_time": CompileTime(phases={"build": Cost(wall_s=1, cpu_s=compile_s)}, cache=cache),
        "memory": PeakMemory(eager_bytes=10**8, compiled_bytes=int(10**8 * memory)),
        "batch_size": 2,
    }
    return result(name, **figures | fields)


def passed(name, speedup=2.0, spread=0.001, compile_s=10.0, cache="cold", breaks=0, **axes):
    """A model with exactly this speedup, which compiled while sharing the machine."""
    eager = [0.02 * (1 + spread * offset) for offset in (-2, -1, 0, 0, 1, 2)]
    phases = dict.fromkeys(("dynamo", "build"), Cost(wall_s=compile_s / 2, cpu_s=compile_s))
    return result(
        name,
        breaks=breaks,
        axes=axes,
        compile_time=CompileTime(phases=phases, cache=cache, alone=False),
        timing=Timing(eager_s=eager, compiled_s=[0.02 / speedup] * 6),
        memory=PeakMemory(eager_bytes=3_000_000, compiled_bytes=2_000_000),
    )


def run_in_memory(items, environment=(), accuracy=False, night=0, **selection):
    """An item that is only a case is left unfinished."""
    cases = tuple(getattr(item, "case", item) for item in items)
    options = Options(
        selection=Selection(**{"suites": ("zoo",), **selection}),
        axes={"backend": sorted({case.backend for case in cases})},
        settings=Settings(accuracy=accuracy),
    )
    changes = {"options": options, "cases": cases, "sources": {}}
    changes["started"] = TEMPLATE.started + timedelta(days=night)
    changes["environment"] = TEMPLATE.environment.model_copy(update=dict(environment))
    finished = {item.case.id: item for item in items if isinstance(item, Result)}
    return folder.Run(Path("run"), TEMPLATE.model_copy(update=changes), finished)


def write_run(path, *args, **options):
    """Takes the arguments of `run_in_memory`."""
    planned = run_in_memory(*args, **options)
    run = folder.create(path, planned.manifest)
    for item in planned.finished.values():
        run.add(item)
    for name, text in spreadsheets(run).items():
        (path / name).write_text(text)
    return path


def write_nights(root, *nights):
    """Their names sort the wrong way round."""
    return [write_run(root / f"run-{99 - night}", items, night=night) for night, items in enumerate(nights)]


def write_awkward_run(path, night=0):
    """Every text in it would be markup, a formula or a control code if it were not kept as text."""
    text = TEXT + UNPRINTABLE
    items = [passed(TEXT, backend=TEXT), ended(text, reason=text, backend=TEXT)]
    log = folder.read(write_run(path, items, {"torch_version": text}, night=night)).log(items[1].case)
    log.parent.mkdir()
    log.write_bytes(b"\xff" + f"\uffff\n```\n</details>\n{text}\n".encode())
    return path


def ours(*rows):
    """An expected file."""
    return "\n".join(["case,status,graph_breaks,note", *rows, ""])


def call(command, *args):
    done = CliRunner().invoke(command, list(map(str, args)), standalone_mode=False, catch_exceptions=False)
    return done.return_value, done.output

"""What to ship, from the timed cases of one model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from compilebench.analysis.ranking import fastest
from compilebench.records.case import Case, axes
from compilebench.records.result import Capture, Result, Status
from compilebench.records.stats import Speedup

COMPILERS_FAULTS = (Status.FAIL_ACCURACY, Status.FAIL_TO_RUN, Status.NOT_COMPILED, Status.FLAKY)
MOST_PLACES = 3  # of each kind
SAME_MEMORY = 0.02
# A model is the same workload whichever of these it is compiled with.
CHOICES = ("dynamic", "dynamic_batch_only", *(name for name, axis in axes() if axis.affects == "compiler"))


class Advice(NamedTuple):
    results: tuple[Result, ...]  # that it rests on. They differ only in how the model is compiled
    best: Result | None  # the one to ship
    headline: str
    code: str  # that compiles the model as `best` did
    details: tuple[str, ...]


def advise(results: Iterable[Result]) -> list[Advice]:
    """One for each workload of which something is known. The results must be those of a timed run."""
    workloads: defaultdict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        if result.status is not Status.SKIPPED and not result.is_overhead:
            workloads[workload_of(result.case)].append(result)
    return [advice for group in workloads.values() if (advice := _advice(tuple(group)))]


def workload_of(case: Case) -> tuple[object, ...]:
    return tuple(value for name, value in vars(case).items() if name not in (*CHOICES, "overrides"))


def _advice(results: tuple[Result, ...]) -> Advice | None:
    timed = {result.case.id: result for result in results if result and result.timing}
    if not timed:
        if all(result.status in COMPILERS_FAULTS for result in results):
            return Advice(results, None, "do not compile, since no configuration passed", "", ())
        return None
    gainers = {key: result for key, result in timed.items() if _speedup(result).low > 1}
    if not gainers:
        closest = max(timed.values(), key=lambda result: _speedup(result).value)
        how = "slower" if _speedup(closest).high < 1 else "not measurably faster"
        headline = f"do not compile, since it is {how} ({_speedup(closest).value:.2f}x at best)"
        return Advice(results, None, headline, "", (*_outside(closest), *_obstacles(closest, results)))
    leaders = [gainers[key] for key in fastest([gainers])]
    best = min(leaders, key=lambda result: result.compile_time.cpu_s if result.compile_time else 0.0)
    headline = f"compile it, for a speedup of {_speedup(best).value:.2f}x"
    details = [*_payback(best), *_memory(best), *_outside(best), *_obstacles(best, results)]
    if len(leaders) > 1:
        names = "; ".join(f"{_choices(each.case)} ({_speedup(each).value:.2f}x)" for each in leaders)
        details.insert(0, f"These cannot be told apart, so the quickest to compile is shown: {names}.")
    return Advice(results, best, headline, best.compile_code, tuple(details))


def _speedup(result: Result) -> Speedup:
    assert result.timing
    return result.timing.speedup


def _choices(case: Case) -> str:
    chosen = (name for name in CHOICES if getattr(case, name) != Case.model_fields[name].default)
    return ", ".join(map(case.label, chosen)) or "default"


def _payback(result: Result) -> Iterator[str]:
    if result.payback_calls and (time := result.compile_time):
        unit = "steps" if result.script and result.script.mode == "training" else "calls"
        how = " on kept caches" * (time.cache == "keep") + " beside other cases" * (not time.alone)
        calls = f"{result.payback_calls:,} {unit}"
        yield f"The compile took {time.wall_s:.0f} s{how}, and pays back after {calls}."


def _memory(result: Result) -> Iterator[str]:
    if memory := result.memory:
        eager, compiled = (f"{size / 1e6:,.1f} MB" for size in (memory.eager_bytes, memory.compiled_bytes))
        if abs(memory.compiled_bytes - memory.eager_bytes) <= SAME_MEMORY * memory.eager_bytes:
            yield f"Peak memory stays at about {compiled}."
        else:
            way = "rises" if memory.compiled_bytes > memory.eager_bytes else "falls"
            yield f"Peak memory {way} from {eager} to {compiled}."


def _outside(result: Result) -> Iterator[str]:
    if result.script and (share := result.script.outside_share) is not None:
        yield f"{share:.0%} of an eager step is spent outside the model, where compiling gains nothing."


def _obstacles(result: Result, others: Sequence[Result]) -> Iterator[str]:
    """Where the compiler gave up or began again, and a configuration that passed without doing so."""
    if not result.capture:
        return
    for index, (what, count, places) in enumerate(_kinds(result.capture)):
        if count:
            yield from (f"{what} at {place}" for place in places[:MOST_PLACES])
            cures = [each for each in others if each and each.capture and not _kinds(each.capture)[index][1]]
            for cure in cures[:1]:
                yield f"There is no {what.lower()} under {_choices(cure.case)}."


def _kinds(capture: Capture) -> list[tuple[str, int, tuple[str, ...]]]:
    return [
        ("Graph break", capture.graph_breaks, capture.break_sites),
        ("Recompile", capture.recompiles, capture.failed_guards),
        ("Frame left to eager", capture.fallbacks_to_eager, capture.eager_frames),
    ]

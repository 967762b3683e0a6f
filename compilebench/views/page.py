"""The HTML report: one file, which needs no network."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from compilebench.analysis import trends
from compilebench.analysis.history import History
from compilebench.analysis.point import NOT_FINISHED, Point, is_failure
from compilebench.analysis.summary import Summary, summaries
from compilebench.analysis.timeline import FIGURES, Change, changes, environment_changes
from compilebench.records.result import Status
from compilebench.text import printable
from compilebench.views import detail, terminal
from compilebench.views.entries import Entry, entries

PHASES = ("dynamo", "backend", "codegen", "build", "first_run")
NARROWEST_AXIS = 1.25  # the speedup axis reaches at least this far on each side of 1x


def page(history: History) -> str:
    night, cases = history.nights[-1], entries(history)
    times = [entry.result.compile_time for entry in cases if entry.result.compile_time]
    many = len(history.nights) > 1
    found = changes(history)
    return _template().render(
        history=history,
        night=night,
        whole=Summary(list(night.points.values())),
        groups=summaries(night.points.values()),
        entries=cases,
        number={case: number for number, case in enumerate(history.by_case)},
        timed=bool(times) or any(entry.result.timing for entry in cases),
        conditions=terminal.conditions(*times) if times else "",
        phases=list(dict.fromkeys([*PHASES, *(phase for time in times for phase in time.phases)])),
        longest_cpu_s=max((time.cpu_s for time in times), default=0) or 1,
        axis=_Axis(cases),
        last_change={change.case: change for change in reversed(found)},
        eventful=_eventful_nights(history, found),
        data=_chart_data(history, found) if many else None,
        plotly=_asset("plotly", "package_data/plotly.min.js") if many else None,
    )


class _Axis:
    """The logarithmic scale that every speedup is drawn on."""

    def __init__(self, cases: list[Entry]) -> None:
        speedups = [entry.result.timing.speedup for entry in cases if entry.result.timing]
        self.low = min([1 / NARROWEST_AXIS, *(speedup.low for speedup in speedups)])
        self.high = max([NARROWEST_AXIS, *(speedup.high for speedup in speedups)])

    def percent(self, value: float) -> float:
        return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 1)


def _eventful_nights(history: History, found: list[Change]) -> list[dict[str, Any]]:
    """Newest first. The newest is there even if nothing changed."""
    counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for change in found:
        counts[change.night][change.kind] += 1
    nights, eventful = history.nights, []
    for index in reversed(range(1, len(nights))):
        diff = environment_changes(nights[index - 1], nights[index])
        if counts[index] or diff or index == len(nights) - 1:
            eventful.append({"index": index, "night": nights[index], "counts": counts[index], "diff": diff})
    return eventful


def _chart_data(history: History, found: list[Change]) -> dict[str, Any]:
    number = {case: number for number, case in enumerate(history.by_case)}
    lines = {figure.field: trends.means(history, figure.field) for figure in FIGURES}
    statuses = [*Status, NOT_FINISHED]
    conditions: dict[str, int] = {}
    return {
        "nights": [
            {
                "started": f"{night.started:%Y-%m-%d %H:%M:%S}",
                "label": night.label,
                "torch": printable(night.environment.torch_version),
            }
            for night in history.nights
        ],
        "trends": {
            field: [_line(line) for line in found_lines]
            for field, found_lines in {"pass_rate": trends.pass_rates(history), **lines}.items()
        },
        "statuses": [[status, _tone(status)] for status in statuses],
        "cases": [_series(case, points, statuses, conditions) for case, points in history.by_case.items()],
        "conditions": list(conditions),
        "changes": [[item.night, number[item.case], item.kind, printable(item.text)] for item in found],
    }


def _line(line: trends.Line) -> dict[str, Any]:
    rounded = {"values": _rounded(line.values), "plain": _rounded(line.plain)}
    return {**line._asdict(), "group": printable(str(line.group)), **rounded}


def _series(
    case: str, points: list[Point | None], statuses: list[str], conditions: dict[str, int]
) -> dict[str, Any]:
    """Statuses and compile conditions are indices. A condition that is new is added to `conditions`."""
    texts = (terminal.conditions(point.compiled) if point and point.compiled else "" for point in points)
    return {
        "id": printable(case),
        "status": [point and statuses.index(point.status) for point in points],
        "conditions": [conditions.setdefault(text, len(conditions)) for text in texts],
        **{
            figure.field: _rounded(getattr(point, figure.field, None) for point in points)
            for figure in FIGURES
        },
    }


def _rounded(values: Iterable[float | None]) -> list[float | None]:
    return [value and float(f"{value:.4g}") for value in values]


def _tone(status: str) -> str:
    """The class that colours a status."""
    return "failed" if is_failure(status) else status


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("compilebench.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(tone=_tone, compile_text=terminal.compile_text)
    environment.globals.update(
        asset=lambda name: _asset("compilebench.views", f"templates/{name}"),
        case_lines=detail.case_lines,
        environment_lines=detail.environment_lines,
        machine_line=terminal.machine_line,
    )
    return environment.get_template("page.html")


def _shown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else printable(str(value))


def _asset(package: str, name: str) -> Markup:
    return Markup(resources.files(package).joinpath(name).read_text(encoding="utf-8"))

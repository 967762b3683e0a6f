"""The HTML report: one file, which needs no network."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from compilebench.analysis import trends
from compilebench.analysis.summary import Summary, compile_conditions, summaries
from compilebench.analysis.timeline import Event, events
from compilebench.records.result import Result, Status
from compilebench.runs.columns import columns
from compilebench.runs.history import History
from compilebench.runs.rows import NOT_FINISHED, Row
from compilebench.text import printable
from compilebench.views import detail, terminal
from compilebench.views.advice_text import advice_of, subject
from compilebench.views.cases import MOST_LEADING_ADVICE, log_tail, payback, worst_first
from compilebench.views.loss_chart import loss_chart

CHARTED = ("speedup", "compile_cpu_s", "memory_ratio")  # fields of `Row`
PHASES = ("dynamo", "backend", "codegen", "build", "first_run")
NARROWEST_AXIS = 1.25  # the speedup axis reaches at least this far on each side of 1x


def page(history: History) -> str:
    night, cases, run = history.nights[-1], worst_first(history), history.newest
    times = [result.compile_time for result in run.finished.values() if result.compile_time]
    many = len(history.nights) > 1
    found, number = events(history), {case: number for number, case in enumerate(history.by_case)}
    advice = advice_of(run)
    return _template().render(
        advice=advice,
        advice_leads=len(advice) <= MOST_LEADING_ADVICE,
        history=history,
        night=night,
        whole=Summary(list(night.rows.values())),
        groups=summaries(night.rows.values()),
        run=run,
        environment=run.manifest.environment,
        cases=[(row, result, columns(result, run.manifest)) for row, result in cases],
        number=number,
        timed=bool(times) or any(result.timing for _, result in cases),
        conditions=compile_conditions(*times),
        phases=list(dict.fromkeys([*PHASES, *(phase for time in times for phase in time.phases)])),
        longest_cpu_s=max((time.cpu_s for time in times), default=0) or 1,
        axis=_Axis(run.finished.values()),
        last_change={event.case: event for event in reversed(found)},
        eventful=_eventful_nights(history, found),
        data=_chart_data(history, found, number) if many else None,
        plotly=_asset("plotly", "package_data/plotly.min.js") if many else None,
    )


class _Axis:
    """The logarithmic scale that every speedup is drawn on."""

    def __init__(self, results: Iterable[Result]) -> None:
        speedups = [result.timing.speedup for result in results if result.timing]
        self.low = min([1 / NARROWEST_AXIS, *(speedup.low for speedup in speedups)])
        self.high = max([NARROWEST_AXIS, *(speedup.high for speedup in speedups)])

    def percent(self, value: float) -> float:
        return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 1)


def _eventful_nights(history: History, found: list[Event]) -> list[dict[str, Any]]:
    """Newest first. The newest is there even if nothing changed."""
    counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for event in found:
        counts[event.night][event.kind] += 1
    nights, eventful = history.nights, []
    for index in reversed(range(1, len(nights))):
        diff = detail.environment_diff(
            nights[index - 1].manifest.environment, nights[index].manifest.environment
        )
        if counts[index] or diff or index == len(nights) - 1:
            eventful.append({"index": index, "night": nights[index], "counts": counts[index], "diff": diff})
    return eventful


def _chart_data(history: History, found: list[Event], number: dict[str, int]) -> dict[str, Any]:
    lines = {field: trends.means(history, field) for field in CHARTED}
    statuses = [*Status, NOT_FINISHED]
    conditions: dict[str, int] = {}
    return {
        "nights": [
            {
                "started": f"{night.started:%Y-%m-%d %H:%M:%S}",
                "label": night.label,
                "torch": printable(night.manifest.environment.torch_version),
            }
            for night in history.nights
        ],
        "trends": {
            field: [_line(line) for line in found_lines]
            for field, found_lines in {"pass_rate": trends.pass_rates(history), **lines}.items()
        },
        "statuses": [[status, _tone(status)] for status in statuses],
        "cases": [_series(case, rows, statuses, conditions) for case, rows in history.by_case.items()],
        "conditions": list(conditions),
        "changes": [[item.night, number[item.case], item.kind, printable(item.text)] for item in found],
    }


def _line(line: trends.Trend) -> dict[str, Any]:
    rounded = {"values": _rounded(line.values), "plain": _rounded(line.plain)}
    return {**line._asdict(), "group": printable(str(line.group)), **rounded}


def _series(
    case: str, rows: list[Row | None], statuses: list[str], conditions: dict[str, int]
) -> dict[str, Any]:
    """Statuses and compile conditions are indices. A condition that is new is added to `conditions`."""
    texts = (compile_conditions(row.compiled) if row and row.compiled else "" for row in rows)
    return {
        "id": printable(case),
        "status": [row and statuses.index(row.shown_status) for row in rows],
        "conditions": [conditions.setdefault(text, len(conditions)) for text in texts],
        **{field: _rounded(getattr(row, field, None) for row in rows) for field in CHARTED},
    }


def _rounded(values: Iterable[float | None]) -> list[float | None]:
    return [value and float(f"{value:.4g}") for value in values]


def _tone(status: str) -> str:
    """The class that colours a status."""
    return status if status in (Status.PASS, Status.SKIPPED, NOT_FINISHED) else "failed"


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
        log_tail=log_tail,
        loss_chart=loss_chart,
        payback=payback,
        subject=subject,
        machine_line=terminal.machine_line,
    )
    return environment.get_template("page.html")


def _shown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else printable(str(value))


def _asset(package: str, name: str) -> Markup:
    return Markup(resources.files(package).joinpath(name).read_text(encoding="utf-8"))

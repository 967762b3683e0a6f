"""The HTML report: one file, which needs no network."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib import resources
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from compilebench.analysis import trends
from compilebench.analysis.summary import Summary, compile_conditions, summaries
from compilebench.analysis.timeline import CodeChange, Event, code_changes, events
from compilebench.records.result import Result, Status
from compilebench.runs.columns import columns
from compilebench.runs.history import History
from compilebench.runs.repro import repro
from compilebench.runs.rows import NOT_FINISHED, Row
from compilebench.text import printable
from compilebench.views import detail, terminal
from compilebench.views.advice_text import subject
from compilebench.views.cases import facts, log_tail, payback, worst_first
from compilebench.views.contents import Contents
from compilebench.views.loss_chart import loss_chart
from compilebench.views.operator_table import blocks_text, dtypes_text

CHARTED = ("speedup", "compile_cpu_s", "memory_ratio")  # fields of `Row`
PHASES = ("dynamo", "backend", "codegen", "build", "first_run")
NARROWEST_AXIS = 1.25  # the speedup axis reaches at least this far on each side of 1x


def page(contents: Contents) -> str:
    history = contents.history
    night, cases, run = history.nights[-1], worst_first(history), history.newest
    times = [result.compile_time for result in run.finished.values() if result.compile_time]
    many = len(history.nights) > 1
    found, code = events(history), {case: code_changes(rows) for case, rows in history.by_case.items()}
    # Advice to compile must not stand in the details of a configuration that failed.
    advice_on = {
        result.case.id: index
        for index, advice in enumerate(contents.advice)
        for result in advice.results
        if result or advice.best is None
    }
    return _template().render(
        contents=contents,
        history=history,
        night=night,
        whole=Summary(list(night.rows.values())),
        groups=summaries(night.rows.values()),
        headlines={field: trends.headlines(history, field) for field in ("compile_s", *CHARTED)},
        advice_on=advice_on,
        run=run,
        environment=run.manifest.environment,
        cases=[(row, result, columns(result, run.manifest)) for row, result in cases],
        timed=bool(times) or any(result.timing for _, result in cases),
        conditions=compile_conditions(*times),
        phases=list(dict.fromkeys([*PHASES, *(phase for time in times for phase in time.phases)])),
        longest_cpu_s=max((time.cpu_s for time in times), default=0) or 1,
        axis=_Axis(run.finished.values()),
        last_change={event.case: event for event in reversed(found)},
        eventful=_eventful_nights(history, found, code),
        data=_chart_data(history, found, code) if many else None,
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


def _eventful_nights(
    history: History, found: list[Event], code: dict[str, list[CodeChange]]
) -> list[dict[str, Any]]:
    """Newest first. The newest is there even if nothing changed."""
    rows = {case: next(filter(None, reversed(series))) for case, series in history.by_case.items()}
    changed: defaultdict[int, defaultdict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for event in found:
        changed[event.night][event.kind].append(rows[event.case])
    recoded = Counter(change.night for changes in code.values() for change in changes)
    nights, eventful = history.nights, []
    for index in reversed(range(1, len(nights))):
        before, now = nights[index - 1], nights[index]
        diff = detail.environment_diff(before.manifest.environment, now.manifest.environment)
        if changed[index] or recoded[index] or diff or index == len(nights) - 1:
            eventful.append(
                {
                    "index": index,
                    "night": now,
                    "models": {kind: _models(each) for kind, each in changed[index].items()},
                    "recoded": recoded[index],
                    "compare": shlex.join(
                        ["compilebench", "compare", str(before.path), str(now.path), "--code"]
                    ),
                    "diff": diff,
                }
            )
    return eventful


def _models(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(row.case.model if row.case else row.key for row in rows))


def _ticks(history: History) -> list[str]:
    """A label for each run that no other has: its date, if that is enough."""
    for form in ("%Y-%m-%d", "%Y-%m-%d %H:%M"):
        labels = [night.started.strftime(form) for night in history.nights]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label} #{number}" for number, label in enumerate(labels, 1)]


def _chart_data(history: History, found: list[Event], code: dict[str, list[CodeChange]]) -> dict[str, Any]:
    number = {case: number for number, case in enumerate(history.by_case)}
    texts: dict[str, int] = {}  # a year may have a change of code for every case and night
    lines = {field: trends.means(history, field) for field in CHARTED}
    statuses = [*Status, NOT_FINISHED]
    conditions: dict[str, int] = {}
    return {
        "nights": [
            {
                "label": night.label,
                "torch": printable(night.manifest.environment.torch_version),
            }
            for night in history.nights
        ],
        "ticks": _ticks(history),
        "trends": {
            field: [_line(line) for line in found_lines]
            for field, found_lines in {"pass_rate": trends.pass_rates(history), **lines}.items()
        },
        "statuses": [[status, _tone(status)] for status in statuses],
        "cases": [_series(case, rows, statuses, conditions) for case, rows in history.by_case.items()],
        "conditions": list(conditions),
        "changes": [[item.night, number[item.case], item.kind, printable(item.text)] for item in found],
        "code": [
            [[change.night, texts.setdefault(str(change), len(texts))] for change in changes]
            for changes in code.values()
        ],
        "code_texts": list(texts),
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
        "id": _page_id(case),
        "status": [row and statuses.index(row.shown_status) for row in rows],
        "conditions": [conditions.setdefault(text, len(conditions)) for text in texts],
        **{field: _rounded(getattr(row, field, None) for row in rows) for field in CHARTED},
    }


def _rounded(values: Iterable[float | None]) -> list[float | None]:
    return [value and float(f"{value:.4g}") for value in values]


def _tone(status: str) -> str:
    """The class that colours a status."""
    return status if status in (Status.PASS, Status.SKIPPED, NOT_FINISHED) else "failed"


def _page_id(case: str) -> str:
    """Control codes are spelt out, since without them two ids could be the same."""
    return case if case.isprintable() else ascii(case)[1:-1]


def _address(case: str) -> str:
    return f"#case={quote(_page_id(case))}"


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
    environment.filters.update(
        tone=_tone, address=_address, page_id=_page_id, compile_text=terminal.compile_text
    )
    environment.globals.update(
        asset=lambda name: _asset("compilebench.views", f"templates/{name}"),
        blocks_text=blocks_text,
        dtypes_text=dtypes_text,
        facts=facts,
        environment_lines=detail.environment_lines,
        log_tail=log_tail,
        loss_chart=loss_chart,
        payback=payback,
        repro=repro,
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

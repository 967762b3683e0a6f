"""The newest run as JUnit XML: a test suite for each group, and a test for each case."""

import re
from collections import defaultdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from compilebench.records.result import Result, Status
from compilebench.runs.folder import Run
from compilebench.runs.repro import repro
from compilebench.runs.rows import NOT_FINISHED, Group, Row
from compilebench.text import printable
from compilebench.views.cases import log_tail, worst_first
from compilebench.views.contents import Contents
from compilebench.views.detail import case_lines, environment_lines
from compilebench.views.triage_findings import Triaged

NOT_XML = re.compile("[\ufffe\uffff]")
ERRORS = (NOT_FINISHED, Status.MODEL_FAIL_TO_LOAD, Status.EAGER_FAIL_TO_RUN)  # the compiler was not judged


def junit(contents: Contents) -> str:
    history = contents.history
    groups: defaultdict[Group, list[Element]] = defaultdict(list)
    for row, result in worst_first(history):
        groups[row.group].append(_test(row, result, history.newest, contents.triaged.get(row.key)))
    night = history.nights[-1]
    root = _element("testsuites", name=contents.title)
    for group, tests in groups.items():
        suite = _element("testsuite", name=str(group), timestamp=f"{night.started:%Y-%m-%dT%H:%M:%S}")
        suite.extend(tests)
        suite.append(_element("system-out", "\n".join(environment_lines(night.manifest.environment))))
        suite.set("skipped", str(len(list(suite.iter("skipped")))))  # the schema has none on <testsuites>
        root.append(_counted(suite))
    ElementTree.indent(_counted(root))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _test(row: Row, result: Result, run: Run, found: Triaged | None) -> Element:
    status = row.shown_status
    test = _element("testcase", classname=str(row.group), name=result.case.model)
    if result.elapsed_s is not None and not run.manifest.options.settings.accuracy:
        test.set("time", f"{result.elapsed_s:.3f}")
    if status == Status.SKIPPED:
        test.append(_element("skipped", message=row.reason))
    elif status == Status.PASS:
        test.append(_element("system-out", "\n".join(case_lines(result, run))))
    else:
        text = f"{status}: {row.reason}\n\nrepro: {repro(result.case, run.manifest)}"
        text += "".join(f"\n{name}: {fact}" for name, fact in (found.facts(row.key) if found else ()))
        tag = "error" if status in ERRORS else "failure"
        test.append(_element(tag, text, type=status, message=row.reason))
        if row.failed and (tail := log_tail(result, run)):
            test.append(_element("system-err", tail))
    return test


def _counted(element: Element) -> Element:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(list(element.iter(tag)))))
    return element


def _element(tag: str, text: str = "", **attributes: str) -> Element:
    element = Element(tag, {name: _legal(value) for name, value in attributes.items()})
    element.text = _legal(text)
    return element


def _legal(text: str) -> str:
    return NOT_XML.sub("", printable(text))

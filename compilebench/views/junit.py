"""The newest run as JUnit XML: a test suite for each group, and a test for each case."""

import re
from collections import defaultdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from compilebench.analysis.history import History
from compilebench.analysis.point import NOT_FINISHED, Group
from compilebench.records.result import Status
from compilebench.text import printable
from compilebench.views.detail import case_lines, environment_lines
from compilebench.views.entries import Entry, entries

NOT_XML = re.compile("[\ufffe\uffff]")
ERRORS = (NOT_FINISHED, Status.MODEL_FAIL_TO_LOAD, Status.EAGER_FAIL_TO_RUN)  # the compiler was not judged


def junit(history: History) -> str:
    groups: defaultdict[Group, list[Entry]] = defaultdict(list)
    for entry in entries(history):
        groups[entry.point.group].append(entry)
    night = history.nights[-1]
    root = _element("testsuites", name="compilebench")
    for group, members in groups.items():
        suite = _element("testsuite", name=str(group), timestamp=f"{night.started:%Y-%m-%dT%H:%M:%S}")
        suite.extend([_test(entry) for entry in members])
        suite.append(_element("system-out", "\n".join(environment_lines(night.environment))))
        suite.set("skipped", str(len(list(suite.iter("skipped")))))  # the schema has none on <testsuites>
        root.append(_counted(suite))
    ElementTree.indent(_counted(root))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _test(entry: Entry) -> Element:
    point, result = entry.point, entry.result
    test = _element("testcase", classname=str(point.group), name=point.model)
    if result.elapsed_s is not None and not entry.run.manifest.options.settings.accuracy:
        test.set("time", f"{result.elapsed_s:.3f}")
    if point.status == Status.SKIPPED:
        test.append(_element("skipped", message=point.reason))
    elif point.status == Status.PASS:
        test.append(_element("system-out", "\n".join(case_lines(result, entry.run))))
    else:
        text = f"{point.status}: {point.reason}\n\nrepro: {entry.row['repro']}"
        tag = "error" if point.status in ERRORS else "failure"
        test.append(_element(tag, text, type=point.status, message=point.reason))
        if entry.failed and (tail := entry.log_tail()):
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

"""Tells a case that a run left out on purpose from one that it lost."""

import contextlib
import re
from pathlib import Path

from compilebench.analysis.outcomes import Outcome
from compilebench.catalog.suites import EVERY_SUITE, installed, is_file
from compilebench.errors import UserError
from compilebench.records.case import USER_SUITE
from compilebench.records.result import NOT_APPLICABLE, NOT_FAST
from compilebench.runs.folder import Manifest
from compilebench.sweep import plan

ELSEWHERE = "in another shard"
NOT_SELECTED = "not selected"
OTHER_CONFIGURATION = "of another configuration"
SIZES = r"(?:(?:layers|width|vocab|seq)\d+-?)+"


class Coverage:
    """What a run was asked to cover. A CSV file has no manifest, so it was asked for everything."""

    def __init__(self, manifest: Manifest | None, by_name: bool) -> None:
        self._manifest = manifest
        self._by_name = by_name
        cases = (*manifest.cases, *manifest.elsewhere) if manifest else ()
        self._planned = {("" if by_name else case.suite.casefold(), case.name.casefold()) for case in cases}
        self._suites = {case.suite.casefold() for case in cases} | _named_suites(manifest)
        self._elsewhere = {case.id.casefold() for case in manifest.elsewhere} if manifest else set()
        self._endings = _configurations(manifest)
        variants = [SIZES, *{re.escape(case.variant.casefold()) for case in cases if case.variant}]
        self._model = re.compile(rf"(.*?)(?:{'_' if by_name else '/'}({'|'.join(variants)}))?", re.DOTALL)

    def left_out(self, key: str, outcome: Outcome | None) -> str:
        """Why a case was left out on purpose, or "" if it ran or should have."""
        if outcome:
            return next((why for why in (NOT_FAST, NOT_APPLICABLE) if outcome.reason.startswith(why)), "")
        if not self._manifest:
            return ""
        options = self._manifest.options
        suite, model = "", key.casefold()
        if not self._by_name:
            suite, _, rest = model.partition("/")
            if suite not in self._suites and (EVERY_SUITE not in self._suites or suite == USER_SUITE):
                return NOT_SELECTED
            ending = next((ending for ending in self._endings if rest.endswith(ending)), None)
            if not ending:
                return OTHER_CONFIGURATION
            model = rest.removesuffix(ending)
        parts = self._model.fullmatch(model)
        assert parts
        name, variant = parts.groups("")
        if (suite, name) in self._planned:
            return ELSEWHERE if key.casefold() in self._elsewhere else OTHER_CONFIGURATION
        alone = options.selection.model_copy(update={"models": (name,)})
        if options.selection.models or options.selection.only or not plan.choose(alone, ()):
            return NOT_SELECTED
        # --fast takes the variant from the catalog, which no longer has the model.
        asked = options.axes.get("variant") or [variant if options.selection.fast else ""]
        return "" if variant in map(str.casefold, asked) else OTHER_CONFIGURATION


def _named_suites(manifest: Manifest | None) -> set[str]:
    """A suite that was asked for counts even if none of its models is left."""
    names = set()
    for text in manifest.options.selection.suites if manifest else ():
        names.add((Path(text).stem if is_file(text) else text).casefold())
        with contextlib.suppress(UserError):  # it may be an alias, if the suite is installed here
            names.add(installed(text).name.casefold())
    return names


def _configurations(manifest: Manifest | None) -> list[str]:
    """How the ids of the run's cases end, the longest first."""
    if not manifest:
        return []
    cases = list({case.configuration: case for case in (*manifest.cases, *manifest.elsewhere)}.values())
    if manifest.options.axes.get("dtype", ["native"]) == ["native"]:  # which depends on the model
        cases = [
            case.model_copy(update={"dtype": dtype}) for case in cases for dtype in ("native", "float32")
        ]
    return sorted({"/" + "/".join(case.configuration).casefold() for case in cases}, key=len, reverse=True)

"""Tells a case that a run left out on purpose from one that it lost."""

from compilebench.catalog.suites import EVERY_SUITE, find_suites, suite_names
from compilebench.records.case import USER_SUITE, split_id, split_variant
from compilebench.records.result import Skip
from compilebench.runs.rows import Row
from compilebench.runs.run_table import RunTable

ELSEWHERE = "in another shard"
NOT_SELECTED = "not selected"
OTHER_CONFIGURATION = "of another configuration"
ON_PURPOSE = (Skip.NOT_FAST, Skip.NOT_APPLICABLE, Skip.NOT_AFFECTED, Skip.OVER_BUDGET)


class Scope:
    """What a run was asked to cover. A CSV file has no manifest, so it was asked for everything."""

    def __init__(self, run: RunTable, by_name: bool) -> None:
        self._manifest = manifest = run.manifest
        self._by_name = by_name
        cases = (*manifest.cases, *manifest.elsewhere) if manifest else ()
        self._planned = {("" if by_name else case.suite.casefold(), case.name.casefold()) for case in cases}
        self._suites = {case.suite.casefold() for case in cases} | run.named_suites
        self._beyond_all = {USER_SUITE}
        if EVERY_SUITE in self._suites:
            self._beyond_all |= set(suite_names()) - {suite.name for suite in find_suites([EVERY_SUITE])}
        self._elsewhere = {case.id.casefold() for case in manifest.elsewhere} if manifest else set()
        self._variants = {case.variant for case in cases}
        distinct = {case.configuration: case for case in cases}
        self._configurations = set(distinct)
        if manifest and manifest.options.axes.get("dtype", ["native"]) == ["native"]:
            # Whether the id then says native or float32 depends on the model.
            self._configurations |= {
                case.model_copy(update={"dtype": dtype}).configuration
                for case in distinct.values()
                for dtype in ("native", "float32")
            }

    def left_out(self, wanted: Row, found: Row | None) -> str:
        """Why the run left a case out on purpose, or "" if it ran it or should have."""
        if found:
            return found.skip if found.skip in ON_PURPOSE else ""
        if not self._manifest:
            return ""
        options = self._manifest.options
        suite, name, variant = map(str.casefold, self._model(wanted))
        if (
            suite
            and suite not in self._suites
            and (EVERY_SUITE not in self._suites or suite in self._beyond_all)
        ):
            return NOT_SELECTED
        if not name:
            return OTHER_CONFIGURATION
        if (suite, name) in self._planned:
            return ELSEWHERE if wanted.key.casefold() in self._elsewhere else OTHER_CONFIGURATION
        if options.selection.names_models or not options.selection.keeps(name):
            return NOT_SELECTED
        # --fast takes the variant from the catalog, which no longer has the model.
        asked = options.axes.get("variant") or [variant if options.selection.is_small else ""]
        return "" if variant in map(str.casefold, asked) else OTHER_CONFIGURATION

    def _model(self, row: Row) -> tuple[str, str, str]:
        """The suite, the name and the variant. The name is "" if the run lacks the row's configuration."""
        if self._by_name:
            return "", *split_variant(row.key, "_", self._variants)
        if case := row.case:
            return case.suite, case.name if case.configuration in self._configurations else "", case.variant
        return split_id(row.key, self._configurations, self._variants)

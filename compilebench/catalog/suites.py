"""Finds suites: installed ones, and users' TOML files. It imports neither torch nor a suite's library."""

import importlib.util
from collections.abc import Iterable
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from compilebench.catalog.reading import read_catalog
from compilebench.errors import UserError, unknown
from compilebench.records.case import USER_SUITE
from compilebench.records.options import SOURCE_DIR_FLAG, SOURCE_DIR_NOUN
from compilebench.records.suite import Entry, Suite
from compilebench.records.target import absolute
from compilebench.system.paths import expanded
from compilebench.system.toml_file import read_toml

ENTRY_POINT_GROUP = "compilebench.suites"
EVERY_SUITE = "all"
OPERATORS = "operators.toml"


def suite_names() -> list[str]:
    return sorted(metadata.entry_points(group=ENTRY_POINT_GROUP).names)


def is_file(text: str) -> bool:
    return text.lower().endswith(".toml")


def find_suites(
    texts: Iterable[str], directory: str = ".", source_dir: str | None = None
) -> tuple[Suite, ...]:
    """The suites that the values of --suite name, each once."""
    found: dict[str, Suite] = {}
    for text in texts:
        is_every = text.lower() == EVERY_SUITE
        for name in suite_names() if is_every else [text]:
            suite = _from_file(Path(directory, expanded(name))) if is_file(name) else installed(name)
            if is_every and not suite.catalog.models:  # it is only a zoo, which must be asked for by name
                continue
            if found.setdefault(suite.name, suite).file != suite.file:
                raise UserError(f"two suites are called {suite.name!r}. Rename {suite.file}.")
    if not source_dir:
        return tuple(found.values())
    if not any(suite.catalog.source_dir for suite in found.values()):
        takers = (name for name in suite_names() if installed(name).catalog.source_dir)
        raise UserError(f"{SOURCE_DIR_FLAG} needs --suite {' or '.join(takers)}.")
    return tuple(_from_source_dir(suite, source_dir) for suite in found.values())


def installed(name: str) -> Suite:
    entry_points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in entry_points.names:
        suites = map(installed, suite_names())
        for suite in suites:
            if name.lower() in (suite.name, *suite.catalog.aliases):
                return suite
        raise unknown("suite", name, [*suite_names(), EVERY_SUITE])
    package = entry_points[name].module
    folder = _folder(package, name)
    return _read(
        name, folder / "catalog.toml", f"{package}.loader" if (folder / "loader.py").exists() else ""
    )


def listed_operators(suite: Suite) -> dict[str, str]:
    """For each model, the operators and dtypes that an installed suite has recorded beside its catalog."""
    package = suite.loader.rpartition(".")[0]
    file = _folder(package, suite.name) / OPERATORS if package and not suite.source_dir else None
    return read_toml(file) if file and file.exists() else {}


def _folder(package: str, suite: str) -> Path:
    spec = importlib.util.find_spec(package)  # which does not run the package, in case that imports torch
    if not spec or not spec.submodule_search_locations:
        raise UserError(f"the entry point of the {suite} suite names {package}, which is not a package.")
    return Path(next(iter(spec.submodule_search_locations)))


def _from_file(path: Path) -> Suite:
    if path.stem.lower() in (USER_SUITE, EVERY_SUITE, *suite_names()):
        raise UserError(
            f"a suite is named after its file, and the name {path.stem!r} is taken. Rename {path}."
        )
    return replace(_read(path.stem, path.absolute(), ""), file=path.resolve())


def _read(name: str, path: Path, loader: str) -> Suite:
    catalog = read_catalog(path)
    if catalog.zoo and not loader:
        raise UserError(f"{path}: only an installed suite with a loader can have a zoo.")
    if not catalog.models and not catalog.zoo:
        raise UserError(f"{path} lists no models. Each needs a table like [models.NAME].")
    models = {}
    for model, entry in catalog.models.items():
        if (entry.build or not (entry.loader or loader)) and ":" not in entry.build:
            raise UserError(f'{path}: models.{model} needs build = "file.py:name" or "package.module:name".')
        build = absolute(entry.build, str(path.parent))
        models[model] = entry if build == entry.build else entry.model_copy(update={"build": build})
    return Suite(name, catalog.model_copy(update={"models": models}), loader)


def _from_source_dir(suite: Suite, source_dir: str) -> Suite:
    """The directory's models, with the batch sizes and costs of the built-in ones of the same names."""
    if not (layout := suite.catalog.source_dir):
        return suite
    names = sorted(file.parent.name for file in Path(source_dir, layout.models).glob("*/__init__.py"))
    if not names:
        raise UserError(f"{source_dir} is not a {SOURCE_DIR_NOUN}: it has no models in {layout.models}.")
    models = {}
    for name in names:
        ours = suite.entry(name)
        costs = suite.catalog.default if ours.fast_variant else ours  # the directory's model cannot be shrunk
        facts = ours.model_dump(include={"kind", "fast", "params", "batch"})
        models[name] = Entry(**facts, cost_s=costs.cost_s, memory_gb=costs.memory_gb)
    return Suite(
        suite.name, suite.catalog.model_copy(update={"models": models}), layout.loader, None, source_dir
    )

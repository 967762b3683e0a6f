"""The shell command that runs one case again."""

import functools
import shlex
from pathlib import Path

from compilebench.catalog.suites import is_file
from compilebench.records.case import USER_SUITE, Case
from compilebench.records.options import SOURCE_DIR_FLAG, Settings
from compilebench.records.target import absolute
from compilebench.runs.folder import Manifest


def repro(case: Case, manifest: Manifest) -> str:
    origin = manifest.origin(case)
    environment, directory = origin.environment, origin.directory
    variables = [f"{name}={_quoted(value)}" for name, value in environment.variables.items()]
    backend = absolute(case.backend, directory)
    anywhere = case if backend == case.backend else case.model_copy(update={"backend": backend})
    words = [environment.executable, "-m", "compilebench", "run"]
    files = (Path(text) for text in manifest.options.selection.suites if is_file(text))
    file = next((file for file in files if file.stem == case.suite), None)
    if case.suite != USER_SUITE:
        words += ["--suite", str(file or case.suite)]
    if case.source_dir:
        words += [SOURCE_DIR_FLAG, case.source_dir]
    name = absolute(case.name, directory) if case.suite == USER_SUITE and not case.is_script else case.name
    words += ["--script" if case.is_script else "--model", name, *anywhere.flags()]
    # The user's code may import or open relative paths, and a name outside the catalogs may be one.
    if file or ":" in case.backend or case.suite == USER_SUITE or case.name in manifest.unlisted:
        words += ["--directory", directory]
    return " ".join([*variables, *map(_quoted, words), *_quoted_flags(manifest.options.settings)])


# Most words are the same for every case of a run.
_quoted = functools.lru_cache(maxsize=2**8)(shlex.quote)


@functools.lru_cache(maxsize=1)
def _quoted_flags(settings: Settings) -> tuple[str, ...]:
    return tuple(map(shlex.quote, settings.flags()))

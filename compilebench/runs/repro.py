"""The shell command that runs one case again."""

import shlex
from pathlib import Path

from compilebench.catalog.suites import is_file
from compilebench.records.case import USER_SUITE, Case
from compilebench.records.options import SOURCE_DIR_FLAG
from compilebench.records.target import absolute
from compilebench.runs.folder import Manifest


def repro(case: Case, manifest: Manifest) -> str:
    environment, directory = manifest.origin(case).environment, manifest.origin(case).directory
    variables = [f"{name}={shlex.quote(value)}" for name, value in environment.variables.items()]
    anywhere = case.model_copy(update={"backend": absolute(case.backend, directory)})
    words = [environment.executable, "-m", "compilebench", "run"]
    files = (Path(text) for text in manifest.options.selection.suites if is_file(text))
    file = next((file for file in files if file.stem == case.suite), None)
    if case.suite != USER_SUITE:
        words += ["--suite", str(file or case.suite)]
    if case.source_dir:
        words += [SOURCE_DIR_FLAG, case.source_dir]
    name = absolute(case.name, directory) if case.suite == USER_SUITE else case.name
    words += ["--model", name, *anywhere.flags()]
    # The user's code may import or open relative paths, and a name outside the catalogs may be one.
    if file or ":" in case.backend or case.suite == USER_SUITE or case.name in manifest.unlisted:
        words += ["--directory", directory]
    return " ".join([*variables, shlex.join(words + manifest.options.settings.flags())])

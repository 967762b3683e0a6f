"""The shell command that runs one case again."""

import shlex

from compilebench.case import USER_SUITE, Case
from compilebench.runs.folder import Manifest
from compilebench.target import absolute


def repro(case: Case, manifest: Manifest) -> str:
    environment = manifest.environment
    variables = [f"{name}={shlex.quote(value)}" for name, value in environment.variables.items()]
    anywhere = case.model_copy(update={"backend": absolute(case.backend, manifest.directory)})
    words = [environment.executable, "-m", "compilebench", "run"]
    words += [] if case.suite == USER_SUITE else ["--suite", case.suite]
    words += ["--model", absolute(case.name, manifest.directory), *anywhere.flags()]
    if ":" in case.name + case.backend:  # the user's code, which may import or open relative paths
        words += ["--directory", manifest.directory]
    return " ".join([*variables, shlex.join(words + manifest.options.settings.flags())])

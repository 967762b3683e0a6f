"""What must not have changed when a run is resumed."""

from typing import Any

from compilebench.errors import UserError
from compilebench.options import Options
from compilebench.text import indented


def asked(options: Options, sources: dict[str, str]) -> dict[str, Any]:
    files = {f"the content of {name}": content[:8] for name, content in sources.items()}
    settings = options.settings.model_dump(exclude={"max_failures"})
    return {**options.selection.model_dump(), **options.axes, **settings, **files}


def require_same(what: str, differences: list[str]) -> None:
    if differences:
        raise UserError(f"cannot resume with {what} than the run began with:\n{indented(differences)}")

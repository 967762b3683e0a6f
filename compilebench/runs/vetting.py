"""What must hold of a run folder from elsewhere before compilebench acts on it."""

import os
import shlex
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records.case import AMP, EVERY_DTYPE, Case, axes
from compilebench.runs.folder import MANIFEST, Run


def require_contained(folder: Path) -> None:
    """Refuses links out of the folder, through which other files would be written, deleted or copied."""
    for parent, _, _ in os.walk(folder):
        with os.scandir(parent) as entries:
            # No name with a leading dot is ever written, and submitit leaves such links.
            unusual = [
                Path(each) for each in entries if not each.name.startswith(".") and not _is_plain(each)
            ]
        for path in unusual:
            if not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
                raise UserError(f"{path} is a link that leads out of the run folder. Remove it.")
            if path.exists() and not path.is_file() and not path.is_dir():
                raise UserError(f"{path} is neither a file nor a folder. Remove it.")


def _is_plain(entry: os.DirEntry[str]) -> bool:
    """A folder's listing says this, with no call for each file."""
    return entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)


def require_valid_options(run: Run) -> None:
    """Refuses options that no command line could have given. Reading them checked only their types."""
    manifest, declared = run.manifest, dict(axes())
    try:
        for name, values in manifest.options.axes.items():
            if name not in declared or not values:
                raise ValueError(name)
            for value in values:
                if name != "dtype" or value not in (AMP, EVERY_DTYPE):
                    shlex.split(
                        Case.model_validate({"suite": "", "name": "", name: value}, strict=True).config
                    )
    except ValueError:
        raise UserError(f"{run.path / MANIFEST} is damaged: options.axes.{name} is not valid.") from None
    recorded = manifest.model_dump_json(include={"directory", "options", "parts"})
    if "\\u0000" in recorded:
        raise UserError(f"{run.path / MANIFEST} is damaged: it has a null character.")

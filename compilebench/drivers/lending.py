"""Lets another interpreter import compilebench, and the libraries that it lacks, from this one."""

import contextlib
import importlib.util
import re
import shlex
import sysconfig
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from compilebench.errors import UserError
from compilebench.sweep.cache_home import LINKS, cache_home
from compilebench.sweep.interpreter import Interpreter
from compilebench.system.files import digest

OWN_PACKAGES = ("compilebench", "compilebench_suites")
NEEDED = ("click", "jinja2", "numpy", "packaging", "psutil", "pydantic", "rich", "scipy", "tqdm")  # by `run`
FOR_SUITES = ("timm", "transformers")
BUILT_FOR_ONE_TORCH = ("torch", "torchvision", "torchaudio")
PORTABLE_WHEEL = re.compile(r"^Tag: \w+-(none|abi3)-", re.MULTILINE)


def folder_for(python: Interpreter) -> Path:
    """A folder of links, for its PYTHONPATH. Only compilebench itself replaces anything that it has."""
    theirs = {canonicalize_name(each.name or "") for each in metadata.distributions(path=python.search_path)}
    has_our_abi = python.abi == sysconfig.get_config_var("SOABI")

    def lacked(names: Iterable[str]) -> list[metadata.Distribution]:
        return _with_requirements(names, {*theirs, *BUILT_FOR_ONE_TORCH})

    def works(library: metadata.Distribution) -> bool:
        return has_our_abi or bool(PORTABLE_WHEEL.search(library.read_text("WHEEL") or ""))

    if missing := [name for name in NEEDED if not all(map(works, lacked([name])))]:
        command = shlex.join([python.executable, "-m", "pip", "install", *missing])
        raise UserError(
            f"{python.executable} lacks libraries that cannot be borrowed from another version of Python."
            f" Run compilebench under the same version, or install them: {command}"
        )
    libraries = [metadata.distribution("compilebench"), *filter(works, lacked([*NEEDED, *FOR_SUITES]))]
    links = {
        top: Path(str(library.locate_file(top)))
        for library in libraries
        for top in {file.parts[0] for file in library.files or ()} - {"..", "__pycache__"}
    }
    for name in OWN_PACKAGES:  # which an editable install has elsewhere
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        links[name] = Path(spec.origin).parent
    return _linked(links)


def _with_requirements(names: Iterable[str], present: set[str]) -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    wanted = list(names)
    while wanted:
        if (name := canonicalize_name(wanted.pop())) not in present and name not in found:
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[name] = metadata.distribution(name)
                requirements = map(Requirement, found[name].requires or ())
                wanted += [each.name for each in requirements if not each.marker or each.marker.evaluate()]
    return list(found.values())


def _linked(links: dict[str, Path]) -> Path:
    """It outlasts the command, since each case's repro command names it."""
    folder = cache_home() / LINKS / digest(ascii(sorted(links.items())).encode())[:12]
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        for name, target in links.items():
            (partial / name).symlink_to(target.absolute())
        with contextlib.suppress(OSError):  # another command has made the same
            partial.rename(folder)
    return folder

import csv
import gzip
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # test processes run side by side, and OpenMP's idle threads spin

TESTS = Path(__file__).parent
SMALL = TESTS / "models" / "small.py"
UNRULY = TESTS / "models" / "unruly.py"
PLANTED = TESTS / "faults" / "planted.py"
COMMAND = [sys.executable, "-m", "compilebench"]
# From torch 2.16 on, only these private names make a TorchScript module.
script, trace = torch.jit._script.script, torch.jit._trace.trace


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def stored_text(run):
    """All that a run folder holds, whether compressed or not."""
    files = filter(Path.is_file, run.rglob("*"))
    return b"".join((gzip.decompress if f.suffix == ".gz" else bytes)(f.read_bytes()) for f in files).decode(
        "latin-1"
    )


def repeated(flag, file, *names):
    return [word for name in names for word in (flag, f"{file}:{name}")]


def has_bug(path):
    """Whether this torch miscompiles a model of faults/real, by its header. It skips if unknown."""
    state, named = re.search(r"(fixed|still present) in torch (\S+)", path.read_text()).groups()
    this = torch.torch_version.TorchVersion(torch.__version__.partition("+")[0])
    if state == "fixed" and this >= named:
        return False
    if not re.fullmatch(r"[\d.]+", this) or this < "2.14.1" or this > named:
        pytest.skip("the model was not compared with eager on this torch")
    return True


def linked_torch(root, edited):
    """A tree of links to the installed torch, in which only `edited` is a file of its own."""
    source, target = Path(torch.__file__).parent, root / "torch"
    for part in Path(edited).parts:
        target.mkdir(parents=True)
        for entry in source.iterdir():
            if entry.name not in (part, "__pycache__"):
                (target / entry.name).symlink_to(entry)
        source, target = source / part, target / part
    return shutil.copy(source, target)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@dataclass
class Invocation:
    code: int
    stdout: str
    stderr: str
    out: Path

    @property
    def rows(self):
        return read_csv(self.out / "results.csv")

    def by(self, column):
        """The rows, under the part of a column that follows its colon."""
        return {row[column].rpartition(":")[2]: row for row in self.rows}


def invoke(folder, *args, **variables):
    """Run the real command in `folder`. A run goes to folder/run."""
    words = [*COMMAND, *map(str, args), *(["--out", "run"] if args[0] == "run" else [])]
    done = subprocess.run(
        words, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Invocation(done.returncode, done.stdout, done.stderr, folder / "run")


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """One for all the test processes, so that the toolchain is prepared once, and not in the user's home."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        yield shared / "cache" / "compilebench"


@pytest.fixture
def own_caches(cache_home, tmp_path, monkeypatch):
    """A cache home for one test alone, which still shares the prepared toolchain."""
    cache_home.mkdir(0o700, parents=True, exist_ok=True)
    (cache_home / "toolchains").mkdir(exist_ok=True)
    (home := tmp_path / "compilebench").mkdir(0o700)
    (home / "toolchains").symlink_to(cache_home / "toolchains")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return home


@pytest.fixture
def cli(tmp_path):
    return lambda *args, **variables: invoke(tmp_path, *args, **variables)


@pytest.fixture
def x():
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(0))

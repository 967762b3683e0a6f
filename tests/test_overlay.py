"""Under the overlay a script sees what it would see on the real files, and those stay as they were."""

import json
import subprocess
import sys

from compilebench.worker.script.overlay import Overlay

OPERATIONS = """
import json, os, random, shutil, sys
from pathlib import Path
from compilebench.worker.script import overlay, redirection

base = Path(sys.argv[1])
NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/a", "new", "new/a"]

def tree(root):
    return {str(each.relative_to(root)): each.is_dir() or each.read_text() for each in root.rglob("*")}

def append(path, _):
    with open(path, "a") as file:
        file.write("+")

def write_from_within(path, _):
    os.chdir(path)
    Path("here").write_text("here")
    return sorted(os.listdir(".."))

ACTIONS = [
    append, write_from_within, shutil.copyfile,
    lambda path, target: os.replace(path, target),
    lambda path, _: Path(path).write_text("new"),
    lambda path, _: Path(path).read_text(),
    lambda path, _: Path(path).touch(exist_ok=False),
    lambda path, _: os.mkdir(path),
    lambda path, _: os.makedirs(path, exist_ok=True),
    lambda path, _: os.remove(path),
    lambda path, _: os.rmdir(path),
    lambda path, _: shutil.rmtree(path),
    lambda path, _: sorted(os.listdir(path)),
]

def play(root, seed):
    rng, seen = random.Random(seed), []
    for _ in range(12):
        os.chdir(root)
        index, first, second = rng.randrange(len(ACTIONS)), rng.choice(NAMES), rng.choice(NAMES)
        try:
            outcome = ACTIONS[index](first, second)
        except OSError:
            outcome = "refused"
        seen.append([index, first, second, outcome, tree(root)])
    return seen

def made(root):
    (root / "d" / "e").mkdir(parents=True)
    for name in ("a", "b", "d/a", "d/e/a"):
        (root / name).write_text(name)
    return root

seeds = range(60)
expected = [play(made(base / "real" / str(seed)), seed) for seed in seeds]
roots = [made(base / "kept" / str(seed)) for seed in seeds]
(base / "copies").mkdir()
redirection.redirect(overlay.Overlay(base / "copies", []))
print(json.dumps([expected, [play(root, seed) for root, seed in zip(roots, seeds)]]))
"""


def test_random_operations_behave_as_on_real_files_and_change_none(tmp_path):
    done = subprocess.run([sys.executable, "-c", OPERATIONS, tmp_path], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    for expected, found in zip(*json.loads(done.stdout), strict=True):
        for index, step in enumerate(expected):
            assert found[index] == step, "\n".join(str(each[:4]) for each in expected[: index + 1])
    for root in (tmp_path / "kept").iterdir():
        files = {str(each.relative_to(root)): each.is_dir() or each.read_text() for each in root.rglob("*")}
        assert files == {"d": True, "d/e": True} | {name: name for name in ("a", "b", "d/a", "d/e/a")}


def test_in_a_download_cache_only_what_is_new_is_really_written(tmp_path):
    (cache := tmp_path / "cache").mkdir()
    (cache / "checkpoint.pt").write_text("precious")
    (cache / "lock").touch()
    overlay = Overlay(tmp_path / "copies", [], [cache])
    assert overlay.place(f"{cache}/weights") is overlay.place(f"{cache}/lock") is None
    (cache / "weights").write_text("downloaded")
    assert overlay.place(f"{cache}/weights") is None
    assert overlay.to_replace(overlay.place(f"{cache}/checkpoint.pt")).is_relative_to(overlay.root)

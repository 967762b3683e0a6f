"""Goes through a sweep's own start-up, step by step, and carries on past whatever fails."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from compilebench.catalog.suites import installed, suite_names
from compilebench.errors import UserError
from compilebench.records import protocol
from compilebench.records.hooks import loss
from compilebench.records.options import Options
from compilebench.sweep.cache_home import cache_home
from compilebench.sweep.plan import missing
from compilebench.sweep.request import Request
from compilebench.sweep.server import ForkServer, ServerLostError
from compilebench.sweep.session import start_up
from compilebench.system import disk, machine
from compilebench.views.detail import environment_lines

SCRATCH_BYTES = 1e9  # the precompiled header, and a cache for each running case


def diagnose() -> Iterator[tuple[bool, str]]:
    """Whether each step worked, and what it found or how to fix it."""
    try:
        with start_up(Request(Options(), ".", (), [], {}, ())) as session:
            yield True, "\n".join(environment_lines(session.environment))
            yield from _suites(session.server)
            yield from _room(session.server.scratch)
            session.warm_up({device := session.environment.device})
            took = session.toolchain.wall_s if session.toolchain else 0
            yield True, f"Inductor compiles on {device} (set-up took {took:.0f} s wall)"
            yield (False, loss(session.broken)) if session.broken else (True, "every hook into torch works")
            if device == "cpu":
                why = session.unity_objection
                yield True, f"--accuracy goes without unity builds: {why}" if why else "unity builds work"
    except (UserError, ServerLostError) as error:
        yield False, str(error)


def _room(scratch: Path) -> Iterator[tuple[bool, str]]:
    free = shutil.disk_usage(scratch).free
    room = f"{machine.free_memory() / 1e9:.1f} GB of memory free"
    room += f", and {free / 1e9:.1f} GB of disk in {scratch.parent}"
    roomy = free >= SCRATCH_BYTES
    yield roomy, room if roomy else f"{room}\nFree some, or set TMPDIR to a folder with 1 GB to spare."
    try:
        disk.of_cache(home := cache_home()).require_room()
        yield True, f"caches are kept in {home}"
    except UserError as error:
        yield True, f"sweeps run, though not with --cache keep: {error}"


def _suites(server: ForkServer) -> Iterator[tuple[bool, str]]:
    """Suites that have one fix are one problem."""
    working, problems = [], {}
    for suite in map(installed, suite_names()):
        if why := missing(suite.catalog.default):
            yield True, f"the {suite.name} suite is optional, and {why}"
            continue
        try:
            server.ask(protocol.Import((suite,)))
            working.append(suite.name)
        except protocol.ImportFailedError as error:
            problems[error.fix] = str(error)
    yield from ((False, problem) for problem in problems.values())
    if working:
        yield True, f"these suites import: {', '.join(working)}"

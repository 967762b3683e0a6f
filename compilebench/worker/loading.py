"""From a catalog entry to a workload, unless the model is too big to try."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

from compilebench.records.case import Case
from compilebench.records.suite import Entry
from compilebench.records.target import Target
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state.workload import SkipError, Workload

# Float32 copies of its parameters that a case holds at once, at the least. Inference has the model, the copy
# that is run, and room to work. Training adds three calls' gradients and one step, eager and compiled.
COPIES = MappingProxyType({"inference": 3, "training": 11})
OUR_LOADERS = "compilebench_suites."


def load(case: Case, entry: Entry, memory_limit: int, shared: SharedFiles) -> Workload:
    loader = None if entry.build else importlib.import_module(entry.loader)
    params = None if case.variant else entry.params
    if not params and (count := getattr(loader, "count_parameters", None)):
        params = count(case, entry)
    # Models are built in main memory whatever the device, and the results of each run are kept there.
    if params and (needed := 4 * params * COPIES[case.mode]) > memory_limit:
        raise SkipError(
            f"too big: {params:,} parameters need at least {needed / 2**30:.1f} GiB in {case.mode},"
            f" and {memory_limit / 2**30:.1f} GiB is available"
        )
    # Code that is not ours may register operators or set options as it builds, so each case must run it.
    if loader:
        build: Callable[[], Workload] = functools.partial(loader.load, case, entry)
        return (
            shared.once("workload", build)
            if entry.loader.startswith(OUR_LOADERS) and not case.source_dir
            else build()
        )
    return Workload.built_by(functools.partial(function(entry.build), **entry.args))


def function(text: str) -> Any:
    """What `file.py:name` or `package.module:name` names."""
    target = Target.parse(text)
    return target.load() if target else pkgutil.resolve_name(text)

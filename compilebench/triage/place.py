"""Where in the model a failure lies: the submodule, the batch and the operator."""

from collections import Counter
from itertools import pairwise

from compilebench.analysis.operators import suspects
from compilebench.triage.diagnosis import BATCH, OPERATOR, PLACE, Diagnosis
from compilebench.triage.search import Search
from compilebench.views.triage_findings import ATEN

SMALL_BATCHES = (1, 2)
MOST_LEAVES = 12


def find_submodule(search: Search, diagnosis: Diagnosis) -> None:
    """Try a leaf of each class, which is quick. Then go down a level at a time, small children first."""
    whole = search.smallest
    classes: dict[str, tuple[str, str]] = (
        search.prober.one(whole.cut(outline="modules")).process.learned or {}
    )
    path, leaves = "", _one_leaf_of_each_class({path: kind for path, (kind, _) in classes.items()})
    try:
        candidates = [*leaves, *(child for child in _children(path, list(classes)) if child not in leaves)]
        while search.narrow(whole.cut(module=candidate) for candidate in candidates):
            path = search.smallest.probe.module
            candidates = [child for child in _children(path, list(classes)) if child not in leaves]
    finally:  # time may have run out on the way down
        if path:
            kind, diagnosis.submodule_expression = classes[path]
            diagnosis.note(PLACE, f"{path} ({kind}), on the inputs that it received")
    if not path:
        diagnosis.note(PLACE, "the whole model" + (": no submodule fails alone" if classes else ""))


def shrink_batch(search: Search, diagnosis: Diagnosis) -> None:
    if (whole := search.trail[0].result).is_operator:
        return
    size = whole.batch_size or whole.case.batch_size  # which a crash does not report
    smaller = (less for less in SMALL_BATCHES if not size or less < size)
    if search.narrow(search.smallest.configured(batch_size=less) for less in smaller):
        before = f", down from {size}" if size else ""
        diagnosis.note(BATCH, f"it fails at {search.smallest.case.batch_size} too{before}")


def find_operator(search: Search, diagnosis: Diagnosis) -> None:
    """Cut Dynamo's graph after the first operator that goes wrong, then drop all that it can do without."""
    whole = search.smallest
    graphs: list[list[tuple[str, str]]] = search.prober.one(whole.cut(outline="graphs")).process.learned or []
    sizes = ((index, len(graph)) for index, graph in enumerate(graphs) if graph)
    if not search.narrow(whole.cut(graph=index, operators=(0, size)) for index, size in sizes):
        diagnosis.note(OPERATOR, "not found: none of Dynamo's graphs fails alone")
        return
    graph = search.smallest
    operators = graphs[graph.probe.graph or 0]
    stop = search.least(range(1, len(operators) + 1), lambda stop: graph.cut(operators=(0, stop)))
    name, source = operators[stop - 1]
    diagnosis.cause += (name,)
    diagnosis.note(OPERATOR, f"{name}, at {source}" if source else name)
    search.least(range(stop - 1, -1, -1), lambda start: graph.cut(operators=(start, stop)))
    alone = search.trail[-1]
    if alone.trial.probe.operators != (stop - 1, stop):
        alone = search.prober.one(graph.cut(operators=(stop - 1, stop)))
    if names := suspects(alone.result):  # it may be right alone, but it is the one whose result goes wrong
        diagnosis.note(ATEN, " ".join(sorted(names)))


def _one_leaf_of_each_class(classes: dict[str, str]) -> list[str]:
    """The rarest first: a layer that a model is full of is one that compilers are tested on."""
    ordered = sorted(classes)
    parents = {path for path, following in pairwise(ordered) if _is_within(following, path)}
    first = {kind: path for path, kind in reversed(classes.items()) if path not in parents}
    counts = Counter(classes.values())
    return sorted(first.values(), key=lambda path: counts[classes[path]])[:MOST_LEAVES]


def _children(parent: str, paths: list[str]) -> list[str]:
    """The called modules next below `parent`, from the one that calls fewest others."""
    below = [path for path in paths if _is_within(path, parent)]
    sizes: dict[str, int] = {}
    for path in sorted(below, key=len):
        child = next((other for other in sizes if _is_within(path, other)), path)
        sizes[child] = sizes.get(child, 0) + 1
    return sorted((path for path in below if path in sizes), key=sizes.__getitem__)


def _is_within(path: str, parent: str) -> bool:
    return not parent or path.startswith((f"{parent}.", f"{parent}["))

"""The blocks of a model that `--regions` compiles in place of the whole."""

from collections import Counter
from collections.abc import Callable, Iterator

from torch import nn

from compilebench.errors import unknown
from compilebench.records.case import AUTO_REGIONS
from compilebench.records.result import Skip
from compilebench.worker.state.walk import walk
from compilebench.worker.state.workload import SkipError

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def find(model: object, wanted: str) -> list[nn.Module]:
    """The outermost modules of the class `wanted`, or of the classes whose instances repeat."""
    modules = modules_in(model)
    if wanted != AUTO_REGIONS:
        return _outermost(modules, lambda module: type(module).__name__ == wanted)
    blocks = [module for module in modules if _is_block(module)]
    counts = Counter(map(_outline, blocks))
    repeated = [block for block in blocks if counts[_outline(block)] > 1]
    # A container's class says nothing of what it computes, so it is a block only where nothing else is.
    classes = {type(block) for block in repeated if type(block) not in CONTAINERS}
    if classes:
        return _outermost(modules, lambda module: type(module) in classes)
    return _outermost(modules, set(repeated).__contains__)


def refusal(model: object, wanted: str) -> SkipError:
    """For a model in which `find` has found nothing."""
    if wanted == AUTO_REGIONS:
        return SkipError("it has no block that repeats", Skip.NOT_APPLICABLE)
    names = {type(module).__name__ for module in modules_in(model)}
    return SkipError(str(unknown("class of module", wanted, names)), Skip.NOT_APPLICABLE)


def modules_in(model: object) -> list[nn.Module]:
    """A parent comes before its children."""
    return [item for _, item in walk(model) if isinstance(item, nn.Module)]


def _is_block(module: nn.Module) -> bool:
    is_callable = type(module).forward is not nn.Module.forward
    return is_callable and any(True for _ in module.children()) and any(True for _ in module.parameters())


def _outline(module: nn.Module) -> tuple[object, ...]:
    """The same for two blocks that can share one compiled graph."""
    return type(module), *((name, *each.shape) for name, each in _sized_parameters(module))


def _sized_parameters(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    return (pair for pair in module.named_parameters() if not nn.parameter.is_lazy(pair[1]))


def _outermost(modules: list[nn.Module], is_wanted: Callable[[nn.Module], bool]) -> list[nn.Module]:
    found, covered = [], set[nn.Module]()
    for module in filter(is_wanted, modules):
        if module not in covered:
            found.append(module)
            covered.update(module.modules())
    return found

"""Hooks into Dynamo: the phases of a compile, the runs of its graphs, and a model's own torch.compile.

Each name is looked up when it is used, so that a torch which lacks one loses only what needs it.
"""

import contextlib
import inspect
import linecache
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from traceback import FrameSummary
from types import CodeType, FrameType
from typing import Any, Protocol
from unittest import mock

import torch
from torch._dynamo import eval_frame, external_utils, output_graph, utils

from compilebench.records.result import Capture
from compilebench.text import one_line, source_line

MOST_LISTED = 20  # graph breaks, and failed guards
COMPILE_ID = re.compile(r"^\d+/\d+: ")
GUARDS_LINE = re.compile(r"# (\S+\.py):(\d+) in ")
BACKWARD_EVENT = "entire_backward_compile"
PHASE_OF_EVENT = (
    ("entire_frame_compile", "dynamo"),
    ("backend_compile", "backend"),
    (BACKWARD_EVENT, "backend"),
    ("inductor_compile", "codegen"),
    ("PyCodeCache.load_by_key_path", "build"),
)
# torch.cond, flex_attention and their kind call torch.compile even in eager, to trace their arguments.
OPERATORS_THAT_COMPILE = ("torch._higher_order_ops", "torch.nn.attention")
COMPILED_AUTOGRAD = "torch._dynamo.compiled_autograd._enable({}, dynamic=False)"  # as a script writes it


class PhaseListener(Protocol):
    def phase_entered(self, phase: str) -> None: ...
    def phase_left(self) -> None: ...


class CompileListener(PhaseListener, Protocol):
    def graph_compiled(self) -> None: ...
    def graph_captured(self, graph: torch.fx.GraphModule) -> None: ...
    def code_generated(self, code: str) -> None: ...
    def backend_raised(self, error: Exception) -> None: ...
    def graph_ran(self) -> None: ...


def untraced(hook: Callable[..., Any]) -> Any:
    """A model that calls backward() itself starts a compile while Dynamo is still watching its frames.

    Dynamo would then trace whatever hook is called, as if it were the model's own code.
    """
    return torch.compiler.disable(hook)


def never_trace(hook: CodeType) -> None:
    """For a hook that is called too often to be wrapped."""
    eval_frame.skip_code(hook)


def reporting_code(listener: CompileListener) -> AbstractContextManager[Any]:
    """Inductor is imported by now if the backend uses it, since its toolchain has been prepared."""
    if not (module := sys.modules.get("torch._inductor.graph")):
        return contextlib.nullcontext()
    hook = staticmethod(untraced(lambda code: listener.code_generated(code)))
    return mock.patch.object(module.GraphLowering, "save_output_code", hook, create=True)


def reporting_phases(listener: PhaseListener) -> AbstractContextManager[Any]:
    phases = dict(PHASE_OF_EVENT)
    logger = utils.get_chromium_event_logger()
    start, end = logger.log_event_start, logger.log_event_end

    def on_start(event_name: str, *args: Any, **kwargs: Any) -> None:
        if event_name in phases:
            listener.phase_entered(phases[event_name])
        start(event_name, *args, **kwargs)

    def on_end(event_name: str, *args: Any, **kwargs: Any) -> None:
        end(event_name, *args, **kwargs)
        if event_name in phases:
            listener.phase_left()

    return mock.patch.multiple(logger, log_event_start=untraced(on_start), log_event_end=untraced(on_end))


def has_backward_event() -> bool:
    """It is looked for in the source, because no backward pass may run before the fork."""
    from torch._functorch._aot_autograd import runtime_wrappers

    return f'"{BACKWARD_EVENT}"' in inspect.getsource(runtime_wrappers)


def reporting_graphs(listener: CompileListener) -> AbstractContextManager[Any]:
    """Tell `listener` of each graph that is compiled meanwhile, and of each of its runs."""
    call_backend = output_graph.OutputGraph.call_user_compiler

    def call_backend_and_count(output: Any, gm: Any, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        listener.graph_compiled()
        listener.graph_captured(gm)
        try:
            graph: Any = call_backend(output, gm, *args, **kwargs)
        except Exception as error:
            listener.backend_raised(error)
            raise
        # Dynamo resolves a lazy graph module's forward itself, but cannot see one through the counter.
        if getattr(graph, "__name__", None) == "_lazy_forward":
            graph.__self__.real_recompile()
            graph = graph.__self__.forward

        def counted(*inputs: Any) -> Any:
            listener.graph_ran()
            return graph(*inputs)

        return counted

    return mock.patch.object(output_graph.OutputGraph, "call_user_compiler", call_backend_and_count)


def own_compiles_off(names: set[str] | None = None) -> AbstractContextManager[Any]:
    """Anything compiled runs eagerly, whatever stance the model sets. `names` gets its backend."""

    def switch_off(callback: Any) -> None:
        while inner := getattr(callback, "_torchdynamo_orig_backend", None):
            callback = inner
        if names is not None:
            names.add(getattr(callback, "compiler_name", None) or getattr(callback, "__name__", "unnamed"))

    return _intercepting_compiled_calls(switch_off)


def with_first_backend() -> AbstractContextManager[Any]:
    """Whatever compiled function is called first lends its backend to those that it calls."""
    first: dict[None, Any] = {}
    return _intercepting_compiled_calls(lambda callback: first.setdefault(None, callback))


def _intercepting_compiled_calls(replacement: Callable[[Any], Any]) -> AbstractContextManager[Any]:
    """A compiled function hands Dynamo a callback on each call. `replacement` gives another, or None."""
    original = eval_frame._callback_from_stance

    def intercept(callback: Any) -> Any:
        if callback and not sys._getframe(2).f_globals.get("__name__", "").startswith(OPERATORS_THAT_COMPILE):
            callback = replacement(callback)
        return original(callback)

    return mock.patch.object(eval_frame, "_callback_from_stance", intercept)


def is_torchs_own_compile(caller: FrameType) -> bool:
    """Whether a call of torch.compile is part of how an operator or the compiler works."""
    module: str = caller.f_globals.get("__name__", "")
    return module.startswith(("torch.", "compilebench.")) and module != torch.nn.Module.__module__


def uncompiled(model: Any) -> Any:
    """The module inside one that has been through torch.compile."""
    return model._orig_mod if isinstance(model, eval_frame.OptimizedModule) else model


def compilable(model: Any) -> Any:
    """Torch refuses to compile an instance of a compiled class, but takes a function that calls it."""
    is_refused = hasattr(inspect.getattr_static(type(model), "__call__", None), "_torchdynamo_orig_callable")
    return (lambda *args, **kwargs: model(*args, **kwargs)) if is_refused else model


def compile_in_place(module: torch.nn.Module, compiler: Callable[..., Any] | None) -> None:
    """As `module.compile()` does. Without a compiler, it undoes that."""
    module._compiled_call_impl = compiler(module._call_impl) if compiler else None


def refusing_graph_breaks() -> AbstractContextManager[Any]:
    refusing: AbstractContextManager[Any] = torch._dynamo.error_on_graph_break(True)
    return refusing


def compiled_autograd(compiler: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Around a backward pass. Torch's option alone reaches only those inside a compiled function."""
    if not torch._dynamo.config.compiled_autograd:
        return contextlib.nullcontext()
    from torch._dynamo.compiled_autograd import _enable

    return _enable(compiler, dynamic=not torch._dynamo.config.assume_static_by_default)


def reset() -> None:
    torch.compiler.reset()
    getattr(utils, "counters", {}).clear()
    getattr(utils, "clear_compilation_metrics", lambda: None)()


def capture(recompiles: int) -> Capture:
    """Dynamo's counters since the last reset."""
    counters = utils.counters
    reasons: Counter[str] = Counter()
    for message, count in counters["graph_break"].items():
        reasons[_title(message)] += count
    return Capture(
        graphs=counters["stats"]["unique_graphs"],
        calls_captured=counters["stats"]["calls_captured"],
        break_reasons=dict(reasons),
        unique_breaks=len(+counters["graph_break"]),
        fallbacks_to_eager=counters["frames"]["total"] - counters["frames"]["ok"],
        recompiles=recompiles,
        hit_recompile_limit=any(
            "recompile limit" in message.lower() for message in counters["unimplemented"]
        ),
        autograd_captures=counters["compiled_autograd"]["captures"],
        autograd_compiles=counters["compiled_autograd"]["compiles"],
        cudagraph_skips=counters["inductor"]["cudagraph_skips"],
        break_sites=_first_few(_site(stop) for stop in utils.graph_break_reasons if stop.user_stack),
        failed_guards=_first_few(
            f"{_guarded(code, reason)}: {COMPILE_ID.sub('', reason.partition(' # ')[0])}"
            for code, reasons in utils.guard_failures.items()
            for reason in reasons
        ),
        eager_frames=_first_few(_eager_frames()),
    )


def refusals() -> Iterator[str]:
    """What Dynamo has declined to trace since the last reset, each with its explanation."""
    for message in (*utils.counters["graph_break"], *utils.counters["unimplemented"]):
        yield ". ".join(
            line.strip().removeprefix("Explanation: ") for line in message.strip().split("\n")[:2]
        )


def _title(message: str) -> str:
    return message.strip().partition("\n")[0]


def _site(stop: Any) -> str:
    frames = [frame for frame in stop.user_stack if "torch/nn/modules/" not in frame.filename]
    return f"{source_line((frames or stop.user_stack)[-1])}: {_title(stop.reason)}"


def _guarded(code: CodeType, reason: str = "") -> str:
    """The line that a guard came from if Dynamo names one outside torch, or else its function's first."""
    named = GUARDS_LINE.search(reason)
    files = [file for file in linecache.cache if named and file.endswith(named[1])]
    if named and files and not files[0].startswith(f"{torch.__path__[0]}/"):
        return source_line(FrameSummary(files[0], int(named[2]), ""))
    if code.co_filename == external_utils.__file__:  # which wraps a module that torch itself defines
        return "the model's call"
    return source_line(FrameSummary(code.co_filename, code.co_firstlineno, ""))


def _eager_frames() -> Iterator[str]:
    for each in utils.get_compilation_metrics():
        if each.fail_type and each.co_filename and not each.has_guarded_code:
            yield source_line(FrameSummary(each.co_filename, each.co_firstlineno, ""))
    for code, reasons in utils.guard_failures.items():
        if len(set(reasons)) >= torch._dynamo.config.recompile_limit:
            yield f"{_guarded(code)}: it hit the recompile limit"


def _first_few(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(one_line, texts)))[:MOST_LISTED]

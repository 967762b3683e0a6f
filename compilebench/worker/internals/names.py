"""The private names that are looked up only when they are used, listed so that they can be tested first."""

import pkgutil
from collections.abc import Iterator
from types import MappingProxyType

from compilebench.records.hooks import Hook

# Under None stand those without which there is no verdict.
NAMES = MappingProxyType(
    {
        None: (
            "torch._dynamo.output_graph:OutputGraph.call_user_compiler",
            "torch._dynamo.eval_frame:_callback_from_stance",
            "torch._dynamo.eval_frame:OptimizedModule",
            "torch._dynamo.eval_frame:skip_code",
            "torch._dynamo:error_on_graph_break",
            "torch._dynamo:lookup_backend",
            "torch._dynamo:maybe_mark_dynamic",
            "torch._dynamo:config._config",
            "torch._dynamo:config.compiled_autograd",
            "torch._dynamo:config.use_numpy_random_stream",
            "torch._dynamo.compiled_autograd:_enable",
            "torch._inductor:config.compile_threads",
            "torch._inductor:config.fallback_random",
            "torch._inductor:list_mode_options",
            "torch.fx._lazy_graph_module:_LazyGraphModule.real_recompile",
            "torch:_debug_has_internal_overlap",
            "torch:Tensor._base",
            "torch:ops.aten.add.Tensor._schema",
            "torch.distributions:Distribution._validate_args",
        ),
        Hook.PHASES: ("torch._dynamo.utils:get_chromium_event_logger",),
        Hook.COUNTERS: (
            "torch._dynamo.utils:counters",
            "torch._dynamo.utils:graph_break_reasons",
            "torch._dynamo.utils:guard_failures",
            "torch._dynamo.utils:get_compilation_metrics",
            "torch._dynamo:config.recompile_limit",
        ),
        Hook.FLOPS: (
            "torch._C:_current_autograd_node",
            "torch._C._autograd:_get_sequence_nr",
        ),
        Hook.TRACE: (
            "torch._logging._internal:TorchLogsFormatter",
            "torch._logging._internal:trace_log",
            "torch._logging.structured:INTERN_TABLE",
            "torch._logging.structured:DUMPED_FILES",
        ),
        Hook.BISECTOR: (
            "torch._inductor.compiler_bisector:CompilerBisector.disable_subsystem",
            "torch._inductor.compiler_bisector:CompilerBisector.bisection_enabled",
        ),
    }
)
# Slow to import, so tested only for a backend that uses Inductor.
INDUCTOR_NAMES = MappingProxyType(
    {
        Hook.TOOLCHAIN: (
            "torch._inductor.cpp_builder:get_cpp_compiler",
            "torch._inductor.codecache:_HEADER_DIR",
            "torch._inductor.codecache:_HEADER_LOCK_DIR",
            "torch._inductor.codecache:torch_key",
            "torch._inductor.cpu_vec_isa:x86_isa_checker",
            "torch._inductor.cpu_vec_isa:supported_vec_isa_list",
        )
    }
)


def moved(with_inductor: bool) -> Iterator[tuple[Hook | None, str]]:
    """Each name that this torch lacks, with the hook that needs it."""
    for hook, names in (*NAMES.items(), *(INDUCTOR_NAMES.items() if with_inductor else ())):
        for name in names:
            try:
                pkgutil.resolve_name(name)
            except (ImportError, AttributeError):
                yield hook, name.replace(":", ".")

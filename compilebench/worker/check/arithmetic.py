"""Other ways to run a model's arithmetic: in more precision, and with slightly wrong operands."""

import contextlib
import math
import re
import weakref
from collections.abc import Iterator
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from compilebench.worker.check import wide_kernels
from compilebench.worker.check.policy import HALF, Policy
from compilebench.worker.internals import (
    GROUPED_PRODUCT,
    TorchDispatchMode,
    tree_leaves,
    tree_map_only,
    written_arguments,
)
from compilebench.worker.state.tensors import is_plain
from compilebench.worker.tf32 import CONVOLUTION, MATMUL

FLOATS = (*HALF, torch.float32, torch.float64)
JITTER_PERIOD = 65521  # elements. A prime, so that it lines up with no dimension

# Operators whose last bits depend on the implementation: sums in any guise, and transcendental functions.
INEXACT = re.compile(
    r"""_?( (add|badd|addb|grouped_)?b?mm | (add)?mv | v?dot | trilinear | convolution | .*attention.*
        | .*norm(?!al).* | .*softmax | (nan|cum)?sum | mean | (var|std)(_mean)? | (cum)?prod | log.*exp
        | .*rnn.* | .*avg_pool.d | upsample_(bi|tri)?(linear|cubic).* | grid_sampler.* | .*dist.*
        | index_add | scatter_(add|reduce) | embedding_bag.* | lerp | addc(mul|div)
        | exp | expm1 | exp2 | log | log1p | log2 | log10 | pow | rsqrt | a?(sin|cos|tan)h? | atan2 | erf.*
        | sigmoid | log_sigmoid.* | gelu | silu | mish | elu | softplus | hardswish | hardsigmoid
        | linalg_.* | fft_.* | special_.* | .*_loss.* | binary_cross_entropy.*
        )_?""",
    re.VERBOSE,
)
# Exact on whole numbers, which a model may go on to use as counts and offsets.
COUNTING = re.compile(r"((nan|cum)?sum|(cum)?prod|index_add|scatter_(add|reduce))_?")
# Correctly rounded, so only inexact in 16 bits, where a fused kernel skips the rounding between them.
BASIC = re.compile(r"(add|r?sub|mul|div|reciprocal|sqrt)_?")


def widened(dtype: torch.dtype, wide: torch.dtype) -> torch.dtype:
    if dtype == torch.complex64:
        return wide.to_complex()
    return torch.promote_types(dtype, wide) if dtype in FLOATS else dtype


class Arithmetic(TorchDispatchMode):
    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not hasattr(func, "overloadpacket") or func.is_view:  # torch.cond and its kind have no packet
            return func(*args, **(kwargs or {}))
        return self.run(func, func.overloadpacket.__name__, args, kwargs or {})

    def run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Wider(Arithmetic):
    """Computes in `wide` even where the model asks for less, as `x.float()` does.

    Random numbers depend on the dtype that they are drawn in, so those are drawn in `narrow`.
    """

    def __init__(self, wide: torch.dtype, narrow: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._wide = wide
        self._narrow = narrow
        self._default = torch.get_default_dtype()

    @contextlib.contextmanager
    def as_default(self) -> Iterator[None]:
        torch.set_default_dtype(self._wide)
        try:
            with self:
                yield
        finally:
            torch.set_default_dtype(self._default)

    def run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags and not INEXACT.fullmatch(name):
            return self._draw(func, args, kwargs)
        written = written_arguments(func)
        args = [value if key in written else self._widen(value) for key, value in enumerate(args)]
        kwargs = {key: value if key in written else self._widen(value) for key, value in kwargs.items()}
        if name == GROUPED_PRODUCT and args[0].dtype == torch.float64:
            return wide_kernels.multiply_groups(*args, **kwargs)
        if name == "convolution" and args[0].is_cpu:
            return wide_kernels.convolve(*args)
        if name == "convolution_backward" and args[0].is_cpu:
            return wide_kernels.convolve_backward(*args)
        return func(*args, **kwargs)

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return widened(value, self._wide)
        if isinstance(value, list | tuple):
            return [self._widen(item) for item in value]
        return value.to(widened(value.dtype, self._wide)) if isinstance(value, torch.Tensor) else value

    def _draw(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def narrow(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(self._narrow) if tensor.dtype == self._wide else tensor

        narrow_args, kwargs = tree_map_only(torch.Tensor, narrow, (args, kwargs))
        if kwargs.get("dtype") == self._wide:
            kwargs["dtype"] = self._narrow
        torch.set_default_dtype(self._default)
        try:
            drawn = func(*narrow_args, **kwargs)
        finally:
            torch.set_default_dtype(self._wide)
        if 0 in written_arguments(func):
            return args[0].copy_(drawn)
        return tree_map_only(torch.Tensor, self._widen, drawn)


class JitterOptions(NamedTuple):
    seed: int
    sign: int
    basic_too: bool  # also move the operands of correctly rounded operators
    size: float = 0.0  # of each move, relative to the operand. By default it is a few ulps
    of_results: bool = False  # move what each inexact operator returns, and not its operands


def _is_whole(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return True
    is_dense = value.layout == torch.strided and not value.is_nested
    return is_dense and not value.frac().any() and float(value.abs().sum()) * torch.finfo(value.dtype).eps < 2


def _float_storages(values: Any) -> list[Any]:
    """None stands for that of a tensor which has no plain one."""
    tensors = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor))
    inexact = (each for each in tensors if each.is_floating_point() or each.is_complex())
    return [each.untyped_storage() if is_plain(each) else None for each in inexact]


class Jitter(Arithmetic):
    """Moves each operand of each inexact operator by a few ulps.

    Two runs with one seed and opposite signs bracket the plain run. Any ReLU, tie or threshold
    that rounding could flip is then flipped in one of them. Exact operations are left exact, so
    that a wrong tie-break or a wrong rounding of 0.5 is not excused. So are values that come from no
    floating-point input or weight, such as the buckets of relative positions: a change in those is no
    accident of one call's data, but a different model.
    """

    def __init__(self, options: JitterOptions, policy: Policy) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        seed, sign, basic_too, self._size, self._of_results = options
        self.has_moved = False
        self._policy = policy
        self._generator = torch.Generator().manual_seed(seed)
        # Drawing a number for each element of each weight would take longer than the model does.
        moves = torch.empty(JITTER_PERIOD, dtype=torch.float32, device="cpu")
        self._moves = (sign * moves.uniform_(-1.5, 1.5, generator=self._generator)).repeat(2)
        if self._of_results:  # a result may be a single number, which a small draw would leave where it is
            self._moves = 1.5 * self._moves.sign()
        self._basic = FLOATS if basic_too else HALF
        self._moves_constants = basic_too
        self._constants: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        is_constant = not self._moves_constants and torch.Tag.nondeterministic_seeded not in func.tags
        is_constant = is_constant and all(each in self._constants for each in _float_storages((args, kwargs)))
        result = func(*args, **kwargs) if is_constant else self._run_moved(func, name, args, kwargs)
        for storage in filter(lambda each: each is not None, _float_storages(result)):
            (self._constants.add if is_constant else self._constants.discard)(storage)
        return result

    def _run_moved(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        dtypes = FLOATS if INEXACT.fullmatch(name) else self._basic if BASIC.fullmatch(name) else ()
        if dtypes and not (COUNTING.fullmatch(name) and all(map(_is_whole, args))):
            if self._of_results:
                result = func(*args, **kwargs)
                return result if written_arguments(func) else self._move_each(result, dtypes)
            # Batch norm updates its statistics without saying so in its schema.
            operands = 1 if "norm" in name else 3
            written = written_arguments(func)
            args = [
                self._move(value)
                if position < operands and position not in written and getattr(value, "dtype", None) in dtypes
                else value
                for position, value in enumerate(args)
            ]
        return func(*args, **kwargs)

    def _move_each(self, result: Any, dtypes: tuple[torch.dtype, ...]) -> Any:
        def moved(tensor: torch.Tensor) -> torch.Tensor:
            """In its own layout, on which a later view may rely."""
            return tensor.copy_(self._move(tensor)) if tensor.dtype in dtypes and is_plain(tensor) else tensor

        return tree_map_only(torch.Tensor, moved, result)

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided or tensor.is_nested:
            return tensor
        self.has_moved = True
        reach = self._size or self._policy.jitter_for(tensor.dtype) * torch.finfo(tensor.dtype).eps
        start = int(torch.randint(JITTER_PERIOD, (), generator=self._generator, device="cpu"))
        count = tensor.numel()
        moves = self._moves[start : start + min(count, JITTER_PERIOD)].to(tensor.device, tensor.dtype)
        factors = moves * reach + 1
        if count <= JITTER_PERIOD or not (is_plain(tensor) and tensor.is_contiguous()):
            return tensor * factors.repeat(math.ceil(count / JITTER_PERIOD))[:count].view(tensor.shape)
        # The same products, without first writing out a factor for every element.
        moved, whole = torch.empty_like(tensor), count - count % JITTER_PERIOD
        source, target = tensor.detach().view(-1), moved.view(-1)
        torch.mul(source[:whole].view(-1, JITTER_PERIOD), factors, out=target[:whole].view(-1, JITTER_PERIOD))
        torch.mul(source[whole:], factors[: count - whole], out=target[whole:])
        return moved


class Rounding(NamedTuple):
    precision: str  # tf32, float16 or bfloat16
    operators: tuple[str, ...] = (CONVOLUTION, MATMUL)


class RoundedOperands(Arithmetic):
    """Rounds the factors of convolutions or matrix products, as tensor cores do, and sums them as before."""

    NAMES = MappingProxyType(
        {
            CONVOLUTION: r"convolution(_backward)?|_cudnn_rnn",
            MATMUL: r"_?(add|badd|addb|grouped_)?b?mm|(add)?mv|.*attention.*"
            r"|_transformer_encoder.*|mkldnn_rnn.*",
        }
    )

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.has_rounded = False
        self._precision = rounding.precision
        self._names = re.compile("|".join(self.NAMES[operator] for operator in rounding.operators))

    def run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._names.fullmatch(name):
            # After an attention's query, key and value comes its mask. A fused layer has its weights last.
            is_fused = name.startswith(("_transformer", "_native_multi"))
            count = len(args) if is_fused else 3 + name.endswith("backward")
            args = (*tree_map_only(torch.Tensor, self._round, args[:count]), *args[count:])
        return func(*args, **kwargs)

    def _round(self, tensor: torch.Tensor) -> torch.Tensor:
        is_factor = tensor.dim() > 1 and tensor.layout == torch.strided and not tensor.is_nested
        if not is_factor or tensor.dtype != torch.float32:
            return tensor
        self.has_rounded = True
        if self._precision == "tf32":
            rounded = (tensor.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)
        else:
            rounded = tensor.to(getattr(torch, self._precision)).float()
        # An overflow is no rounding, and is not excused.
        return torch.empty_like(tensor).copy_(rounded.where(rounded.isfinite() & tensor.isfinite(), tensor))


class Float32Scalars(TorchFunctionMode):
    """Python's arithmetic on a number that was read from a float32 tensor is done in float32.

    A compiler keeps such a number in its tensor, as it does the step count in an optimizer's bias correction.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return np.float32(result) if func is torch.Tensor.item and args[0].dtype == torch.float32 else result

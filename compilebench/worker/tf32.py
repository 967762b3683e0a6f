"""Which operators may cut float32 operands to ten bits, as NVIDIA's tensor cores do."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch

CONVOLUTION, MATMUL = "convolution", "matmul"  # the first stands for cuDNN, and so for its RNNs too


def has_switches(device: str) -> bool:
    return device.startswith("cuda")


def operators(device: str, matmul_too: bool = False) -> tuple[str, ...]:
    """Those that would use TF32 now. `matmul_too` asks for it in matrix products."""
    if not has_switches(device) or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return ()
    wanted = (*_switched_on(), *[MATMUL] * matmul_too)
    return tuple(dict.fromkeys(wanted)) if torch.cuda.is_tf32_supported() else ()


@contextlib.contextmanager
def only(device: str, wanted: tuple[str, ...]) -> Iterator[None]:
    """TF32 is on for these operators alone."""
    with contextlib.ExitStack() as stack:
        if has_switches(device):
            # Inductor's templates have the setting built in, and its cache key leaves out cuDNN's.
            config: Any = torch.compiler.config
            stack.enter_context(config.patch(cache_key_tag=f"{config.cache_key_tag} tf32 {wanted}"))
            if _switched_on() != wanted:
                stack.enter_context(_settings_kept())
                torch.set_float32_matmul_precision("high" if MATMUL in wanted else "highest")
                torch.backends.cudnn.allow_tf32 = CONVOLUTION in wanted
                for name, setting in _settings():
                    setting.fp32_precision = "tf32" if name in wanted else "ieee"
        yield


def _settings() -> list[tuple[str, Any]]:
    cudnn: Any = torch.backends.cudnn
    return [(CONVOLUTION, cudnn.conv), (CONVOLUTION, cudnn.rnn), (MATMUL, torch.backends.cuda.matmul)]


def _switched_on() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name, setting in _settings() if setting.fp32_precision == "tf32"))


@contextlib.contextmanager
def _settings_kept() -> Iterator[None]:
    """Torch has an older and a newer set of switches, and refuses to read the older where they disagree."""
    mkldnn: Any = torch.backends.mkldnn
    newer = [(each, each.fp32_precision) for each in (*(each for _, each in _settings()), mkldnn.matmul)]
    matmul, cudnn = "highest", True
    with contextlib.suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        cudnn = torch.backends.cudnn.allow_tf32
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = cudnn
        for setting, value in newer:
            setting.fp32_precision = value

"""Sound models must pass: a few of each suite, and small ones in each way of compiling."""

import os
import shutil
from importlib import util
from pathlib import Path

from compilebench.records.result import Result
from gpu_check.driver import Report, Task, function_of, passes, passes_with_a_speedup, sweep
from gpu_check.faults import PLAIN

CONVNET, ENCODER, WIDE = (f"{PLAIN}:{name}" for name in ("convnet", "encoder", "wide"))
WIDE_ACTIVATION_BYTES = 4096 * 8192 * 4  # which a matrix product reads, so no compiler can fuse it away

# Each model, with the library that it needs.
BERT = ("BertForMaskedLM", "transformers")
INFERENCE = (
    BERT,
    ("meta-llama/Llama-3.2-1B:decode", "transformers"),
    ("ibm-granite/granite-3.1-1b-a400m-base:decode", "transformers"),
    ("deit_tiny_patch16_224.fb_in1k", "timm"),
    ("repvgg_a2", "timm"),
    ("squeezenet1_0", "torchvision"),
    ("deepspeech", "torchaudio"),
    ("dcgan", "torch"),
    ("soft_actor_critic", "torch"),
    ("lstm_cell_loop", "torch"),
    ("grad:mlp", "torch"),
    ("jvp:cnn", "torch"),
    ("causal_attention:3x5x67x40", "torch"),
    ("sum_rows:67x1003", "torch"),
)
TRAINING = (BERT, ("dcgan", "torch"), ("conv_batch_norm_relu:3x19x29x35", "torch"))
DYNAMIC = (BERT, (CONVNET, "torch"))


def under_cuda_graphs(result: Result) -> str:
    if complaint := passes_with_a_speedup(result):
        return complaint
    if result.case.device != "cpu" and result.capture and result.capture.cudagraph_skips:
        return "torch skipped CUDA graphs"
    peak = result.memory.compiled_bytes if result.memory else 0
    if function_of(result.case.name) == "wide" and peak < WIDE_ACTIVATION_BYTES:
        return f"its peak of {peak:,} bytes is less than one activation of {WIDE_ACTIVATION_BYTES:,}"
    return ""


def tasks(device: str, report: Report) -> list[Task]:
    def checked(models: tuple[tuple[str, str], ...]) -> list[str]:
        return [
            "--accuracy",
            "--fast",
            *(f"--model={name}" for name, needs in models if util.find_spec(needs)),
        ]

    for name, needs in INFERENCE:
        if not util.find_spec(needs):
            report.left_out(name, f"{needs} is not installed")
    graphs = [f"--model={WIDE}", f"--model={CONVNET}", "--inference", "--training"]
    found = [
        sweep("inference", 6, checked(INFERENCE), passes),
        sweep("training", 2, [*checked(TRAINING), "--training"], passes),
        sweep("dynamic", 2, [*checked(DYNAMIC), "--dynamic"], passes),
        sweep("cuda-graphs", 4, [*graphs, "--compile-mode=reduce-overhead"], under_cuda_graphs),
        sweep(
            "max-autotune", 1, ["--accuracy", f"--model={PLAIN}:tiny", "--compile-mode=max-autotune"], passes
        ),
    ]
    if device.startswith("cuda") and not _has_cuda_toolkit():
        report.left_out("AOTInductor", "it needs the CUDA toolkit. Set CUDA_HOME")
        return found
    return [
        *found,
        sweep("aot-inductor", 1, ["--accuracy", f"--model={ENCODER}", "--backend=aot_inductor"], passes),
    ]


def _has_cuda_toolkit() -> bool:
    """It is sought where torch.utils.cpp_extension seeks it."""
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    return bool(named or shutil.which("nvcc")) or Path("/usr/local/cuda").exists()

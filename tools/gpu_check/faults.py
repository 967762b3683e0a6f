"""Planted faults must be caught, and controls must pass."""

from importlib import util

from compilebench.records.result import Result, Status
from gpu_check.driver import Report, Task, function_of, passes, passes_with_a_speedup, repeated, sweep, unless

PLANTED = "tests/faults/planted.py"
VENDOR = "tests/faults/vendor.py"
PLAIN = "tests/models/plain.py"

# Importing planted.py for its lists would import torch. A test holds these equal to them.
CONTROLS = ("faithful", "rounding_noise", "more_precise")
HIDDEN_BY_TF32 = ("off_by_a_thousandth", "one_element", "half_precision_matmul")
WRONG_IN_16_BITS = (
    "dead_layer",
    "stale_result",
    "first_call_wrong",
    "reused_output_buffer",
    "clobbers_input",
)
WRONG = (*HIDDEN_BY_TF32, *WRONG_IN_16_BITS, "vector_tail", "drop_bias", "ignore_running_mean", "tanh_gelu")
WRONG_IN_TRAINING = ("lost_gradient", "halved_gradient", "reversed_upstream_gradient")


def verdict(result: Result) -> str:
    backend = function_of(result.case.backend)
    if (function_of(result.case.name), backend) == ("encoder", "ignore_running_mean"):
        return "" if "NothingToPlant" in result.reason else "expected no batch norm to be found"
    return passes(result) if backend in (*CONTROLS, "inductor") else unless(result, Status.FAIL_ACCURACY)


def timed_verdict(result: Result) -> str:
    return passes_with_a_speedup(result) if result.case.backend == "inductor" else verdict(result)


def declared_verdict(result: Result) -> str:
    return passes(result) if function_of(result.case.backend) == "half_operands" else verdict(result)


def tasks(report: Report) -> list[Task]:
    models = repeated("--model", PLAIN, "convnet", "encoder")
    checked = ("--accuracy", *models, "--backend=inductor")
    full, half = ("--dtype=float32",), ("--dtype=amp", "--dtype=bfloat16")
    undeclared = repeated("--backend", VENDOR, "half_operands")
    vendors = repeated("--backend", VENDOR, "half_operands", "half_operands_bad_gelu")
    timed = [f"--model={PLAIN}:convnet", "--backend=inductor", *_planted(*HIDDEN_BY_TF32), *full]
    if util.find_spec("torchvision"):
        timed += ["--suite=torchvision", "--model=resnet18", "--fast"]
    else:
        report.left_out("resnet18", "torchvision is not installed")
    training = ("--training", *_planted(*CONTROLS, *WRONG_IN_TRAINING))
    return [
        sweep("float32-inference", 3, [*checked, *full, *_planted(*CONTROLS, *WRONG), *undeclared], verdict),
        sweep("float32-training", 2, [*checked, *full, *training], verdict),
        sweep("float32-timed", 3, timed, timed_verdict),
        sweep("16-bit-inference", 4, [*checked, *half, *_planted(*CONTROLS, *WRONG_IN_16_BITS)], verdict),
        sweep("16-bit-training", 4, [*checked, *half, *training], verdict),
        sweep(
            "operands", 1, ["--accuracy", *models, *vendors, "--operand-precision=float16"], declared_verdict
        ),
    ]


def _planted(*names: str) -> tuple[str, ...]:
    return repeated("--backend", PLANTED, *names)

"""Compares eager and torch.compile with float64, without compilebench and with TF32 off.

    python direct.py FILE DEVICE inference|training

It prints, as JSON, the two relative errors of the tensor in which the compiled model does worst beside eager.
The model must take tensors and return one.
"""

import copy
import json
import math
import os
import runpy
import sys
import tempfile

import torch
from torch import nn

CALLS = 5  # a race need not show on every one


def observe(
    model: nn.Module, inputs: list[torch.Tensor], training: bool, seed: int
) -> dict[str, torch.Tensor]:
    inputs = [tensor.clone().requires_grad_(training and tensor.is_floating_point()) for tensor in inputs]
    model.train(training).zero_grad()
    with torch.set_grad_enabled(training):
        output = model(*inputs)
    found = {"the output": output.detach()}
    if training:
        upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(seed))
        output.backward(upstream.to(output))
        found |= {f"the gradient of {name}": weight.grad for name, weight in model.named_parameters()}
        found |= {f"the gradient of input {n}": x.grad for n, x in enumerate(inputs) if x.requires_grad}
    return found


def relative_error(tensor: torch.Tensor, reference: torch.Tensor) -> float:
    error = float((tensor.double() - reference).norm() / reference.norm())
    return math.inf if math.isnan(error) else error


def main(file: str, device: str, mode: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    eager, inputs = runpy.run_path(file)["build"]()
    eager, inputs = eager.to(device), [tensor.to(device) for tensor in inputs]
    compiled, exact = copy.deepcopy(eager), copy.deepcopy(eager).double()
    compiled.forward = torch.compile(compiled.forward)
    wide_inputs = [tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs]
    rows = []
    for seed in range(CALLS):
        # The compiled model goes first, so that memory which it fails to write cannot hold eager's answer.
        sides = (compiled, inputs), (eager, inputs), (exact, wide_inputs)
        ours, theirs, reference = (observe(*side, mode == "training", seed) for side in sides)
        rows += [
            {
                "tensor": name,
                "eager": relative_error(theirs[name], truth),
                "compiled": relative_error(ours[name], truth),
            }
            for name, truth in reference.items()
        ]
    ulp = torch.finfo(torch.float32).eps
    print(json.dumps(max(rows, key=lambda row: row["compiled"] / max(row["eager"], ulp))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
        main(*sys.argv[1:])

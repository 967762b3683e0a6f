"""A model, and backends, that say what reached them."""

import os
import time
from pathlib import Path

import torch
from torch import nn


def cnn():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Conv2d(8, 4, 3), nn.Softmax(1)
    return nn.Sequential(*layers), (torch.randn(2, 3, 12, 12),)


def broken_in_two():
    def model(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    return model, (torch.randn(4, 4),)


def counting_references():
    def model(x):
        if x.dtype == torch.float64:
            with Path("references").open("a") as file:
                file.write("x")
        return x.sin()

    return model, (torch.randn(4, 4),)


def report(graph, inputs):
    """Fails with all that it sees, so that the row's reason holds it."""
    options = torch._inductor.config
    image = next(
        value for value in inputs if torch.is_tensor(value) and value.dim() == 4 and value.shape[-1] == 12
    )
    seen = {
        "autotune": options.max_autotune,
        "cudagraphs": options.triton.cudagraphs,
        "freezing": options.freezing,
        "cpp_wrapper": options.cpp_wrapper,
        "chunk": options.cpp.min_chunk_size,
        "limit": torch._dynamo.config.recompile_limit,
        "channels_last": not image.is_contiguous(),
        "batch": image.shape[0],
        "dtype": image.dtype,
        "threads": torch.get_num_threads(),
        "grad": torch.is_grad_enabled(),
    }
    raise RuntimeError(" ".join(f"{name}={value};" for name, value in seen.items()))


def wrong_on_a_warm_cache(graph, inputs):
    mark = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "mark")
    mark.parent.mkdir(exist_ok=True)
    factor = 2 if mark.exists() else 1
    mark.touch()
    return lambda *args: [output * factor for output in graph(*args)]


def slow(graph, inputs):
    return lambda *args: time.sleep(0.01) or graph(*args)

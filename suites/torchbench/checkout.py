"""Takes a model from a clone of TorchBench."""

import importlib
from pathlib import Path
from typing import Any

from torch import nn

from compilebench.catalog.api import Case, Entry, SkipError, UserError, Workload, copied, describe
from compilebench_suites.network import expose_faults
from compilebench_suites.torchbench import confinement, settings

PACKAGE = "torchbenchmark"
UNTRAINED_SHARE = 0.25  # of a model's biases and scales being constant; training leaves none so


def load(case: Case, entry: Entry) -> Workload:
    root = Path(case.source_dir).resolve()
    try:
        with (
            settings.kept(),
            settings.importing_from(root, PACKAGE),
            confinement.confined(root, online=case.pretrained),
        ):
            benchmark = _construct(case)
            model, inputs = benchmark.get_module()
    except NotImplementedError as error:
        raise SkipError(f"the checkout refuses {case.mode} on {case.device}: {describe(error)}") from error
    except Exception as error:
        if not case.pretrained and _wanted_network(error):
            raise UserError(f"it needs a download, which --pretrained allows: {describe(error)}") from error
        raise
    workload = Workload.of(model, [inputs], benchmark.batch_size)
    if isinstance(model, nn.Module):
        sample = copied(inputs, workload)  # the model may write to its inputs
        expose_faults(model, sample, case.pretrained and _is_trained(model))
    return workload


def _construct(case: Case) -> Any:
    # Every model seeds every generator with this.
    vars(importlib.import_module(f"{PACKAGE}.util.env_check"))["MAIN_RANDOM_SEED"] = case.seed
    kind = importlib.import_module(f"{PACKAGE}.models.{case.name}").Model
    return kind(
        test="train" if case.training else "eval",
        device=case.device,
        batch_size=case.batch_size if getattr(kind, "ALLOW_CUSTOMIZE_BSIZE", True) else None,
        extra_args=["--precision", "fp32"],  # or many arrive in float16 on a GPU
    )


def _is_trained(model: nn.Module) -> bool:
    vectors = [parameter for parameter in model.parameters() if parameter.dim() == 1 and len(parameter) > 1]
    return sum(bool(vector.min() == vector.max()) for vector in vectors) < UNTRAINED_SHARE * len(vectors)


def _wanted_network(error: BaseException | None) -> bool:
    if error is None:
        return False
    # The second is huggingface_hub's, for a file that is not in its cache.
    refused = isinstance(error, ConnectionError) or type(error).__name__ == "LocalEntryNotFoundError"
    return refused or _wanted_network(error.__context__)

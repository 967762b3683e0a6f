"""A network in int8, as it is deployed after quantization-aware training."""

from dataclasses import replace

import torch
from torch import nn
from torch.ao.quantization import QConfigMapping, get_default_qat_qconfig, quantize_fx

from compilebench.catalog.api import Case, Entry, SkipError, Workload
from compilebench_suites.torchbench import loader


def load(case: Case, entry: Entry) -> Workload:
    if case.device != "cpu":
        raise SkipError("its int8 kernels run on the CPU only")
    workload = loader.load(case, entry)
    assert isinstance(workload.model, nn.Module)
    scheme = QConfigMapping().set_global(get_default_qat_qconfig("fbgemm"))
    model = quantize_fx.prepare_qat_fx(workload.model.train(), scheme, workload.calls[0].args).eval()
    with torch.no_grad():  # an observer that has seen no data has a scale of 1, which rounds most to zero
        model(*workload.calls[0].args)
    return replace(workload, model=quantize_fx.convert_fx(model))

import json

import pytest
import torch
import transformers
from faults import planted

from compilebench.catalog.suites import installed
from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.records.suite import Entry
from compilebench.sweep import plan
from compilebench.worker.context import WorkerContext
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.pipeline import run_case
from compilebench.worker.state.walk import tensors_in
from compilebench_suites.huggingface import loader, shrinking

SUITE = installed("huggingface")
TINY = "layers2-width128-vocab256-seq16"


def case(name, **axes):
    return Case(**{"suite": "huggingface", "name": name, "variant": TINY, "batch_size": 2, **axes})


def load(name, **axes):
    torch.manual_seed(0)
    return loader.load(case(name, **axes), SUITE.entry(name))


def verdict(name, backend, **axes):
    return run_case(
        case(name, **axes), lambda: load(name, **axes), backend, MeasureOptions(), WorkerContext()
    )


def test_the_catalog_has_each_models_true_size():
    for name, entry in SUITE.catalog.models.items():
        if not entry.like:
            assert loader.count_parameters(case(name, variant=""), entry) == entry.params, name
    # As published.
    assert SUITE.entry("meta-llama/Llama-3.2-1B:decode").params == 1_235_814_400
    assert SUITE.entry("DistillGPT2").params == 81_912_576


def test_the_fast_set_is_broad():
    fast = {name: e for name, e in SUITE.catalog.models.items() if not plan.why_not_fast(SUITE, name)}
    assert len([entry for entry in fast.values() if "training" in entry.modes]) >= 15
    assert {entry.kind for entry in fast.values()} == {entry.kind for entry in SUITE.catalog.models.values()}


def test_text_is_varied_padded_and_labelled():
    first, second, _ = (call.kwargs for call in load("BertForMaskedLM", batch_size=4).calls)
    assert not torch.equal(first["input_ids"], second["input_ids"])
    assert first["attention_mask"][0].all()
    assert not first["attention_mask"].all()
    assert (first["labels"][first["attention_mask"] == 0] == -100).all()
    assert (first["labels"] != -100).any()


@pytest.mark.parametrize(
    "name",
    [
        "MixtralForCausalLM",
        "XLMRobertaForMultipleChoice",
        "GPTJForQuestionAnswering",
        "BartForSequenceClassification",
        "MarianMTModel",
        "LayoutLMForTokenClassification",
        "BeitForImageClassification",
        "CLIPModel",
        "openai/whisper-tiny",
    ],
)
def test_any_class_is_shrunk_and_computes_a_loss(name):
    workload = load(name)
    assert sum(parameter.numel() for parameter in workload.model.parameters()) < 2e7
    assert workload.model(**workload.calls[0].kwargs).loss.isfinite()


def test_shrinking_keeps_each_kind_of_layer_and_each_heads_size():
    config = transformers.Gemma3TextConfig()
    shrinking.shrink(config, shrinking.Limits.parse("layers2-width1200"))
    assert config.layer_types == ["sliding_attention", "full_attention"]
    assert (config.hidden_size, config.num_attention_heads, config.num_key_value_heads) == (1152, 4, 2)
    assert config.head_dim == 256


@pytest.mark.parametrize("variant", ["layers", "layers0", "depth2", "layers2-layers3", "layers2-"])
def test_a_bad_variant_is_refused(variant):
    with pytest.raises(UserError, match="is not like layersN"):
        shrinking.Limits.parse(variant)


def test_a_decode_step_continues_its_prompt_and_can_repeat():
    workload = load("DistillGPT2:decode")
    step = workload.calls[0].kwargs
    with torch.no_grad():
        first = workload.model(**step)
        assert all(torch.equal(workload.model(**step), first) for _ in range(40))
        workload.model.cache.layers[0].values[:, :, 15] = 0
        assert not torch.equal(workload.model(**step), first)
    assert (workload.tokens, load("DistillGPT2:prefill").tokens) == (2, 32)


@pytest.mark.parametrize("name", [name for name in SUITE.catalog.models if name.endswith(":decode")])
def test_a_decode_step_runs_on_the_device_that_it_is_moved_to(name):
    workload = load(name)
    for tensor in tensors_in((workload.model, workload.calls)):
        moved = tensor.detach().to("meta")
        torch.utils.swap_tensors(tensor, type(tensor)(moved) if tensor.requires_grad else moved)
    # Meta tensors have no values, so the model must take the paths that it takes when it is compiled.
    torch.compiler.reset()
    step = torch.compile(workload.model, backend="eager", fullgraph=True)
    with torch.no_grad():
        assert step(**workload.calls[0].kwargs).is_meta
        with torch.compiler.set_stance("fail_on_recompile"):
            step(**workload.calls[0].kwargs)


@pytest.mark.parametrize("name", ["T5Small", "google/gemma-3-270m:decode"])
def test_a_dead_layer_is_caught(name):
    assert verdict(name, planted.dead_layer).status == "fail_accuracy"


def test_a_mixture_of_experts_has_a_float64_reference_and_a_sharp_check_in_training():
    result = verdict("ibm-granite/granite-3.1-1b-a400m-base", "eager", mode="training")
    assert (result.status, result.reference) == ("pass", "float64")
    assert result.sensitivity < 1e-3


def test_a_local_folder_keeps_its_weights(tmp_path):
    saved = load("DistilBertForMaskedLM").model
    saved.save_pretrained(tmp_path)
    assert loader.knows(str(tmp_path))
    loaded = load(str(tmp_path), variant="", seed=1).model
    assert all(
        torch.equal(ours, theirs)
        for ours, theirs in zip(loaded.parameters(), saved.parameters(), strict=True)
    )


def test_code_that_comes_with_a_model_never_runs(tmp_path):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "novel", "auto_map": {"AutoConfig": "code.Config", "AutoModel": "code.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="is never run"):
        loader.load(case(str(tmp_path)), Entry())
    assert not (tmp_path / "ran").exists()


def test_a_mistyped_path_or_class_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert not any(map(loader.knows, ["models/missing", "BertForMaskdLM", "BertConfig"]))
    assert loader.knows("some-org/some-model:decode")

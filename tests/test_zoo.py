import pytest
import timm
import torch
import transformers

from compilebench.catalog.suites import installed
from compilebench.records.case import Case
from compilebench.worker.state.walk import tensors_in
from compilebench_suites.huggingface import architectures, defaults, loader, shrinking, sources
from compilebench_suites.timm import families
from compilebench_suites.timm import loader as timm_loader

DEFAULT = installed("huggingface").catalog.default


def shrunk(config):
    shrinking.shrink(config, shrinking.Limits.parse(DEFAULT.fast_variant))
    return config


def test_the_timm_zoo_has_one_member_of_each_family():
    zoo = timm_loader.zoo()
    assert sorted(entry.kind for entry in zoo.values()) == timm.list_modules()
    assert all(name in timm.list_models(module=entry.kind) for name, entry in zoo.items())


def test_only_a_new_family_or_one_that_lost_its_member_is_measured(monkeypatch):
    monkeypatch.setattr(timm, "list_modules", lambda: ["convit", "convmixer", "vgg"])
    trusted = families.Member(1, "vgg19")
    found = families.smallest({"convit": families.Member(1, "convit_gone"), "vgg": trusted})
    assert found["vgg"] == trusted
    assert found["convmixer"].name == "convmixer_768_32"  # which is not the first by name
    real = timm.create_model("convit_tiny")
    assert found["convit"] == (sum(parameter.numel() for parameter in real.parameters()), "convit_tiny")


def test_the_transformers_zoo_has_four_whole_tasks_and_one_class_of_other_types():
    kinds = {name: entry.kind for name, entry in loader.zoo().items()}
    tasks = dict(sources.tasks())
    assert all(tasks[task] <= kinds.keys() for task in architectures.TASK_KINDS)
    assert kinds["BartForConditionalGeneration"] == "seq2seq"  # it is a masked language model too
    assert (kinds["Wav2Vec2Model"], kinds["LlavaModel"]) == ("audio", "multimodal")
    # Their model types are covered already, and the last takes a time series.
    assert not kinds.keys() & {"BertModel", "Wav2Vec2ForCTC", "InformerModel"}


def test_only_unset_settings_are_filled_in():
    config = transformers.MinistralConfig(hidden_size=96, num_attention_heads=4, num_key_value_heads=2)
    defaults.complete(config)
    assert (config.head_dim, config.num_key_value_heads) == (24, 2)


def test_a_kept_layer_keeps_its_own_settings():
    config = transformers.LlamaConfig(
        num_hidden_layers=4,
        layer_types=["sliding_attention"] * 3 + ["full_attention"],
        per_layer_config={3: {"head_dim": 32, "intermediate_size": 20_000}},
    )
    first, second = shrunk(config).per_layer_config
    assert (first.head_dim, second.head_dim) == (128, 32)
    assert first.intermediate_size == second.intermediate_size < 4096


def test_a_narrowed_mamba_layer_has_heads_that_fill_its_width():
    config = shrunk(transformers.BambaConfig())
    assert config.mamba_n_heads * config.mamba_d_head == config.mamba_expand * config.hidden_size == 1536


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "EsmForMaskedLM",  # no vocabulary
        "Dots1ForCausalLM",  # no counts of experts
        "Lfm2MoeForCausalLM",  # no kinds of layer
        "XmodForMaskedLM",  # no language
        "Glm4MoeLiteForCausalLM",  # a width that its heads do not divide
        "BailingHybridForCausalLM",  # its own names for the settings of experts
        "FalconH1ForCausalLM",  # a state space with its own width
        "Gemma3nForCausalLM",  # layers that share a cache
        "Dots3NoteForCausalLM",  # heads that differ by layer
        "Zamba2ForCausalLM",  # a list of layers by number
        "MobileViTV2ForImageClassification",  # patches of a feature map
        "EfficientNetForImageClassification",  # a multiplier for depth
        "PerceiverForImageClassificationFourier",  # no width for its queries
        "PerceiverForMaskedLM",  # an output of fixed length
        "PerceiverForImageClassificationLearned",  # a config that describes video too
        "MusicgenForCausalLM",  # codebooks
        "Siglip2ForImageClassification",  # patches for input
        "VoxtralRealtimeForConditionalGeneration",  # audio for each token
    ],
)
def test_each_kind_of_awkward_class_runs_when_shrunk(name):
    torch.manual_seed(0)
    case = Case(suite="huggingface", name=name, variant=DEFAULT.fast_variant, batch_size=2)
    workload = loader.load(case, DEFAULT)
    with torch.no_grad():
        output = workload.model(**workload.calls[0].kwargs)
    assert output.logits.std() > 0
    assert all(tensor.isfinite().all() for tensor in tensors_in(output))

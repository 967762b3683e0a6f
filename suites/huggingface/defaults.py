"""Fills in the settings that a config class leaves to a checkpoint, and without which its model fails."""

from typing import Any

from transformers import PreTrainedConfig

from compilebench_suites.huggingface.shrinking import MOST_EXPERTS, parts

VOCABULARY = 1024


def complete(config: PreTrainedConfig) -> None:
    for part in parts(config):
        settings = vars(part)
        unset = {key for key, value in settings.items() if value is None}
        settings |= {key: value for key, value in _usual(settings).items() if key in unset}


def _usual(settings: dict[str, Any]) -> dict[str, Any]:
    usual: dict[str, Any] = {"vocab_size": VOCABULARY}
    width, heads = settings.get("hidden_size"), settings.get("num_attention_heads")
    if isinstance(width, int) and isinstance(heads, int):
        usual |= {"head_dim": width // heads, "num_key_value_heads": heads}
    if settings.get("moe_intermediate_size"):
        usual |= {"n_routed_experts": MOST_EXPERTS, "n_shared_experts": 1, "num_experts_per_tok": 2}
    if isinstance(layers := settings.get("num_hidden_layers"), int) and not settings.get("sliding_window"):
        usual["layer_types"] = ["full_attention"] * layers
    if latent_width := settings.get("d_latents"):  # or it is the input's width, which heads may not divide
        usual["qk_channels"] = latent_width
    if languages := settings.get("languages"):
        usual["default_language"] = languages[0]
    return usual

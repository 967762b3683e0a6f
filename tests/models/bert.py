"""A two-layer BERT with padding in its batch."""

import torch
from transformers import BertConfig, BertForMaskedLM


def build():
    config = BertConfig(
        vocab_size=1000,
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=512,
        initializer_range=128**-0.5,  # at the default, attention is uniform and its keys do not matter
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    model = BertForMaskedLM(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # all zero at first, so that dropping one would change nothing
            torch.nn.init.normal_(parameter, std=0.02)
    mask = torch.ones(2, 32, dtype=torch.long)
    mask[1, 25:] = 0
    return model, {"input_ids": torch.randint(1000, (2, 32)), "attention_mask": mask}

"""Chooses classes that cover every architecture of the installed transformers, without importing them."""

import ast
import re
from collections import defaultdict
from pathlib import Path
from types import MappingProxyType

import transformers
from transformers.models.auto.configuration_auto import model_type_to_module_name

from compilebench_suites.huggingface import sources

# Every class of these tasks is chosen. One that has several gets the first one's kind.
TASK_KINDS = MappingProxyType(
    {
        "SEQ_TO_SEQ_CAUSAL_LM": "seq2seq",
        "MASKED_LM": "encoder",
        "CAUSAL_LM": "decoder",
        "IMAGE_CLASSIFICATION": "vision",
    }
)
INPUT_KINDS = MappingProxyType(
    {"input_ids": "text", "pixel_values": "vision", "input_features": "audio", "input_values": "audio"}
)
FORWARD = re.compile(r"^    (def forward\(.*?\))(?: -> [^:]*)?:$", re.MULTILINE | re.DOTALL)


def kinds() -> dict[str, str]:
    """The kind of each chosen class, by its name."""
    tables = dict(sources.tables())
    chosen: dict[str, str] = {}
    for task, kind in TASK_KINDS.items():
        chosen = {name: kind for names in tables[task].values() for name in names} | chosen
    classes: dict[str, list[str]] = defaultdict(list)
    for task in sorted(tables):  # the models without a head come first
        for model_type, names in tables[task].items():
            classes[model_type] += names
    covered = {model_type for task in TASK_KINDS for model_type in tables[task]}
    for model_type in sorted(classes.keys() - covered):
        code = _code(model_type)
        for name in classes[model_type]:
            if kind := _kind_of_inputs(name, code):
                chosen.setdefault(name, kind)
                break
    return dict(sorted(chosen.items()))


def _code(model_type: str) -> str:
    """Reading it is a hundred times quicker than importing it."""
    folder = Path(transformers.__file__).parent / "models" / model_type_to_module_name(model_type)
    return "\n".join(file.read_text(encoding="utf-8") for file in sorted(folder.glob("modeling_*.py")))


def _kind_of_inputs(name: str, code: str) -> str:
    """Empty unless the class takes tokens, pixels or audio, and requires nothing else."""
    body = code.partition(f"\nclass {name}(")[2].partition("\nclass ")[0]
    if not (found := FORWARD.search(body)):
        return ""
    function = ast.parse(f"{found[1]}: ...").body[0]
    assert isinstance(function, ast.FunctionDef)
    takes = [argument.arg for argument in function.args.args[1:]]
    required = takes[: len(takes) - len(function.args.defaults)]
    inputs = {INPUT_KINDS[argument] for argument in takes if argument in INPUT_KINDS}
    if not inputs or set(required) - {*INPUT_KINDS, "attention_mask"}:
        return ""
    return inputs.pop() if len(inputs) == 1 else "multimodal"

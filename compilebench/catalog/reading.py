"""Reads a catalog.toml, or says what is wrong with it."""

from pathlib import Path

from pydantic import ValidationError

from compilebench.errors import UserError, unknown
from compilebench.records.suite import BatchSizes, Catalog, Entry
from compilebench.system.toml_file import read_toml

IN_TOMLS_TERMS = {  # by pydantic's type of error
    "tuple_type": "write a list, in square brackets",
    "dict_type": "write a table",
    "model_type": "write a table",
}


def read_catalog(path: Path) -> Catalog:
    try:
        catalog = Catalog.model_validate(read_toml(path))
    except ValidationError as error:
        raise UserError(f"{path}: {_explain(error)}") from None
    models: dict[str, Entry] = {}
    for name, entry in catalog.models.items():
        if not name.strip():
            raise UserError(f"{path}: a model has an empty name.")
        if entry.like and entry.like not in models:
            raise UserError(f"{path}: models.{name}.like: {unknown('earlier model', entry.like, models)}")
        models[name] = entry.over(models.get(entry.like, catalog.default))
        if not (models[name].modes and models[name].dtypes):
            raise UserError(f"{path}: models.{name} would never run, since its modes or dtypes are empty.")
    return catalog.model_copy(update={"models": models})


def _explain(error: ValidationError) -> str:
    # A misspelt key is the cause of the missing one that comes with it.
    first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    *table, key = map(str, first["loc"])
    if first["type"] != "extra_forbidden":
        cause = first.get("ctx", {}).get("error") or IN_TOMLS_TERMS.get(first["type"], first["msg"])
        return f"{'.'.join([*table, key])}: {cause}."
    kind = Catalog if not table else BatchSizes if table[-1] == "batch" else Entry
    hint = " Quote a model's name if it has a dot." if isinstance(first["input"], dict) and table else ""
    return f"{'.'.join(table) or 'at the top'}: {unknown('key', key, kind.model_fields)}{hint}"

"""Reads a catalog.toml, or says what is wrong with it."""

from pathlib import Path

from pydantic import ValidationError

from compilebench.errors import UserError, unknown
from compilebench.records.suite import BatchSizes, Catalog, Entry
from compilebench.system.toml_file import read_toml


def read_catalog(path: Path) -> Catalog:
    try:
        catalog = Catalog.model_validate(read_toml(path))
    except ValidationError as error:
        raise UserError(f"{path}: {_explain(error)}") from None
    models: dict[str, Entry] = {}
    for name, entry in catalog.models.items():
        if entry.like and entry.like not in models:
            raise UserError(f"{path}: models.{name}.like: {unknown('earlier model', entry.like, models)}")
        models[name] = entry.over(models.get(entry.like, catalog.default))
    return catalog.model_copy(update={"models": models})


def _explain(error: ValidationError) -> str:
    # A misspelt key is the cause of the missing one that comes with it.
    first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    *table, key = map(str, first["loc"])
    if first["type"] != "extra_forbidden":
        return f"{'.'.join([*table, key])}: {first['msg']}."
    kind = Catalog if not table else BatchSizes if table[-1] == "batch" else Entry
    hint = " Quote a model's name if it has a dot." if isinstance(first["input"], dict) and table else ""
    return f"{'.'.join(table) or 'at the top'}: {unknown('key', key, kind.model_fields)}{hint}"

"""`--profile NAME`: options from a TOML file, which the command line overrides."""

from typing import Any

import click
from click.core import ParameterSource

from compilebench.cli import upstream_flags
from compilebench.cli.run_options import OFF
from compilebench.errors import UserError, unknown
from compilebench.system.paths import expanded
from compilebench.system.toml_file import read_toml

FILE = "compilebench.toml"
TUNE = "tune"


def option() -> click.Option:
    return click.Option(
        ["--profile"],
        metavar="[FILE:]NAME",
        help=f"Take options from [profile.NAME] in FILE. Default file: {FILE}."
        f" {TUNE} is built in: it tries the ways of compiling that suit the device.",
        is_eager=True,
        expose_value=False,
        callback=_apply,
    )


def merged(context: click.Context, values: dict[str, Any]) -> dict[str, Any]:
    """In our own options. One that was typed, in any spelling or as its opposite, replaces the profile's."""
    blanks = {name: () if isinstance(value, tuple) else None for name, value in values.items()}
    stored = {
        name: value
        for name, value in values.items()
        if context.get_parameter_source(name) is ParameterSource.DEFAULT_MAP
    }
    typed = upstream_flags.translated(values | {name: blanks[name] for name in stored})
    if not stored:
        return typed
    profile = upstream_flags.translated(blanks | stored)
    replaced = {
        name.removesuffix(OFF)
        for name, value in typed.items()
        if value not in ((), None) and value is not False
    }
    return {name: (typed if name.removesuffix(OFF) in replaced else profile)[name] for name in typed}


def _apply(context: click.Context, _: click.Parameter, text: str | None) -> None:
    if text is None:
        return
    file, _colon, name = text.rpartition(":")
    path = expanded(file or FILE)
    profiles = read_toml(path).get("profile", {}) if text != TUNE or path.exists() else {}
    if text == TUNE and isinstance(profiles, dict):  # the user's own profile of this name wins
        profiles = {TUNE: {TUNE: True}} | profiles
    if (
        not profiles
        or not isinstance(profiles, dict)
        or not all(isinstance(table, dict) for table in profiles.values())
    ):
        raise UserError(f"{path} has no table like [profile.{name}].")
    if name not in profiles:
        raise UserError(f"{path}: {unknown('profile', name, profiles)}")
    options = {
        flag.lstrip("-").replace("_", "-"): parameter
        for parameter in reversed(context.command.params)  # so that our spelling wins over upstream's
        if parameter.expose_value
        for flag in parameter.opts
    }
    context.default_map = {}
    for key, value in profiles[name].items():
        if not (parameter := options.get(key.lower().replace("_", "-"))):
            raise UserError(f"{path}, profile.{name}: {unknown('option', key, options)}")
        if isinstance(value, list | dict) and not parameter.multiple:
            raise UserError(f"{path}, profile.{name}: {key} takes one value.")
        if value is False and str(parameter.name).startswith(upstream_flags.PREFIX):
            continue  # a refused switch that is off
        context.default_map[str(parameter.name)] = _words(value) if parameter.multiple else str(value)


def _words(value: Any, prefix: str = "") -> list[str]:
    """As they would be typed. A table, as for `config`, gives KEY=VALUE."""
    if isinstance(value, dict):
        return [
            word for key, item in value.items() for word in _words(item, f"{prefix and prefix + '.'}{key}")
        ]
    return [f"{prefix and prefix + '='}{item}" for item in (value if isinstance(value, list) else [value])]

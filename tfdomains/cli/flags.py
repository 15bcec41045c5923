"""Command-line flags, made from the fields of option dataclasses."""

import dataclasses
import difflib
import importlib.resources
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfdomains.cli import flagfile_syntax
from tfdomains.config import REQUIRED, get_option_fields, get_value_type, validate_names
from tfdomains.data import text_matching
from tfdomains.errors import InputError

_DEFINERS: Mapping[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
_TYPE_DESCRIPTIONS: Mapping[type, str] = {
    bool: "true or false",
    int: "an integer without separators",
    float: "a number with a decimal point and no separators",
}


def expand_flagfiles(arguments: Sequence[str], parents: Sequence[Path] = ()) -> list[str]:
    """Returns the flagfiles' flags, then the others, so that the command line always wins.

    A path under `flagfiles/` that does not exist refers to the packaged flagfiles.
    """
    from_files, others = [], []
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name.lstrip("-") != "flagfile" or not name.startswith("-"):
            others.append(argument)
            continue
        path = Path(value if has_value else next(remaining, "")).expanduser()
        if path.parts[:1] == ("flagfiles",) and not path.exists():
            path = Path(str(importlib.resources.files("tfdomains.flagfiles")), *path.parts[1:])
        if path.resolve() in parents:
            raise InputError(f"The flagfile {path} includes itself.")
        included = list(flagfile_syntax.read_flagfile(path))
        from_files += expand_flagfiles(included, [*parents, path.resolve()])
    return from_files + others


def get_flag_value(name: str, arguments: Sequence[str]) -> str | None:
    """Returns one flag's text, before it is known which other flags there are."""
    values = flags.FlagValues()
    flags.DEFINE_string(name, None, "", flag_values=values)
    _parse_arguments(values, arguments, known_only=True)
    value = values[name].value
    return value.lower() if value and name == "model" else value


def parse_flags(classes: Sequence[type], arguments: Sequence[str]) -> dict[str, Any]:
    """Returns the values of the flags that were set."""
    values = flags.FlagValues()
    fields = {field.name: field for field in get_option_fields(classes)}
    for name, field in fields.items():
        if field.metadata["repeated"]:
            flags.DEFINE_multi_string(name, None, "", flag_values=values)
            arguments = _drop_overridden(name, arguments)
        else:
            _DEFINERS[get_value_type(field)](name, None, "", flag_values=values)
    arguments = [_normalize_argument(argument, fields) for argument in arguments]
    for unexpected in _parse_arguments(values, arguments):
        raise InputError(f"Unexpected argument {unexpected!r}: flags are written --name=value.")
    set_values = {name: values[name].value for name in values if values[name].present}
    set_values |= {n: v[0] for n, v in set_values.items() if isinstance(v, list) and len(v) == 1}
    indices = {text.lstrip("-").partition("=")[0]: index for index, text in enumerate(arguments)}
    for name in "data_a", "data_b":  # --dataroot sets both, and the later flag wins.
        if indices.get(name, 0) < indices.get("dataroot", 0):
            set_values.pop(name, None)
    validate_names(classes, set_values)
    return set_values


def format_parameters(text: str) -> str:
    """Rewrites the library's `name` and `name=value` as --name and --name=value."""
    return re.sub(r"`([a-z][a-z0-9_]*(?:=[^`]*)?)`", r"--\1", text)


def format_help(classes: Sequence[type]) -> str:
    lines = []
    for field in get_option_fields(classes):
        notes = [" | ".join(map(str, field.metadata["choices"] or ()))]
        if field.default is REQUIRED:
            notes.append("required")
        elif field.default is not None:
            notes.append(f"default: {field.default}")
        for cls in classes:
            for recipe, preset in getattr(cls, "RECIPES", {}).items():
                if field.name in preset:
                    notes.append(f"{recipe}: {preset[field.name]}")
        note = "; ".join(filter(None, notes))
        lines.append(f"  --{field.name}" + f"  ({note})" * bool(note))
        lines.append(
            textwrap.indent(textwrap.fill(format_parameters(field.metadata["help"]), 90), " " * 6)
        )
    return "\n".join(
        [
            *lines,
            "  --flagfile",
            "      A file of flags, one a line. flagfiles/MODEL/NAME.flags are packaged.",
        ]
    )


def _parse_arguments(
    values: flags.FlagValues, arguments: Sequence[str], known_only: bool = False
) -> Any:
    try:
        return values(["", *arguments], known_only=known_only)[1:]
    except flags.Error as error:
        raise InputError(str(error)) from error


def _drop_overridden(name: str, arguments: Sequence[str]) -> list[str]:
    """Keeps a repeated flag only where it occurs last: in one flagfile, or on the command line."""
    origins = {
        index: getattr(argument, "path", None)
        for index, argument in enumerate(arguments)
        if re.match(rf"--?{name}(=|$)", argument)
    }
    last = origins[max(origins)] if origins else None
    return [text for index, text in enumerate(arguments) if origins.get(index, last) == last]


def _normalize_argument(argument: str, fields: Mapping[str, dataclasses.Field[Any]]) -> str:
    """Respells a flagfile's number, Boolean or choice. Errors name the line."""
    if not isinstance(argument, flagfile_syntax.FlagfileArgument):
        return argument
    name, separator, value = argument.removeprefix("--").partition("=")
    field, location = fields.get(name), argument.location
    if field is None:
        if not separator and name.startswith("no") and name[2:] in fields:
            return argument
        hints = [f" Did you mean --{hint}?" for hint in difflib.get_close_matches(name, fields, 1)]
        raise InputError(f"{location}: this command has no flag --{name}.{''.join(hints)}")
    value_type, choices = get_value_type(field), field.metadata["choices"]
    if not separator and value_type is not bool:
        raise InputError(f"{location}: --{name} needs a value, as in --{name}=VALUE.")
    if value_type is not str or choices:
        value = text_matching.normalize_typography(value).lower()
    values = flags.FlagValues()
    _DEFINERS[value_type](name, None, "", flag_values=values)
    try:
        _parse_arguments(values, [f"--{name}{separator}{value}"])
    except InputError:
        raise InputError(
            f"{location}: --{name} must be {_TYPE_DESCRIPTIONS[value_type]}, got {value!r}."
        ) from None
    if choices and values[name].value not in choices:
        listed = ", ".join(map(str, choices))
        raise InputError(f"{location}: --{name} must be one of {listed}, got {value!r}.")
    return f"--{name}{separator}{value}"

"""Frozen dataclasses whose fields carry their own help text and limits."""

import dataclasses
import difflib
import inspect
import math
import numbers
import os
import textwrap
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from tfdomains.errors import InputError

REQUIRED = dataclasses.MISSING
_ACCEPTED_TYPES = {int: numbers.Integral, float: numbers.Real}


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    choices: Sequence[Any] | None = None,
    repeated: bool = False,
) -> Any:
    """Declares a validated field. To add a flag, add such a field to the command's `Options`.

    A `repeated` field also takes a list of values, and holds a tuple if there are several.
    """
    rules = {"minimum": minimum, "maximum": maximum, "choices": choices, "repeated": repeated}
    metadata = {"help": help, **rules}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Validates every field that was declared with `option`."""

    def __post_init__(self) -> None:
        for field in get_option_fields([type(self)]):
            value = getattr(self, field.name)
            if not (value is None and field.default is None):
                object.__setattr__(self, field.name, _validate_field(field, value))


def get_option_fields(classes: Iterable[type]) -> list[dataclasses.Field[Any]]:
    """Returns the fields of `classes` that were declared with `option`."""
    return [field for cls in classes for field in dataclasses.fields(cls) if field.metadata]


def get_value_type(field: dataclasses.Field[Any]) -> type:
    """Returns `int` for a field of `int` or `int | None`, and so on."""
    arguments = typing.get_args(field.type)
    return arguments[0] if type(None) in arguments else typing.cast(type, field.type)


def select_fields(cls: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries of `values` that are fields of the dataclass `cls`."""
    return {f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values}


def validate_names(classes: Collection[type], values: Mapping[str, Any]) -> None:
    """Raises `InputError` if `values` has a key that `classes` lack, or lacks a required one."""
    names = [field.name for cls in classes for field in dataclasses.fields(cls)]
    for name in sorted(values.keys() - names):
        hints = [f" Did you mean {hint}?" for hint in difflib.get_close_matches(name, names, 1)]
        raise InputError(f"There is no option {name}.{''.join(hints)}")
    for field in get_option_fields(classes):
        if field.default is REQUIRED and not values.get(field.name):
            raise InputError(f"`{field.name}` is required. {field.metadata['help']}")


def create_options[T: Options](cls: type[T], values: Mapping[str, Any]) -> T:
    """Returns `cls(**values)`, or raises `InputError` for an unknown or missing option."""
    validate_names([cls], values)
    return cls(**values)


def document_options[T](*classes: type) -> Callable[[T], T]:
    """Returns a decorator that appends the fields of `classes` to a docstring, for `help`."""

    def append_options(target: T) -> T:
        lines = [inspect.cleandoc(target.__doc__ or ""), "", "Keyword Args:"]
        for field in get_option_fields(classes):
            default = "required" if field.default is REQUIRED else f"default {field.default!r}"
            summary = f"{field.name} ({get_value_type(field).__name__}, {default})"
            text = f"{summary}: {field.metadata['help']}"
            lines += textwrap.wrap(text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
        target.__doc__ = "\n".join(lines)
        return target

    return append_options


def _validate_field(field: dataclasses.Field[Any], value: Any) -> Any:
    value_type, rules = get_value_type(field), field.metadata
    if rules["repeated"] and isinstance(value, list | tuple) and value:
        values = tuple(_validate_field(field, item) for item in value)
        return values if len(values) > 1 else values[0]
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, _ACCEPTED_TYPES.get(value_type, value_type)):
        rule = f"of type {value_type.__name__}"
    elif value_type is float and not math.isfinite(typing.cast(float, value)):
        rule = "finite"
    elif rules["choices"] and value not in rules["choices"]:
        rule = "one of " + ", ".join(map(str, rules["choices"]))
    elif rules["minimum"] is not None and value < rules["minimum"]:
        rule = f">= {rules['minimum']}"
    elif rules["maximum"] is not None and value > rules["maximum"]:
        rule = f"<= {rules['maximum']}"
    else:
        return value_type(value)
    raise InputError(f"`{field.name}` must be {rule}, got {value!r}.")

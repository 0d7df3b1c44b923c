"""Options are dataclass fields. Their types carry their limits, and are checked here."""

import dataclasses
import os
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from .errors import UsageError, unknown

Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Width = Annotated[int, Meta(ge=1, le=8192)]
Widths = tuple[Width, ...]
Stages = Annotated[int, Meta(ge=1, le=10_000)]

LARGEST = 3e38  # learners compute in single precision


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers that `metarl tune` tries for an option."""

    low: float
    high: float
    log: bool = True
    relative: bool = False  # the ends are multiples of the value that the option would have


def option[T](default: T, description: str, search: Range | Sequence[Any] | None = None) -> T:
    """A dataclass field with the text that `--help` shows, and what `metarl tune` searches."""
    return dataclasses.field(default=default, metadata={"help": description, "search": search})


def option_fields(owner: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(owner) if field.init]


def option_values(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in option_fields(instance)}


def build[T](cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """An instance of the dataclass, or an error that names the faulty option."""
    types = typing.get_type_hints(cls, include_extras=True)
    fields = {field.name: field for field in option_fields(cls)}
    checked = {}
    for name, value in values.items():
        if name not in fields:
            raise unknown("option", name, fields, prefix)
        checked[name] = convert(prefix + name, value, types[name])
    for name, field in fields.items():
        if name not in checked and field.default is field.default_factory is dataclasses.MISSING:
            raise UsageError(f"{prefix}{name} needs a value")
    return cls(**checked)


def convert(name: str, value: Any, annotation: Any) -> Any:
    """The value as the annotated type: 2e6 is a valid count, and 64 a valid list of widths."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if typing.get_origin(annotation) is tuple and not isinstance(value, list | tuple):
        value = [part.strip() for part in value.split(",")] if isinstance(value, str) else [value]
    if annotation is str and isinstance(value, str):
        return value  # a file's name need not be UTF-8, as msgspec would have it
    try:
        converted = msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`", "").replace(" | null", "").replace("Expected", "expected")
        if typing.get_origin(annotation) is typing.Literal:
            reason = f"choose from {', '.join(map(str, typing.get_args(annotation)))}"
        raise UsageError(f"{name} cannot be {value!r}: {reason}") from None
    if isinstance(converted, float) and not abs(converted) <= LARGEST:
        raise UsageError(f"{name} cannot be {value!r}: expected a finite number below {LARGEST}")
    return converted

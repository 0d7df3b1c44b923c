"""What a study may vary: the ranges that options declare, changed by the user's file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from metarl.core.errors import UsageError, unknown
from metarl.core.options import Range, build, option_fields
from metarl.run.files import as_json

Settings = dict[str, Any]  # agent options, as JSON would hold them


@dataclass(frozen=True)
class Dimension:
    default: Any
    choices: list[Any] | None = None
    span: Range | None = None  # in the option's own units
    relative: bool = False

    @classmethod
    def declared(cls, default: Any, search: Range | Sequence[Any]) -> Self:
        """The default is always among the values."""
        if not isinstance(search, Range):
            choices = as_json(list(search))
            return cls(default, choices + [default] * (default not in choices))
        unit = default if search.relative else 1
        low, high = min(search.low * unit, default), max(search.high * unit, default)
        if isinstance(default, int):
            low, high = math.ceil(low), math.ceil(high)
        return cls(default, span=Range(low, high, search.log and low > 0), relative=search.relative)

    @property
    def extremes(self) -> list[Any]:
        return [self.span.low, self.span.high] if self.span else self.choices or []

    @property
    def distribution(self) -> BaseDistribution:
        """Choices go by their places, which are in order where they are numbers."""
        if span := self.span:
            if isinstance(span.low, int) and isinstance(self.default, int):
                return IntDistribution(span.low, int(span.high), span.log)
            return FloatDistribution(span.low, span.high, span.log)
        if self.is_ordered:
            return IntDistribution(0, len(self.extremes) - 1)
        return CategoricalDistribution(range(len(self.extremes)))

    @property
    def is_ordered(self) -> bool:
        return all(type(choice) in (int, float) for choice in self.extremes)

    @property
    def places(self) -> list[Any]:
        return sorted(self.extremes) if self.is_ordered else self.extremes

    def value(self, parameter: Any) -> Any:
        if not self.span:
            return self.places[parameter]
        return self.nearest(float(f"{parameter:.3g}"))

    def parameter(self, value: Any) -> Any:
        return value if self.span else self.places.index(value)

    def nearest(self, value: Any) -> Any:
        """The allowed value that is most like this one."""
        if self.span:
            value = min(max(value, self.span.low), self.span.high)
            return round(value) if isinstance(self.distribution, IntDistribution) else float(value)
        if self.is_ordered and type(value) in (int, float):
            return min(self.places, key=lambda choice: abs(choice - value))
        return next(x for x in (value, self.default, self.places[0]) if x in self.places)


class Space(dict[str, Dimension]):
    @classmethod
    def of(
        cls,
        config: Any,
        fixed: Mapping[str, Any],
        changes: Mapping[str, Any],
        check: Callable[[Settings], object],
    ) -> Self:
        """`check` raises for settings that the agent refuses, as it does those without meaning."""
        space, fields = cls(), {field.name: field for field in option_fields(config)}
        for name in changes.keys() - fields:
            raise unknown("option", name, fields, "agent.")
        for name, field in fields.items():
            default = as_json(getattr(config, name))
            if name in changes:
                if name in fixed:
                    raise UsageError(f"agent.{name} is both fixed and in the space; give only one")
                space[name] = _from_file(name, default, changes[name])
                for value in space[name].extremes:
                    check({name: value})
            elif name not in fixed and (search := field.metadata.get("search")):
                dimension = Dimension.declared(default, search)
                if all(_accepts(check, {name: value}) for value in dimension.extremes):
                    space[name] = dimension
        return space

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: dimension.distribution for name, dimension in self.items()}

    def settings(self, parameters: Mapping[str, Any]) -> Settings:
        return {name: dimension.value(parameters[name]) for name, dimension in self.items()}

    def holds(self, settings: Settings) -> bool:
        return all(
            name in settings and d.nearest(settings[name]) == settings[name]
            for name, d in self.items()
        )

    def parameters(self, settings: Settings) -> dict[str, Any]:
        return {name: dimension.parameter(settings[name]) for name, dimension in self.items()}

    @property
    def defaults(self) -> Settings:
        return {name: dimension.default for name, dimension in self.items()}

    def portable(self, settings: Settings) -> Settings:
        """Only what differs from the defaults, and as a factor where its range is one."""
        changed = {k: v for k, v in settings.items() if k in self and v != self[k].default}
        return {
            name: {"times": float(f"{value / self[name].default:.3g}")}
            if self[name].relative
            else value
            for name, value in changed.items()
        }

    def applied(self, portable: Settings) -> Settings:
        """Another study's settings, brought into this space."""

        def here(dimension: Dimension, value: Any) -> Any:
            if isinstance(value, dict):
                value = float(f"{value['times'] * dimension.default:.3g}")
            return dimension.nearest(value)

        return {name: here(d, portable.get(name, d.default)) for name, d in self.items()}


def _accepts(check: Callable[[Settings], object], settings: Settings) -> bool:
    try:
        check(settings)
    except UsageError:
        return False
    return True


def _from_file(name: str, default: Any, given: Any) -> Dimension:
    """A table is a range, a list is the choices, and anything else is the only choice."""
    if not isinstance(given, dict):
        choices = given if isinstance(given, list) else [given]
        if not choices:
            raise UsageError(f"the space gives agent.{name} no choices")
        return Dimension(default, [x for i, x in enumerate(choices) if x not in choices[:i]])
    span = build(Range, given, f"agent.{name}.")
    if type(default) not in (int, float):
        raise UsageError(f"agent.{name} is not a number, so list its choices")
    kind, unit = type(default), default if span.relative else 1
    low, high = kind(span.low * unit), kind(span.high * unit)
    if not low < high:
        raise UsageError(f"agent.{name}.low must be below its high")
    return Dimension(default, span=Range(low, high, span.log and low > 0), relative=span.relative)

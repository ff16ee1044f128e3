"""Step sizes and exploration rates as optax schedules of a visit count."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from scaljax.core.checks import Probability, checked, unknown


@dataclass(frozen=True, init=False)
class Schedule:
    """An optax schedule given as data, so that a study can store it.

    `name` is a function of `optax.schedules`, and `arguments` are that function's, as in
    `Schedule("linear_schedule", init_value=1, end_value=0.1, transition_steps=500)`.
    """

    name: str
    arguments: tuple[tuple[str, Any], ...]

    def __init__(self, name: str, **arguments: Any) -> None:
        vars(self).update(name=name, arguments=_frozen(arguments))
        try:
            self._build()
        except TypeError as error:
            raise ValueError(f"schedule {name!r}: {error}") from None

    def _build(self) -> Callable[[Array], ArrayLike]:
        import optax  # Slow to import, and most runs do without it.

        known = [n for n in dir(optax.schedules) if "schedule" in n or n.endswith("_decay")]
        known = [n for n in known if inspect.isfunction(getattr(optax.schedules, n))]
        if self.name not in known:
            raise unknown("optax schedule", self.name, known)
        factory = getattr(optax.schedules, self.name)
        parameters = inspect.signature(factory).parameters
        if strangers := dict(self.arguments).keys() - parameters:
            raise unknown(f"argument of {self.name}", min(strangers), parameters)
        return factory(**{key: _thawed(key, value) for key, value in self.arguments})

    def __call__(self, count: Array) -> ArrayLike:
        return self._build()(count)

    def __repr__(self) -> str:
        arguments = "".join(f", {key}={value!r}" for key, value in self.arguments)
        return f"Schedule({self.name!r}{arguments})"


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        if "name" in value:
            return Schedule(**value)
        return tuple(sorted((key, _frozen(item)) for key, item in value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value


def _thawed(argument: str, value: Any) -> Any:
    if argument == "boundaries_and_scales":
        return {_boundary(key): scale for key, scale in value}
    if argument == "cosine_kwargs":
        return [dict(item) for item in value]
    return value


def _boundary(key: Any) -> int:
    if not isinstance(key, str) and key % 1:  # TOML's keys are text.
        raise ValueError(f"boundaries_and_scales: a boundary must be a whole number, not {key!r}")
    return int(key)


def as_rate(name: str, value: Any) -> Any:
    """Check a field that is None, a constant, a `Schedule` or its table, or a function."""
    if isinstance(value, Mapping):
        if "name" not in value:
            raise ValueError(f"{name} needs the `name` of an optax schedule, not {value!r}")
        return Schedule(**value)
    return value if value is None or callable(value) else checked(name, value, Probability)


def rate_at(
    rate: float | Callable[[Array], ArrayLike] | None, visits: Array, default: ArrayLike
) -> Array:
    """The value of a field that `as_rate` has checked, at a visit count."""
    if rate is None:
        return jnp.asarray(default, float)
    return jnp.asarray(rate(visits) if callable(rate) else rate, float)

"""Turning labelled learners, environments and a grid into dimensions and their settings."""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from scaljax.agents.restarted import Restarted
from scaljax.agents.spans import multiple_of_true
from scaljax.core.checks import Count, checked, listed, unknown
from scaljax.core.parameters import Parameters
from scaljax.engine.recording.recorders import reserved_names
from scaljax.envs.grid import BoxEnvironment

Kind = TypeVar("Kind", bound=Parameters)

MAX_CASES = 10**6
SPAN_MULTIPLE = "span_multiple"


class Key(NamedTuple):
    """A grid key, and the field that it sets."""

    name: str
    on_env: bool
    field: str


HORIZON = Key("horizon", False, "")
"""The key that gives each case a horizon of its own."""


@dataclass(frozen=True)
class Axis:
    """A dimension of the grid. Its keys move together."""

    name: str
    columns: dict[Key, list[Any]]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def on_env(self) -> bool:
        """Whether the environment changes along it."""
        return any(key.on_env for key in self.columns)

    def changes(self, position: int, on_env: bool) -> dict[str, Any]:
        """The fields to set on the environment, or else on the learners."""
        keys = (key for key in self.columns if key.on_env == on_env and key != HORIZON)
        return {key.field: self.columns[key][position] for key in keys}

    def coordinates(self) -> dict[str, np.ndarray]:
        """The labels along it, for the Dataset."""
        labels = {key.name: labels_for(values) for key, values in self.columns.items()}
        return {self.name: np.arange(len(self)), **labels}


def values_at(axes: Iterable[Axis], positions: Iterable[int]) -> dict[Key, Any]:
    """The value of each key, at a position along each axis."""
    along = zip(axes, positions, strict=True)
    return {key: values[i] for axis, i in along for key, values in axis.columns.items()}


def span_multiples(axes: Iterable[Axis]) -> dict[str, tuple[str, np.ndarray]]:
    """A coordinate of numbers for a key whose values are such as "2*true", if there is one."""
    for axis in axes:
        for key, values in axis.columns.items():
            multiples = [multiple_of_true(value) for value in values]
            if key.field == "span" and None not in multiples and set(multiples) != {1}:
                return {SPAN_MULTIPLE: (axis.name, np.array(multiples))}
    return {}


def labelled(what: str, things: Any, kind: type[Kind]) -> dict[str, Kind]:
    """Labels for one learner or environment, a list of them, or a mapping."""
    if not isinstance(things, Mapping):
        some = list(things) if isinstance(things, list | tuple) else [things]
        names = Counter(map(_name, some))
        labels = [_name(thing) if names[_name(thing)] == 1 else _in_full(thing) for thing in some]
        if len(set(labels)) < len(labels):
            twice = Counter(labels).most_common(1)[0][0]
            raise ValueError(f"{what}: {twice} is listed twice; use a dict to label the copies")
        things = dict(zip(labels, some, strict=True))
    if not things:
        raise ValueError(f"{what} must not be empty")
    for label, thing in things.items():
        if not isinstance(label, str) or not label.strip() or not label.isprintable():
            raise ValueError(f"{what}: a label must be one line of text, not {label!r}")
        if not isinstance(thing, kind):
            hint = "; call it to make one" if isinstance(thing, type) else ""
            raise ValueError(f"{what} must be made of {kind.__name__} objects, not {thing!r}{hint}")
    return dict(things)


def _name(thing: object) -> str:
    name = type(thing).__name__
    return f"{name} {type(thing.agent).__name__}" if isinstance(thing, Restarted) else name


def _in_full(thing: object) -> str:
    edges = thing.edges if isinstance(thing, BoxEnvironment) else None
    return f"{thing!r} with edges {list(map(list, edges))}" if edges else repr(thing)


def field_names(classes: Collection[type]) -> set[str]:
    """The fields that any of these classes has."""
    fields = (dataclasses.fields(cls) for cls in classes if dataclasses.is_dataclass(cls))
    return {field.name for some in fields for field in some if field.init} - {"outcomes"}


def reusable(grid: Any) -> Any:
    """A grid with lists in place of its iterators, so that it can be read more than once."""
    if isinstance(grid, Mapping):
        return {name: reusable(values) for name, values in grid.items()}
    return list(listed("grid: a key", grid, MAX_CASES)) if isinstance(grid, Iterator) else grid


def horizons_in(grid: Any) -> list[int]:
    """The values of the key `horizon`, if the grid has it."""
    for name, values in _entries(grid):
        if column := _columns(name, values)[1].get(HORIZON.name):
            return [checked("grid: each horizon", horizon, Count) for horizon in column]
    return []


def _entries(grid: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must map keys to lists of values, not {grid!r}")
    return grid.items()


def axes_of(
    grid: Any, agents: Collection[type], envs: Collection[type], own_horizons: bool = False
) -> list[Axis]:
    """Check a grid against the classes that it applies to.

    With `own_horizons` the key `horizon` is `HORIZON`, and otherwise it can only name a field.
    """
    env_fields = set.intersection(*(field_names([cls]) for cls in envs)) if envs else set()
    agent_fields = field_names(agents)
    axes = []
    for name, values in _entries(grid):
        name, columns = _columns(name, values)
        by_key = {}
        for key, column in columns.items():
            if key == HORIZON.name and own_horizons:
                by_key[HORIZON] = horizons_in({key: column})
            elif key == HORIZON.name and envs and key not in env_fields | agent_fields:
                raise ValueError(
                    "grid: the key 'horizon' gives each case a horizon of its own, so the study "
                    "must not be given one too; leave that out"
                )
            else:
                by_key[_key(key, env_fields, agent_fields)] = column
        axes.append(Axis(name, by_key))
        require_few_cases(math.prod(map(len, axes)))
        _check_axis(axes[-1])
    targets = Counter((key.on_env, key.field) for axis in axes for key in axis.columns)
    names = Counter(name for axis in axes for name in axis.coordinates())
    repeated = [field for (_, field), count in targets.items() if field and count > 1]
    repeated += [name for name, count in names.items() if count > 1]
    if repeated:
        raise ValueError(f"grid: {repeated[0]!r} appears twice")
    return axes


def require_few_cases(cases: int) -> None:
    """Refuse a study that is too large to check."""
    if cases > MAX_CASES:
        raise ValueError(
            f"grid: {cases:,} cases exceed the limit of {MAX_CASES:,}; reduce the grid"
        )


def _listed(name: object, values: Any) -> list[Any]:
    if (
        not np.iterable(values)
        or isinstance(values, str | Mapping)
        or not len(some := listed(f"grid: {name!r}", values, MAX_CASES))
    ):
        raise ValueError(f"grid: {name!r} needs a list of values, not {values!r}")
    return [np.asarray(v).item() if getattr(v, "shape", None) == () else v for v in some]


def _columns(name: Any, values: Any) -> tuple[str, dict[str, list[Any]]]:
    if isinstance(name, tuple) and name:
        rows = [_listed(name, row) for row in _listed(name, values)]
        if any(len(row) != len(name) for row in rows):
            raise ValueError(f"grid: each value of {name!r} needs {len(name)} entries, not {rows}")
        return name[0], {key: [row[i] for row in rows] for i, key in enumerate(name)}
    if isinstance(values, Mapping) and values:
        return name, {key: _listed(key, column) for key, column in values.items()}
    return name, {name: _listed(name, values)}


def _key(name: str, env_fields: set[str], agent_fields: set[str]) -> Key:
    keys = {f"env_{f}": Key(f"env_{f}", True, f) for f in sorted(env_fields)}
    keys |= {f"agent_{f}": Key(f"agent_{f}", False, f) for f in sorted(agent_fields)}
    keys |= {
        f: Key(f, f in env_fields, f)
        for f in sorted((env_fields ^ agent_fields) - reserved_names())
    }
    if name in keys:
        return keys[name]
    if prefixed := [repr(key) for key in (f"env_{name}", f"agent_{name}") if key in keys]:
        raise ValueError(f"grid: the key {name!r} is ambiguous; write {' or '.join(prefixed)}")
    raise unknown("grid key", name, keys)


def _check_axis(axis: Axis) -> None:
    if (
        not isinstance(axis.name, str)
        or not axis.name.isidentifier()
        or axis.name in reserved_names()
    ):
        raise ValueError(f"grid: {axis.name!r} cannot name a dimension; use another plain word")
    lengths = {key.name: len(values) for key, values in axis.columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"grid: keys that move together need as many values, not {lengths}")
    label, count = Counter(axis.coordinates()[axis.name].tolist()).most_common(1)[0]
    if count > 1:
        hint = "; give linked keys a dimension of their own" if len(lengths) > 1 else ""
        raise ValueError(f"grid: {axis.name!r} repeats the value {label!r}{hint}")


def labels_for(values: list[Any]) -> np.ndarray:
    """A key's values as a coordinate: numbers if they all are, and otherwise text."""
    plain = all(isinstance(value, bool | int | float) for value in values)
    return np.array(
        values if plain else [str(tuple(v) if isinstance(v, list) else v) for v in values]
    )

"""A grid for each learner. Each of its points becomes a learner with a label of its own."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from scaljax.agents.base import Agent
from scaljax.agents.restarted import all_settings
from scaljax.core.checks import unknown
from scaljax.store.identity import describe
from scaljax.study.grid import HORIZON, Axis, Key, axes_of, require_few_cases, values_at

LEARNER = "learner"
"""The coordinate along `agent` that holds the label which the user gave."""
TAKEN = (LEARNER, "setting", "trials")
"""The coordinates that own grids and tuning add to the results."""


class Setting(NamedTuple):
    """A learner at one point of its own grid."""

    learner: str
    values: dict[Key, Any]
    agent: Agent
    reason: str = ""
    """Why the learner refuses these values."""

    @property
    def text(self) -> str:
        """The values, as in "span=2.0, delta=0.1"."""
        return ", ".join(f"{key.name}={text_of(value)}" for key, value in self.values.items())


def own_axes(spaces: Any, classes: Mapping[str, list[type]]) -> dict[str, list[Axis]]:
    """The checked grid of each learner that has one."""
    if not isinstance(spaces, Mapping):
        raise ValueError(f"spaces must map a learner's label to its own grid, not {spaces!r}")
    for label in spaces:
        if label not in classes:
            raise unknown("learner in spaces", label, classes)
    found = {}
    for label in (label for label in classes if label in spaces):
        try:
            found[label] = axes_of(spaces[label], classes[label], [])
        except ValueError as error:
            raise ValueError(f"spaces: {label}: {error}") from None
    return {label: axes for label, axes in found.items() if axes}


def check_apart(spaces: Mapping[str, list[Axis]], shared: list[Axis]) -> None:
    """Refuse a key that is both in a learner's own grid and in the grid of all."""
    names = {name for axis in shared for name in axis.coordinates()}
    keys = [key for axis in shared for key in axis.columns if not key.on_env]
    fields = {key.name if key == HORIZON else key.field for key in keys}
    if spaces and (taken := names.intersection(TAKEN)):
        raise ValueError(f"grid: {min(taken)!r} is taken by spaces; put env_ or agent_ in front")
    for label, axes in spaces.items():
        for key in (key for axis in axes for key in axis.columns):
            if key.field in fields:
                raise ValueError(f"spaces: {label}: {key.field!r} is in the grid too; keep one")
            if key.name in (*names, *TAKEN):
                raise ValueError(
                    f"spaces: {label}: {key.name!r} is taken; write 'agent_{key.name}'"
                )


def settings_of(
    agents: Mapping[str, Agent], spaces: Mapping[str, list[Axis]], skip_invalid: bool
) -> dict[str, Setting]:
    """Each learner at each point of its grid, by label. One that has no grid keeps its label."""
    require_few_cases(sum(math.prod(map(len, axes)) for axes in spaces.values()))
    settings = {}
    for learner, agent in agents.items():
        axes = spaces.get(learner, [])
        for place in product(*(range(len(axis)) for axis in axes)):
            values = values_at(axes, place)
            setting = _setting(learner, agent, values)
            label = f"{learner}, {setting.text}" if values else learner
            if setting.reason and not skip_invalid:
                raise ValueError(f"spaces: {label}: {setting.reason}")
            if label in settings:
                raise ValueError(f"spaces: the label {label!r} would appear twice")
            settings[label] = setting
    return settings


def _setting(learner: str, agent: Agent, values: dict[Key, Any]) -> Setting:
    try:
        made = agent.replace(**{key.field: v for key, v in values.items()}) if values else agent
    except ValueError as error:
        return Setting(learner, values, agent, str(error))
    # As the learner holds them, so that 1 and 1.0 get one label.
    return Setting(learner, {key: all_settings(made)[key.field] for key in values}, made)


def coordinates_of(settings: Mapping[str, Setting]) -> dict[str, np.ndarray]:
    """The learner and each key along `agent`, with NaN or "" for a learner without that key."""
    rows = [{key.name: v for key, v in setting.values.items()} for setting in settings.values()]
    coordinates = {LEARNER: np.array([setting.learner for setting in settings.values()])}
    for name in dict.fromkeys(name for row in rows for name in row):
        if all(is_number(row[name]) for row in rows if name in row):
            coordinates[name] = np.array([row.get(name, np.nan) for row in rows], float)
        else:
            coordinates[name] = np.array([text_of(row.get(name, "")) for row in rows])
    return coordinates


def described(axes: list[Axis]) -> dict[str, Any]:
    """A learner's grid as JSON data, by field."""
    return {key.field: describe(values) for axis in axes for key, values in axis.columns.items()}


def is_number(value: Any) -> bool:
    """Whether a value has a place on a scale. True and False have none."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def text_of(value: Any) -> str:
    """A computed number keeps four digits of its distance from a whole one, as in 0.99996838."""
    if isinstance(value, float) and math.isfinite(value):
        value = float(f"{value:.14g}")
        if value != float(f"{value:.10g}") and (distance := abs(value - round(value))):
            value = round(value, 3 - math.floor(math.log10(distance)))
    return " ".join(str(value).split())

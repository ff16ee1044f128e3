"""What is known of an environment: its table and its solution. No learner sees either."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr
from jaxtyping import Float, Int

from scaljax.core.checks import warn
from scaljax.envs.base import Environment, Optimum
from scaljax.envs.colosseum import FrozenLake, SimpleGrid
from scaljax.envs.estimate import Estimate, estimated, inputs
from scaljax.envs.finite import FiniteMDP
from scaljax.envs.grid import BoxEnvironment
from scaljax.envs.rooms import Rooms
from scaljax.envs.switching import Switching
from scaljax.envs.tables.alias import AliasSampler
from scaljax.envs.tables.slots import Support
from scaljax.envs.tables.table import Table
from scaljax.planning.errors import Unsolved


class Model:
    """What is known of `env`. Only a finite MDP has a table, and the facts that follow from one."""

    def __init__(self, env: Environment) -> None:
        self.env = env
        self._mdp = env if isinstance(env, FiniteMDP) else None
        self.has_table = self._mdp is not None
        """Whether the engine samples a table, and not the class's own code. Asking builds none."""
        self.changes: Int[np.ndarray, " changes"] = np.zeros(0, int)
        """The numbers of steps after which another MDP is in force. They end the stages."""
        self.order: Int[np.ndarray, " stages"] = np.zeros(1, int)
        """For each stage, which of `mdps` is in force."""

    @property
    def mdps(self) -> list["Model"]:
        """What is known of each MDP that is ever in force."""
        return [self]

    def in_force(self, step: int) -> "Model":
        """What is known of the MDP of a step. The first step is 1."""
        return self.mdps[self.order[self.changes.searchsorted(step)]]

    @property
    def tables(self) -> list[Table]:
        """Those of `mdps`, if they have any."""
        return [mdp.table for mdp in self.mdps if mdp.table]

    @property
    def support(self) -> Support | None:
        """The successors on which all `tables` are laid out, if there are several."""
        return None

    def sampler(self) -> AliasSampler | None:
        """The simulator of `tables`."""
        return AliasSampler.of(self.table) if self.table else None

    @property
    def table(self) -> Table | None:
        """The transitions, and the rewards as a learner is paid them."""
        return self._mdp.table if self._mdp else None

    @property
    def visible(self) -> Environment:
        """The environment as a learner meets it: its visible states, and its shifted rewards."""
        return self._mdp.for_learner() if self._mdp else self.env

    @property
    def visible_states(self) -> Int[np.ndarray, " n"] | None:
        """The states that a learner sees, in increasing order, or None for all."""
        return self._mdp.shown_states if self._mdp else None

    @property
    def unreachable_states(self) -> Int[np.ndarray, " n"]:
        """The visible states that no policy is known to reach from the start."""
        return self._mdp.unreachable_states() if self._mdp else np.zeros(0, int)

    @property
    def tiles(self) -> Int[np.ndarray, "S 2"] | None:
        """The row and the column of each state, if each has a tile of its own."""
        mdp = self._mdp and self._mdp._original
        return mdp.tiles if isinstance(mdp, Rooms | SimpleGrid | FrozenLake) else None

    def names(self, kind: str, count: int) -> list[str]:
        """What it calls each "state", "action" or "axis", if it gives them names."""
        env, attribute = self._mdp._original if self._mdp else self.env, f"{kind}_names"
        if (given := getattr(env, attribute, None)) is None:
            return []
        listed = np.iterable(given) and not isinstance(given, str | Mapping | set)
        if not listed or len(names := [str(name) for name in given]) not in (0, count):
            owner = type(env).__name__
            warn(f"{owner}.{attribute} does not list {count} names, so numbers stand in")
            return []
        return [name.replace("\0", "␀") for name in names]  # A netCDF string ends at a null.

    @property
    def reward_shift(self) -> float:
        """What is added to each reward for the learner, and taken off again in all results."""
        return self._mdp.reward_shift if self._mdp else 0.0

    @property
    def reward_map(self) -> tuple[float, float] | None:
        """(offset, scale) with given reward = offset + scale · reported reward, if one is set."""
        return self._mdp.reward_map if self._mdp else None

    @property
    def optimum(self) -> Optimum:
        """The optimal gain and bias span, with NaN for what is unknown or undefined."""
        return self._attempt[0]

    @property
    def why_unsolved(self) -> str:
        """Why solving it failed, if it did."""
        return self._attempt[1]

    @cached_property
    def _attempt(self) -> tuple[Optimum, str]:
        try:
            return self.env.optimum() or Optimum(math.nan), ""
        except Unsolved as error:
            return Optimum(math.nan), str(error)

    @property
    def wants_estimate(self) -> bool:
        """Whether the optimum is unknown, and the user has asked for an estimate of it."""
        asked = isinstance(self.env, BoxEnvironment) and bool(self.env.estimate_optimum)
        return asked and math.isnan(self.optimum.gain)

    def estimate(self) -> Estimate:
        """That estimate, which may take minutes. No run depends on it."""
        return estimated(*self._asked)

    def estimate_inputs(self) -> tuple[list[Any], ClosedJaxpr]:
        """All that it depends on: some numbers and arrays, and the task's traced code."""
        return inputs(*self._asked)

    @property
    def _asked(self) -> tuple[BoxEnvironment, float]:
        assert isinstance(self.env, BoxEnvironment) and self.env.estimate_optimum
        return self.env, float(self.env.estimate_optimum)

    @property
    def gaps(self) -> Float[np.ndarray, "S A"] | None:
        """The Bellman gaps, with NaN for pairs that cannot be played, or None if unknown."""
        try:
            return self.table.solution.gaps if self.table else None
        except Unsolved:
            return None


class ChangingModel(Model):
    """Its MDPs share their visible states and their unit. It has no one table, gain or gaps."""

    env: Switching

    def __init__(self, env: Switching) -> None:
        super().__init__(env.envs[0])
        self.env = env
        _, self.order, self.changes = env.timetable

    @cached_property
    def mdps(self) -> list[Model]:
        return [Model(mdp) for mdp in self.env.timetable.mdps]

    @property
    def table(self) -> None:
        return None

    @property
    def unreachable_states(self) -> Int[np.ndarray, " n"]:
        return np.unique(np.concatenate([env.unreachable_states() for env in self.env.distinct]))

    @property
    def support(self) -> Support:
        return self.env.support

    def sampler(self) -> AliasSampler:
        return self.env.sampler

    @property
    def visible(self) -> Environment:
        return self.env.for_learner()


def model_of(env: Environment) -> Model:
    """What is known of `env`. It is no attribute, since a user's class may have a field `model`."""
    if not isinstance(env, Switching):
        return Model(env)
    return ChangingModel(env) if len(env.timetable.changes) else Model(env.envs[0])

"""Finite MDPs that take turns."""

import hashlib
import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from scaljax.core.checks import listed, rising_steps
from scaljax.envs.base import Environment, Optimum
from scaljax.envs.cloned import Cloned
from scaljax.envs.colosseum import Gridworld
from scaljax.envs.finite import BuiltOnAnother, FiniteMDP
from scaljax.envs.rooms import Rooms
from scaljax.envs.tables.alias import StepNoise
from scaljax.envs.tables.noise import Normal
from scaljax.envs.tables.slots import Support
from scaljax.envs.tables.stacked import StackedSampler
from scaljax.envs.tables.table import Table
from scaljax.planning.errors import Unsolved

_MAX_ENVS = 10**6


class Timetable(NamedTuple):
    """The stages of a run. A switch between equal MDPs begins no new one."""

    mdps: list[FiniteMDP]
    """Each once, with all the states that a run can have reached by its turn."""
    order: Int[np.ndarray, " stages"]
    """The MDP of each stage."""
    changes: Int[np.ndarray, " changes"]
    """The steps played before each stage but the first."""


@dataclass(frozen=True, eq=False, repr=False)
class Switching(Environment):
    """Finite MDPs that are in force one after another. The state carries over, and no learner is
    told of a change.

    With g_t the optimal gain of the MDP of step t, `regret` is Σ (g_t − r_t), and `gap_regret` adds
    up each step's gap in that MDP. The true span, as in `span="true"`, is the largest of theirs.

    Args:
        envs: the MDPs. They must have the same states, actions, `r_max` and rescaling. A run
            begins in the start of the first.
        at: for each MDP but the first, the number of steps after which it is in force.

    >>> env = sj.envs.Switching([sj.envs.TwoState(0.1), sj.envs.TwoState(0.05)], at=[500])
    >>> results = sj.run(sj.agents.UCRL2(), env, horizon=1000, seeds=2)
    >>> results["stage_start"].values.tolist(), results["stage_gain"].values.round(2).tolist()
    ([0.0, 500.0], [0.6, 0.67])
    """

    envs: Any
    at: Any

    _changes_in_time = True

    def __post_init__(self) -> None:
        if not np.iterable(self.envs) or isinstance(self.envs, str | dict | set):
            raise ValueError(f"Switching: envs must be a list of finite MDPs, not {self.envs!r}")
        envs = tuple(listed("Switching: envs", self.envs, _MAX_ENVS))
        at = rising_steps("Switching: at", self.at)
        vars(self).update(envs=envs, at=at)
        for number, env in enumerate(envs):
            if not isinstance(env, FiniteMDP):
                raise ValueError(
                    f"Switching: envs[{number}] must be a finite MDP that does not change, "
                    f"not {env!r}"
                )
        if len(at) != len(envs) - 1:
            raise ValueError(
                f"Switching: at needs one time fewer than there are envs, but has {len(at)} for "
                f"{len(envs)}"
            )
        numbers = {id(env): number for number, env in reversed(list(enumerate(envs)))}
        for number in sorted(numbers.values()):
            if difference := _difference(envs[0], envs[number]):
                raise ValueError(f"Switching: envs[0] and envs[{number}] {difference}")
        gaussian = {isinstance(e.table.noise, Normal) for e in envs if e.table.noise is not None}
        if len(gaussian) > 1:
            raise ValueError(
                "Switching: if one of envs has Gaussian reward_noise, the others must have "
                "Gaussian noise or none"
            )

    @cached_property
    def distinct(self) -> list[FiniteMDP]:
        """Each object in `envs` once, since a long list may go round a few."""
        return list({id(env): env for env in self.envs}.values())

    @cached_property
    def timetable(self) -> Timetable:
        """Which MDP is in force when."""
        contents = {id(env): _content(env.table) for env in self.distinct}
        mdps: list[FiniteMDP] = []
        order, reached = [], self.envs[0].table.start > 0
        numbers: dict[tuple[bytes, bytes], int] = {}
        for env in self.envs:
            key = contents[id(env)], reached.tobytes()
            if key not in numbers:
                mdp = _entered_from(env, reached)
                after = contents[id(env)], mdp.table.reachable.tobytes()
                numbers[key] = numbers.setdefault(after, len(mdps))
                mdps += [mdp] if numbers[key] == len(mdps) else []
            order.append(numbers[key])
            reached = mdps[order[-1]].table.reachable
        differs = np.diff(order) != 0
        changes = np.array(self.at, np.int64)[differs]
        return Timetable(mdps, np.array(order)[np.r_[True, differs]], changes)

    @cached_property
    def support(self) -> Support:
        """The successors that each pair has in some MDP."""
        return Support.of([mdp.table for mdp in self.timetable.mdps])

    @cached_property
    def sampler(self) -> StackedSampler:
        """The simulator, built on first use."""
        return StackedSampler.over([mdp.table for mdp in self.timetable.mdps], self.support)

    @property
    def num_states(self) -> int:
        return self.envs[0].num_states

    @property
    def num_actions(self) -> int:
        return self.envs[0].num_actions

    @property
    def r_max(self) -> float:  # type: ignore[override]
        return self.envs[0].r_max

    @cached_property
    def branching(self) -> int:
        return max(env.branching for env in self.envs)

    @cached_property
    def bounded_rewards(self) -> bool:  # type: ignore[override]
        return all(env.bounded_rewards for env in self.envs)

    def allowed_actions(self) -> np.ndarray | None:
        return self.envs[0].allowed_actions()

    def for_learner(self) -> "Switching":
        """With each MDP as learners meet it."""
        return self if self.envs[0].for_learner() is self.envs[0] else self._visible

    @cached_property
    def _visible(self) -> "Switching":
        return Switching([env.for_learner() for env in self.envs], self.at)

    def optimum(self) -> Optimum:
        """The largest span. The gain is NaN, unless all the MDPs are equal."""
        mdps, order, changes = self.timetable
        optima = []
        for number, mdp in enumerate(mdps):
            try:
                optima.append(mdp.optimum())
            except Unsolved as error:
                step = np.r_[0, changes][np.argmax(order == number)] + 1
                raise Unsolved(f"in the MDP in force from step {step:,}, {error}") from None
        return Optimum(math.nan if len(changes) else optima[0].gain, max(o.span for o in optima))

    def _corrections(self, method: str) -> Iterator[str]:
        yield from {name for mdp in self.timetable.mdps for name in mdp._corrections(method)}

    # For calls by hand, the state is the steps played and the MDP's own state.
    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.zeros((), int), self.sampler.reset(key)

    def noise(self, key: Array) -> StepNoise:
        return self.sampler.noise(key)

    def observe(self, state: tuple[Array, Array]) -> Array:
        return state[1]

    def step(
        self, state: tuple[Array, Array], action: Array, noise: StepNoise
    ) -> tuple[Any, Array]:
        t, (_, order, changes) = jnp.asarray(state[0]), self.timetable
        stage = (t >= np.minimum(changes, jnp.iinfo(t.dtype).max)).sum()
        sampler = self.sampler.in_force(jnp.asarray(order)[stage])
        following, reward = sampler.step(state[1], action, noise)
        return (t + 1, following), reward - self.envs[0].reward_shift

    def __repr__(self) -> str:
        shown = [*map(repr, self.envs[:4]), *(["..."] if len(self.envs) > 4 else [])]
        return f"Switching([{', '.join(shown)}], at={reprlib.repr(list(self.at))})"


def _difference(first: FiniteMDP, other: FiniteMDP) -> str:
    """What keeps one MDP from taking over from another, if anything."""
    shapes = [(env.num_states, env.num_actions) for env in (first, other)]
    if shapes[0] != shapes[1]:
        return f"must have one shape, but their (states, actions) are {shapes[0]} and {shapes[1]}"
    if first.r_max != other.r_max:
        return f"must have one r_max, not {first.r_max:g} and {other.r_max:g}"
    units = [(env.reward_map or (0, 1), env.reward_shift) for env in (first, other)]
    if units[0] != units[1]:
        return (
            "are rescaled in different ways; bring the rewards of all into [0, r_max] by one map "
            "of your own, and leave out `rescale`"
        )
    if not np.array_equal(first.table.model.allowed, other.table.model.allowed):
        return "must allow the same actions"
    if not np.array_equal(first.shown_states, other.shown_states):  # type: ignore[arg-type]
        return "hide different states; leave out hide_unreachable"
    first, other = first._original, other._original
    if isinstance(first, Cloned) and isinstance(other, Cloned) and first.copies == other.copies:
        return _difference(first.env, other.env)
    tiles = [env.tiles for env in (first, other) if isinstance(env, Rooms | Gridworld)]
    if len(tiles) == 2 and not np.array_equal(tiles[0], tiles[1]):
        return "must have the same free tiles, or a state would be another tile after the change"
    for kind, count in zip(("state", "action"), shapes[0], strict=True):
        numbers = tuple(map(str, range(count)))
        names = {tuple(getattr(env, f"{kind}_names", numbers)) for env in (first, other)}
        if len(names - {numbers, ()}) > 1:
            return f"must name their {kind}s alike, and list them in one order"
    return ""


def _content(table: Table) -> bytes:
    """A digest of all that a table plays, apart from its start."""
    rows = table.model.transitions
    parts = [rows.indptr, rows.indices, rows.data, table.model.rewards, table.outcome_rewards]
    arrays = (np.asarray(part, float) for part in jax.tree.leaves([parts, table.noise]))
    described = [type(table.noise), table.outcome_rewards is None]
    return hashlib.sha256(
        b"".join([repr(described).encode(), *map(np.ndarray.tobytes, arrays)])
    ).digest()


def _entered_from(env: FiniteMDP, states: np.ndarray) -> FiniteMDP:
    """The MDP, to be solved on all that can be reached from these states."""
    if np.array_equal(env.table.model.reachable(states), env.table.reachable):
        return env
    return _Entered(env, states)


@dataclass(frozen=True, eq=False, repr=False)
class _Entered(BuiltOnAnother):
    """An MDP that a run enters in any of some states, and not at its own start."""

    env: Any
    states: np.ndarray

    def tabulate(self) -> Table:
        return replace(self.env.table, start=self.states / self.states.sum())

"""What all finite MDPs share: a table, from which their solution and simulator follow."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, final

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from scaljax.core import memory
from scaljax.envs.base import Environment, Optimum
from scaljax.envs.tables.alias import AliasSampler, StepNoise, needs_64_bits
from scaljax.envs.tables.laws import Bernoulli, RewardLaw, law_of
from scaljax.envs.tables.table import Table
from scaljax.planning.diameter import longest_journey
from scaljax.planning.exact import Solved

BYTES_PER_OUTCOME = 200
"""The peak memory of building and solving a table, for each stored transition."""
MAX_OUTCOMES = 10**9
"""The most transitions that a built-in MDP may have, however much memory is free."""


def require_room(outcomes: int, what: str, advice: str, each: int = BYTES_PER_OUTCOME) -> None:
    """Refuse an MDP with too many transitions, before any of it is built."""
    if outcomes > MAX_OUTCOMES:
        raise ValueError(
            f"{what} would need about {memory.size(each * outcomes)} of memory for "
            f"{outcomes:,} transitions, and the limit is {MAX_OUTCOMES:,} transitions; {advice}"
        )
    memory.require(each * outcomes, what, advice)


@dataclass(frozen=True, eq=False, repr=False)
class FiniteMDP(Environment):
    """An environment whose transitions and rewards are known."""

    reward_noise: Any = field(default=None, kw_only=True)
    """The law of the rewards around their means: `Gaussian`, `Discrete` or "bernoulli"."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # Stored work names the Bernoulli law by its short form.
        law = self._law
        object.__setattr__(self, "reward_noise", "bernoulli" if law == Bernoulli() else law)

    @property
    def _law(self) -> RewardLaw | None:
        return law_of(f"{type(self).__name__}: reward_noise", self.reward_noise)

    @property
    def _original(self) -> "FiniteMDP":
        """The MDP that knows what the states and the actions stand for."""
        return self

    def _require_room_for_noise(self) -> None:
        """Refuse Gaussian noise where it would take the place of rewards listed apart."""

    @abstractmethod
    def tabulate(self) -> Table:
        """Build the table from the fields."""

    @cached_property
    def table(self) -> Table:
        """The sparse description, built on first use."""
        return self.tabulate() if self._law is None else self._law.on(self.tabulate())

    @cached_property
    def sampler(self) -> AliasSampler:
        """The simulator, built on first use."""
        return AliasSampler.of(self.table)

    @property
    def num_states(self) -> int:
        return self.table.model.rewards.shape[0]

    @property
    def num_actions(self) -> int:
        return self.table.model.rewards.shape[1]

    @property
    def branching(self) -> int:
        return self.table.width

    @property
    def bounded_rewards(self) -> bool:  # type: ignore[override]
        return self.table.bounded

    @property
    def transitions(self) -> Float[np.ndarray, "S A S"]:
        """p(s′|s, a) as a new dense array. An action that is not allowed stays put."""
        shape = (self.num_states, self.num_actions, self.num_states)
        memory.require(8 * np.prod(shape, dtype=float), f"dense transitions {shape}", "do without")
        return self.table.model.transitions.toarray().reshape(shape)

    @property
    def rewards(self) -> Float[np.ndarray, "S A"]:
        """The mean reward of each pair. With `reward_shift` added, it lies in [0, r_max]."""
        return self.table.model.rewards - self.reward_shift

    @property
    def _keeps_unit(self) -> bool:
        """Whether the table's map of the rewards is a shift that only the learner sees."""
        return False

    @property
    def reward_shift(self) -> float:
        """What is added to each reward for the learner, and taken off again in all results."""
        return abs(self.table.offset) if self._keeps_unit else 0.0

    @property
    def reward_map(self) -> tuple[float, float] | None:
        """(offset, scale) with given reward = offset + scale · reported reward, if one is set."""
        return (0.0, 1.0) if self._keeps_unit else self.table.reward_map

    @property
    def _solution(self) -> Solved:
        solved = self.table.solution
        return replace(solved, gain=solved.unscaled_gain) if self.reward_shift else solved

    def allowed_actions(self) -> np.ndarray | None:
        allowed = self.table.model.allowed
        return None if allowed.all() else allowed.copy()

    @property
    def shown_states(self) -> Int[np.ndarray, " n"] | None:
        """The states that are visible to a learner, in increasing order, or None for all."""
        return None

    def for_learner(self) -> "FiniteMDP":
        """The MDP as learners meet it: state i is `shown_states[i]`, and rewards are shifted."""
        return self if self.shown_states is None and not self.reward_shift else self._visible

    @cached_property
    def _visible(self) -> "FiniteMDP":
        visible = self.shown_states
        table = self.table if visible is None else self.table.within(np.asarray(visible))
        return VisibleMDP(table, self.r_max)

    def unreachable_states(self) -> Int[np.ndarray, " n"]:
        """The visible states that no policy reaches from the start."""
        states = np.flatnonzero(~self.table.reachable)
        return states if self.shown_states is None else np.intersect1d(states, self.shown_states)

    def optimum(self) -> Optimum:
        return Optimum(self._solution.gain, self._solution.span)

    def _corrections(self, method: str) -> Iterator[str]:
        if method == "step" and needs_64_bits(self.table):
            yield "rare events"

    # The engine samples the table directly, so these three cannot be overridden.
    @final
    def reset(self, key: Array) -> Array:
        return self.sampler.reset(key)

    @final
    def noise(self, key: Array) -> StepNoise:
        return self.sampler.noise(key)

    @final
    def step(self, state: Array, action: Array, noise: StepNoise) -> tuple[Array, Array]:
        state, reward = self.sampler.step(state, action, noise)
        return state, reward - self.reward_shift if self.reward_shift else reward

    def __repr__(self) -> str:
        """It labels results, so `reward_noise` comes last, and only if it was set."""
        listed = {f.name: f for f in fields(self) if f.repr}
        if (law := listed.pop("reward_noise", None)) and self.reward_noise != law.default:
            listed[law.name] = law
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in listed)
        return f"{type(self).__qualname__}({settings})"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__repr__ is FiniteMDP.__repr__:  # `dataclass` replaces one that is only inherited.
            cls.__repr__ = FiniteMDP.__repr__  # type: ignore[method-assign]
        if own := {"reset", "noise", "step", "observe"} & vars(cls).keys():
            raise TypeError(
                f"{cls.__name__} cannot override `{min(own)}` of a finite MDP, which is sampled "
                f"from its table; build a TabularMDP or subclass Environment"
            )


class BuiltOnAnother(FiniteMDP):
    """An MDP whose rewards are in the unit of the MDP in its field `env`."""

    env: Any

    @property
    def r_max(self) -> float:  # type: ignore[override]
        return self.env.r_max

    @property
    def _keeps_unit(self) -> bool:
        return self.env._keeps_unit


@dataclass(frozen=True, eq=False, repr=False)
class VisibleMDP(FiniteMDP):
    """What a learner sees of an MDP that hides some of its states, or shifts its rewards."""

    part: Table
    r_max: float = 1.0

    def tabulate(self) -> Table:
        return self.part

    def __repr__(self) -> str:
        return f"<the {self.num_states} visible states of an MDP with {self.num_actions} actions>"


def solve(env: Environment) -> Solved:
    """The optimal `gain`, `bias`, `span`, `policy` and `gaps` of the finite MDP `env`, in float64.

    `unscaled_gain` and `unscaled_span` are in the units of the rewards before `rescale`.
    Raises a ValueError if the states reachable from the start have no single optimal gain.

    >>> solution = sj.solve(sj.envs.TwoState(theta=0.1, epsilon=0.05))
    >>> round(solution.gain, 9), round(solution.span, 9)
    (0.6, 4.0)
    """
    return finite(env, "solve")._solution


def diameter(env: Environment) -> float:
    """The longest expected journey between two visible states of `env`, or infinity.

    >>> round(sj.diameter(sj.envs.TwoState(theta=0.1)), 6)
    10.0
    """
    return longest_journey(finite(env, "diameter").for_learner().table.model)


def finite(env: Environment, caller: str) -> FiniteMDP:
    """`env`, or a ValueError that says that `caller` needs a finite MDP."""
    if getattr(env, "_changes_in_time", False):
        raise ValueError(f"{caller} needs an MDP that does not change; give it one of `env.envs`")
    if not isinstance(env, FiniteMDP):
        raise ValueError(f"{caller} needs a finite MDP with known transitions, not {env!r}")
    return env

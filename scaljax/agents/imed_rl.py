"""IMED-RL, which plays the action that could most plausibly be the best."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from scaljax.agents.base import Agent, StepAgent, Transition
from scaljax.agents.problem import Problem, mask_of
from scaljax.core.checks import Count
from scaljax.core.memory import require
from scaljax.core.xla import add, read, write
from scaljax.envs.base import Environment
from scaljax.envs.model import model_of
from scaljax.envs.tables.noise import Coin, Lotteries
from scaljax.envs.tables.table import Table
from scaljax.planning.iteration import TIE

TOLERANCE = 1e-3
MAX_SWEEPS = 3000


class Histograms(NamedTuple):
    """Each pair's samples, with one more that is not a visit: r_max/2, and a uniform successor."""

    visits: Int[Array, "S A"]
    successors: Float[Array, "S A S"]
    rewards: Float[Array, "S A R"]
    """The distinct rewards, in order of first sight."""
    reward_counts: Float[Array, "S A R"]
    bias: Float[Array, " S"]


@dataclass(frozen=True, kw_only=True)
class IMEDRL(StepAgent):
    """Pesquerel and Maillard (2022): at each step, the action of least N·K + ln N.

    h solves the empirical MDP on the actions with N ≥ ln²(max N of their state). With φ* the
    largest r̄ + p̂·h of the current state, M = r_max + max h, and R and S′ independent,

        K = max over 0 ≤ x ≤ 1/(M − φ*) of E ln(1 − x·(R + h(S′) − φ*)).

    Args:
        offset: add ln(M/r_max) to K for the actions below φ*, as the authors' code does.
        reward_values: the most distinct rewards that a pair can pay. A finite MDP tells this
            itself. A seed that sees more fails, with a memory that is NaN.

    >>> sj.agents.IMEDRL().prepare(sj.envs.ThreeState())
    IMEDRL(offset=False, reward_values=2)
    """

    needs_finite_diameter = True
    assumes_bounded_rewards = True
    offset: bool = False
    reward_values: Count | None = None

    def prepare(self, env: Environment) -> Agent:
        if not env.bounded_rewards:
            raise ValueError(
                f"IMEDRL: its index needs rewards in [0, r_max], and those of {env!r} have "
                f"Gaussian or other unbounded noise"
            )
        values = self.reward_values
        if tables := model_of(env).tables:
            values = max(values or 1, _distinct_rewards(tables))
        elif values is None:
            raise ValueError(
                f"IMEDRL counts each distinct reward, and the reward law of {env!r} is unknown. If "
                f"no pair pays more than k distinct rewards, set reward_values=k; continuous "
                f"rewards cannot be counted"
            )
        size = 32 * env.num_states * env.num_actions * (env.num_states + 2 * values)
        require(size, "IMEDRL's histograms", "use fewer states, cells or reward_values")
        return self.replace(reward_values=values)

    def init(self, problem: Problem) -> Histograms:
        if self.reward_values is None:
            raise ValueError("IMEDRL: set reward_values, or call `prepare(env)` first")
        states = problem.num_states
        first = jnp.zeros((*problem.shape, self.reward_values + 1)).at[..., 0].set(1)
        uniform = jnp.full((*problem.shape, states), 1 / states, float)
        visits = jnp.zeros(problem.shape, int)
        return Histograms(visits, uniform, first * problem.r_max / 2, first, jnp.zeros(states))

    def indices(self, problem: Problem, memory: Histograms, state: ArrayLike) -> Float[Array, " A"]:
        """N·K + ln N for each action of a state, which is −∞ for one never tried."""
        h = memory.bias
        visits = read(memory.visits, state).astype(float)
        p = read(memory.successors, state) / (visits[:, None] + 1)
        shares = read(memory.reward_counts, state) / (visits[:, None] + 1)
        rewards = read(memory.rewards, state)
        phi = (shares * rewards).sum(-1) + (p * h).sum(-1)
        best = jnp.where(read(mask_of(problem), state), phi, -jnp.inf).max()
        most = problem.r_max + h.max()
        excess = (rewards[..., None] + h - best) / (most - best)
        k = _divergence(shares[..., None] * p[:, None], jnp.minimum(excess, 1))
        k += jnp.log(most / problem.r_max) if self.offset else 0
        return jnp.where(phi >= best - TIE * problem.r_max, 0, visits * k) + jnp.log(visits)

    def act(self, problem: Problem, memory: Histograms, state: Array, key: Array) -> Array:
        merit = -problem.r_max * self.indices(problem, memory, state)
        return problem.greedy(jnp.broadcast_to(merit, problem.shape), state, key)

    def update(self, problem: Problem, memory: Histograms, step: Transition) -> Histograms:
        pair = step.state, step.action
        matches = read(memory.rewards, *pair) == step.reward
        fits = matches | (read(memory.reward_counts, *pair) == 0)
        slot = fits.argmax()
        visits = add(memory.visits, 1, *pair)
        successors = add(memory.successors, 1, *pair, step.next_state)
        with jax.debug_nans(False):  # The NaN fails the seed only if the reward has no slot.
            reward = jnp.where(fits.any(), step.reward, jnp.nan)
        memory = Histograms(
            visits,
            successors,
            write(memory.rewards, reward, *pair, slot),
            add(memory.reward_counts, 1, *pair, slot),
            memory.bias,
        )
        allowed = mask_of(problem)
        skeleton = allowed & (visits >= jnp.log(jnp.maximum(visits.max(1, keepdims=True), 1)) ** 2)
        untried = (read(allowed, step.next_state) & (read(visits, step.next_state) == 0)).any()

        def sweep(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            h, _, number = carry
            new = jnp.where(skeleton, self.action_values(memory._replace(bias=h)), -jnp.inf).max(1)
            new -= new.min()
            moving = jnp.abs(new - h).max() >= TOLERANCE * problem.r_max
            return new, moving & (number < MAX_SWEEPS), number + 1

        start = memory.bias, ~untried, jnp.int32(1)
        h, _, _ = lax.while_loop(lambda carry: carry[1], sweep, start)
        return memory._replace(bias=h)

    def action_values(self, memory: Histograms) -> Array:
        paid = (memory.reward_counts * memory.rewards).sum(-1)
        return (paid + (memory.successors * memory.bias).sum(-1)) / (memory.visits + 1)


def _divergence(p: Float[Array, "A R S"], z: Float[Array, "A R S"]) -> Float[Array, " A"]:
    """max over 0 ≤ y ≤ 1 of Σ p·ln(1 − y·z), for z ≤ 1.

    The sum is concave. Newton's method finds where its slope vanishes, within a bracket that is
    halved whenever a step would leave it.
    """
    p, z = p.reshape(len(p), -1), z.reshape(len(z), -1)

    def slope_and_bend(y: Array) -> tuple[Array, Array]:
        w = z / (1 - y[:, None] * z)
        return -(p * w).sum(-1), (p * w * w).sum(-1)

    def unfinished(carry: tuple[Array, ...]) -> Array:
        *_, moving, number = carry
        return moving & (number < 64)

    def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        y, low, high, _, number = carry
        slope, bend = slope_and_bend(y)
        low, high = jnp.where(slope > 0, y, low), jnp.where(slope > 0, high, y)
        with jax.debug_nans(False):  # Where the sum is flat this is 0/0, and the bracket is halved.
            newton = y + slope / bend
        new = jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        # The top is about slope²/(2·bend) higher.
        moving = (slope * slope > 1e-14 * bend) & (high - low > 1e-12)
        return new, low, high, moving.any(), number + 1

    end = jnp.full(len(p), 1 - 2**12 * jnp.finfo(p.dtype).eps, p.dtype)  # Short of the pole at 1.
    at_end = slope_and_bend(end)[0] >= 0
    first = jnp.where(at_end, end, 0)
    high = jnp.where(at_end | ((p * z).sum(-1) < 0), end, 0)
    start: tuple[Array, ...] = first, first, high, jnp.bool_(True), jnp.int32(0)
    y, *_ = lax.while_loop(unfinished, improve, start)
    return (p * jnp.log1p(-y[:, None] * z)).sum(-1)


def _distinct_rewards(tables: list[Table]) -> int:
    """The most distinct rewards that one pair can pay, in all of these tables together."""
    return max(
        len(np.unique(np.concatenate(paid))) for paid in zip(*map(_paid, tables), strict=True)
    )


def _paid(table: Table) -> list[np.ndarray]:
    """The rewards of each pair."""
    noise = table.noise
    if isinstance(noise, Coin):
        return [np.array([0, table.r_max])] * table.model.rewards.size
    if isinstance(noise, Lotteries):
        paid = [noise.values[a : b + 1] for a, b in zip(noise.first, noise.last, strict=True)]
    elif table.outcome_rewards is None:
        return list(table.model.rewards.reshape(-1, 1))
    else:
        paid = list(table.outcome_rewards[:, None])
    rows = pairwise(table.model.transitions.indptr)
    return [np.concatenate(paid[a:b]) for a, b in rows]

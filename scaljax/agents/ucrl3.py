"""UCRL3: time-uniform bounds on each reward and probability, and planning on small supports."""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from scaljax.agents.model_based import ModelBased
from scaljax.agents.problem import Problem
from scaljax.agents.statistics import Statistics, estimated_rewards
from scaljax.agents.stopping import Rule
from scaljax.agents.widths import Widths
from scaljax.core.checks import Confidence, NonNegative
from scaljax.planning.balls import box_on
from scaljax.planning.iteration import MAX_SWEEPS, TIE, Plan
from scaljax.planning.supports import Box, RankedBox

ETA = 1.12
PATIENCE = 1000
"""The sweeps after which the supports are taken to be flipping back and forth."""


@dataclass(frozen=True, kw_only=True)
class UCRL3(ModelBased):
    """Bourel, Maillard and Talebi (2020), with the constants of statisticalrl-learners.

    Extended value iteration on `optimistic_rewards` and `box`, to the tolerance r_max/t_k. A pair's
    mass goes to X, its seen successors and the best state. That is the package's
    `support="small"`. The paper's `"enlarged"` adds the best missing states while they are worth
    min(κ, F(X)) or more, with κ = 10·sp(v)·|supp p̂|/(max N)^(2/3). With `known="support"`, X is the
    true support. See `scaljax.agents` for the other fields.

    >>> stats = sj.agents.Statistics.of([[[1000]]], [[500.0]], [[500.0]])
    >>> problem = sj.agents.Problem.of(sj.TabularMDP([[[1.0]]], [[0.5]]))
    >>> round(sj.agents.UCRL3().optimistic_rewards(problem, stats).item(), 3)
    0.564
    """

    needs_finite_diameter = True
    assumes_bounded_rewards = True
    needs_reward_variances = True
    support: Literal["enlarged", "small"] = "enlarged"
    delta: Confidence = 0.05
    bonus_scale: NonNegative = 1.0
    rule: Rule = "doubling"

    def _levels(self, problem: Problem, n: Array) -> tuple[Array, Array]:
        """d = δ/(S·A·(3 + 3S)), and ℓ = (η/n)·ln(ln(η·n)·ln(η²·n)/(d·ln²η))."""
        d = jnp.asarray(self.delta) / (problem.num_pairs * (3.0 + 3 * problem.num_states))
        peels = jnp.log(ETA * n) * jnp.log(ETA**2 * n) / math.log(ETA) ** 2
        return d, ETA / n * jnp.log(peels / d)

    def optimistic_rewards(self, problem: Problem, stats: Statistics) -> Float[Array, "S A"]:
        """r̄ plus the smaller of an empirical Bernstein and a Hoeffding radius, up to r_max."""
        if (known := self._as_told(problem).rewards) is not None:
            return known
        radius = self._reward_radius(problem, stats)
        return jnp.minimum(problem.r_max, stats.mean_rewards + radius)

    def _reward_radius(self, problem: Problem, stats: Statistics) -> Float[Array, "S A"]:
        n = stats.n
        r_max = problem.r_max
        d, ell = self._levels(problem, n)
        bernstein = jnp.sqrt(2 * stats.reward_variances * ell) + r_max * 7 * ell / 3
        hoeffding = r_max * jnp.sqrt((1 + 1 / n) * jnp.log(jnp.sqrt(n + 1) / d) / (2 * n))
        return self.bonus_scale * jnp.minimum(bernstein, hoeffding)

    def box(self, problem: Problem, stats: Statistics) -> Box:
        """The q with |q − p̂| ≤ min(sqrt(2q(1 − q)ℓ) + ℓ/3, sqrt(B·g(q))), for each successor.

        B = (2/n)(1 + 1/n)·ln(2·sqrt(n + 1)/d). For an upper bound above ½, g(q) is q(1 − q).
        """
        n = stats.n[..., None]
        d, ell = self._levels(problem, n)
        b = 2 / n * (1 + 1 / n) * jnp.log(2 * jnp.sqrt(n + 1) / d)
        p = jnp.pad(stats.counts.weights / n, ((0, 0), (0, 0), (0, 1)))  # A slot for the unseen.
        side = jnp.array([-1.0, 1.0]).reshape(2, 1, 1, 1)

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            inner, outer = bracket
            distance = (inner + outer) / 2
            q = jnp.clip(p + side * distance, 0, 1)
            g = jnp.where((side > 0) & (q >= 0.5), q * (1 - q), _variance_proxy(q))
            radius = jnp.minimum(jnp.sqrt(2 * q * (1 - q) * ell) + ell / 3, jnp.sqrt(b * g))
            within = distance <= radius
            return jnp.where(within, distance, inner), jnp.where(within, outer, distance)

        # The package stops at 10⁻⁴, which is wider than the intervals of a long run.
        widest = jnp.minimum(jnp.where(side > 0, 1 - p, p), jnp.sqrt(b) / 2)
        _, distance = lax.fori_loop(0, 40, halve, (jnp.zeros_like(widest), widest))
        lower, upper = jnp.clip(p + side * self.bonus_scale * distance, 0, 1)
        floor = 0.5 ** (1 / n if self.support == "small" else n)
        lower = jnp.where(p == 1, jnp.maximum(lower, floor), lower)
        unseen = jnp.where(stats.visits > 0, upper[..., -1], 1)
        return Box(stats.counts, lower[..., :-1], upper[..., :-1], unseen)

    def plan(self, problem: Problem, stats: Statistics, values: Array, key: Array) -> Plan:
        rewards = self.optimistic_rewards(problem, stats)
        box = self.box(problem, stats)
        if (known := self._as_told(problem).support) is not None:
            best = box_on(known, box.lower, jnp.where(stats.visits[..., None] > 0, box.upper, 1))
            plan = problem.solve(rewards, best, values, key, tol=problem.r_max / stats.t)
            return _least_visited(plan, problem, stats, rewards + best(plan.bias))
        slack = 10 * (stats.counts.weights > 0).sum(-1) / stats.n.max() ** (2 / 3)

        # A support jumps when two states change places, so there may be no fixed point. The
        # second attempt has `steady` ones, of a fixed size that is no smaller.
        def next_value(v: Array, steady: Array) -> Array:
            ranked = RankedBox(box, v)
            m = ranked.small(TIE * problem.r_max)
            if self.support == "small":
                return ranked.inside(jnp.where(steady, 1, m))
            return ranked.inside(jnp.where(steady, len(v), ranked.enlarged(m, slack * v.max())))

        def unfinished(carry: tuple[Array, Plan]) -> Array:
            made, last = carry
            return (made < 2) & ~last.converged

        def attempt(carry: tuple[Array, Plan]) -> tuple[Array, Plan]:
            made, last = carry
            tol = problem.r_max / stats.t
            most = jnp.where(made > 0, MAX_SWEEPS, PATIENCE)
            plan = problem.solve(
                rewards, lambda v: next_value(v, made > 0), last.bias, key, tol=tol, max_sweeps=most
            )
            return made + 1, plan._replace(iterations=last.iterations + plan.iterations)

        start = Plan.playing(rewards)._replace(bias=values, converged=jnp.array(False))
        made, plan = lax.while_loop(unfinished, attempt, (jnp.array(0), start))
        return _least_visited(plan, problem, stats, rewards + next_value(plan.bias, made > 1))

    def widths(self, problem: Problem, stats: Statistics, memory: Array, plan: Plan) -> Widths:
        """The radius in `optimistic_rewards`, and the whole `box`, whatever the supports were."""
        top, box = self.optimistic_rewards(problem, stats), self.box(problem, stats)
        # A subclass may have its own rewards, which show their radius unless r_max has cut it off.
        added, seen = top - estimated_rewards(problem, stats), stats.counts.weights > 0
        uncut = jnp.maximum(added, self._reward_radius(problem, stats))
        return Widths(
            reward=jnp.where(top < problem.r_max, added, uncut),
            lower=jnp.where(seen, box.lower, 0),
            upper=jnp.where(seen, box.upper, box.unseen[..., None]),
        )

    def planning_bytes(self, problem: Problem, slots: int) -> int:
        return problem.num_pairs * (120 * slots + 200)


def _variance_proxy(q: Array) -> Array:
    """g(q) = (½ − q)/ln(1/q − 1), of a Bernoulli variable. It is ¼ at ½, and 0 at both ends."""
    with jax.debug_nans(False):  # The 0/0 at ½ is discarded.
        return jnp.where(q == 0.5, 0.25, (0.5 - q) / jnp.log1p((1 - 2 * q) / q))


def _least_visited(plan: Plan, problem: Problem, stats: Statistics, q: Float[Array, "S A"]) -> Plan:
    """The plan with the uniform policy on the least visited of the best actions."""
    q = q if problem.allowed is None else jnp.where(problem.allowed, q, -jnp.inf)
    best = q >= q.max(1, keepdims=True) - TIE * problem.r_max
    visits = jnp.where(best, stats.visits, jnp.inf)
    chosen = best & (visits == visits.min(1, keepdims=True))
    ties = Plan.playing(chosen / chosen.sum(1, keepdims=True))
    return plan._replace(policy=ties.policy, augmented_policy=ties.augmented_policy)

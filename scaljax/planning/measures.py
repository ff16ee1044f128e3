"""What makes a known MDP hard, beyond its span and its diameter."""

import math
from itertools import product

import numpy as np
from jaxtyping import Float
from scipy import optimize

from scaljax.planning.errors import Uncertified
from scaljax.planning.howard import ACCURACY
from scaljax.planning.model import SparseMDP

DISCOUNT = 0.99
_MOST_WORK = 3 * 10**7
"""For the gain gap: the number of policies times S³."""


def variances(model: SparseMDP, values: Float[np.ndarray, " S"]) -> Float[np.ndarray, "S A"]:
    """The variance of values[s′] under each pair."""
    rows = model.transitions.tocoo()
    deviations = values[rows.col] - model.next_values(values).ravel()[rows.row]
    return np.bincount(rows.row, rows.data * deviations**2).reshape(model.rewards.shape)


def discounted(model: SparseMDP) -> tuple[Float[np.ndarray, " S"], Float[np.ndarray, "S A"]]:
    """The optimal values U at `DISCOUNT`, up to a constant, and the gaps U(s) − Q(s, a)."""
    rewards = np.where(model.allowed, model.rewards, -np.inf)
    values = np.zeros(len(rewards))
    for _ in range(4000):  # 0.99⁴⁰⁰⁰ is under float64's precision.
        q = rewards + DISCOUNT * model.next_values(values)
        best = q.max(1)
        change, values = np.ptp(best - values), best - best.min()
        if change <= 1e-13 * model.reward_scale:
            break
    return values, best[:, None] - q


def avoidable_state(model: SparseMDP) -> int | None:
    """A state that some policy never reaches from some other, or None if the MDP is ergodic."""
    states = np.arange(len(model.rewards))
    for target in states:
        # The states from which every policy may arrive. An earlier target stands for all states.
        arriving = states == target
        while not (arriving[:target].any() or arriving.all()):
            entering = (model.next_values(arriving.astype(float)) > 0) | ~model.allowed
            if not (added := entering.all(1) & ~arriving).any():
                return int(target)
            arriving |= added
    return None


def log_constant(
    model: SparseMDP, bias: Float[np.ndarray, " S"], gaps: Float[np.ndarray, "S A"], r_max: float
) -> float:
    """K(M) = Σ Δ/K(s, a) over the pairs with Δ > 0, for rewards that are r_max or 0, where

    K(s, a) = inf {kl(r ‖ μ) + KL(p ‖ q) : μ + q·h > g + h(s)}.
    """
    rows, total = model.transitions, 0.0
    for pair in np.flatnonzero(gaps > 0):
        entries = slice(rows.indptr[pair], rows.indptr[pair + 1])
        r, gap = model.rewards.flat[pair] / r_max, gaps.flat[pair]
        reward = _Law(np.array([1 - r, r]), np.array([0.0, 1.0]), 1.0)
        move = _Law(rows.data[entries], bias[rows.indices[entries]] / r_max, bias.max() / r_max)
        # Otherwise no change makes the pair optimal, to within what is known of the bias.
        if reward.room + move.room - gap / r_max > ACCURACY * max(1, bias.max() / r_max):
            total += gap / _least_divergence(reward, move, gap / r_max)
    return float(total)


class _Law:
    """A law on some values, whose mean another law may raise as far as `top`.

    At the price λ for each unit of mean, the nearest such law raises the mean by some d. It is
    q = p/(1 − λ(x − d)), where x is a value less the mean, and it puts any mass left over on `top`.
    """

    def __init__(self, p: np.ndarray, values: np.ndarray, top: float) -> None:
        self.p, below = p[p > 0], top - values[p > 0]
        self.room = float(self.p @ below)
        self.x = self.room - below

    def _tilts(self, price: float, rise: float) -> np.ndarray:
        return np.minimum(price * (self.x - rise), 1 - np.finfo(float).epsneg)

    def rise(self, price: float) -> float:
        """d, by an equation whose terms do not cancel when it is tiny."""

        def excess(rise: float) -> float:
            tilts = self._tilts(price, rise)
            return price * rise - self.p @ (tilts**2 / (1 - tilts))

        least = max(self.room - 1 / price, 0)
        if excess(least) >= 0:
            return least
        if excess(self.room) <= 0:
            return self.room
        # The root may lie 1,000 halvings under the room, and a halving may take several steps.
        return optimize.brentq(excess, least, self.room, xtol=1e-300, maxiter=10_000)

    def dual(self, price: float) -> float:
        """KL(p ‖ q) − λ·d."""
        tilts = self._tilts(price, self.rise(price))
        return self.p @ (np.log1p(-tilts) + tilts)


def _least_divergence(reward: _Law, move: _Law, gap: float) -> float:
    """The least sum of two divergences that raises the two means by `gap` together."""

    def excess(log_price: float) -> float:
        return reward.rise(math.exp(log_price)) + move.rise(math.exp(log_price)) - gap

    # A rise is at most λ times the square of the values' range, and at least the room less 1/λ.
    reach = 1 + max(np.ptp(move.x), move.room)
    low, high = gap / (8 * reach**2), 4 / (reward.room + move.room - gap)
    price = math.exp(optimize.brentq(excess, math.log(low), math.log(high)))
    return reward.dual(price) + move.dual(price) + price * gap


def gain_gap(model: SparseMDP, gaps: Float[np.ndarray, "S A"]) -> float:
    """The least loss of gain, above 0, of a deterministic policy from some start.

    The loss is the long-run mean of the gaps. Each policy's limit comes from squaring its lazy
    chain, which subtracts nothing, and so is accurate however slowly the chain mixes.
    """
    states = np.arange(len(gaps))
    choices = [np.flatnonzero(allowed) for allowed in model.allowed]
    if math.prod(map(len, choices)) * len(states) ** 3 > _MOST_WORK:
        raise Uncertified(
            f"the gain gap is found by trying every policy, and {len(states):,} states with "
            f"{gaps.shape[1]:,} actions have too many"
        )
    policies = np.array(list(product(*choices)))
    p = model.transitions.toarray().reshape(*gaps.shape, -1)
    limits = (p[states, policies] + np.eye(len(states))) / 2
    for _ in range(1100):  # 2¹¹⁰⁰ steps outlast any probability that float64 holds.
        before, limits = limits, limits @ limits
        limits /= limits.sum(-1, keepdims=True)
        if np.allclose(limits, before, rtol=1e-12, atol=0):
            losses = (limits * gaps[states, policies][:, None]).sum(-1)
            return float(losses[losses > 0].min(initial=math.inf))
    raise Uncertified("the gain gap cannot be found: a policy's chain mixes too slowly")

"""The optimal gain, bias and policy of a known MDP, to float64 rounding."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.linalg import spsolve

from scaljax.planning.iteration import DAMPING, TIE
from scaljax.planning.model import Model

_SWEEPS = 5_000
_ROUNDING = 64 * np.finfo(float).eps


class NotWeaklyCommunicating(ValueError):
    """The optimal gain depends on where the process ends up, so regret is undefined."""


class Solution(NamedTuple):
    """The solution of Eq. 1 on the states that can be reached from the start."""

    gain: float
    bias: Float[np.ndarray, " S"]
    """With minimum 0, and NaN in states that cannot be reached."""
    span: float
    policy: Float[np.ndarray, "S A"]
    """1 at the first optimal action; in a state that cannot be reached, at the first allowed."""
    gaps: Float[np.ndarray, "S A"]
    """g + h(s) − r(s, a) − p(·|s, a)·h, and NaN for pairs that cannot be played."""


def optimal_solution(model: Model, start: Float[np.ndarray, " S"]) -> Solution:
    """Solve g + h = Lh, or raise `NotWeaklyCommunicating`."""
    reachable = model.reachable(start)
    inner = model.within(reachable)
    if (components := inner.end_components()) != 1:
        raise NotWeaklyCommunicating(
            f"the MDP is not weakly communicating: the states reachable from the start hold "
            f"{components} separate end components, so there is no single optimal gain"
        )
    values = _optimal_values(inner)
    q = _action_values(inner, values)
    residual = q.max(1) - values
    gaps = q.max(1, keepdims=True) - q
    gaps[gaps <= TIE * inner.rewards.max() + _ROUNDING * values.max()] = 0

    bias, all_gaps = np.full(len(start), np.nan), np.full(model.rewards.shape, np.nan)
    bias[reachable], all_gaps[reachable] = values, np.where(inner.allowed, gaps, np.nan)
    actions = np.where(reachable, (all_gaps == 0).argmax(1), model.allowed.argmax(1))
    policy = (actions[:, None] == np.arange(model.rewards.shape[1])).astype(float)
    gain = (residual.max() + residual.min()) / 2
    return Solution(float(gain), bias, float(values.max()), policy, all_gaps)


def _action_values(model: Model, values: np.ndarray) -> np.ndarray:
    return np.where(model.allowed, model.rewards + model.next_values(values), -np.inf)


def _optimal_values(model: Model) -> np.ndarray:
    """The limit of damped value iteration from zero. Slow chains finish with implicit steps."""
    values = np.zeros(len(model.rewards))
    lengths = [0.0] * _SWEEPS + [10.0 ** min(power, 14) for power in range(4, 64)]
    for length in lengths:
        residual = _action_values(model, values).max(1) - values
        if np.ptp(residual) <= _ROUNDING * (model.rewards.max() + values.max()):
            return values
        values = values + (_implicit_step(model, values, length) if length else DAMPING * residual)
        values -= values.min()
    raise ValueError(
        f"the MDP mixes too slowly to solve in float64: sp(Lh − h) stays at {np.ptp(residual):.3g}"
    )


def _implicit_step(model: Model, values: np.ndarray, length: float) -> np.ndarray:
    """The x with x/length = L(v + x) − (v + x) − g, which stands for about `length` sweeps.

    That is a discounted problem, so policy iteration solves it whatever the chain structure.
    """
    states = np.arange(len(values))
    advantage = _action_values(model, values) - values[:, None]
    advantage -= np.median(advantage.max(1))  # Any g will do, and a good one keeps x small.
    identity = sparse.eye_array(len(values)) * (1 + 1 / length)
    policy = advantage.argmax(1)
    for _ in range(10 * len(values) + 100):
        step = spsolve((identity - model.chain(policy)).tocsc(), advantage[states, policy])
        step = step - step.min()
        q = advantage + model.next_values(step)
        noise = _ROUNDING / 4 * (model.rewards.max() + values.max() + step.max())
        better = q.max(1) > q[states, policy] + noise
        if not better.any():
            break
        policy = np.where(better, q.argmax(1), policy)
    return step

"""ScOpt and extended value iteration on an MDP given as arrays."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from scaljax.planning.balls import l1_ball, pessimistic
from scaljax.planning.iteration import MAX_SWEEPS, Plan, value_iteration
from scaljax.planning.rows import Rows


def scopt(
    transitions: ArrayLike,
    rewards: ArrayLike,
    span: ArrayLike,
    *,
    tol: ArrayLike,
    allowed: ArrayLike | None = None,
    max_sweeps: ArrayLike = MAX_SWEEPS,
) -> Plan:
    """The best gain among policies of bias span at most `span` (Eqs. 4 and 5).

    Works under `jit` and `vmap`. Precision follows the caller's JAX mode, so keep `tol` above
    its rounding error.
    """
    return _scopt(*_model(transitions, rewards, allowed), span, tol, max_sweeps)


def extended_value_iteration(
    transitions: ArrayLike,
    rewards: ArrayLike,
    radius: ArrayLike,
    span: ArrayLike = math.inf,
    *,
    tol: ArrayLike,
    allowed: ArrayLike | None = None,
    max_sweeps: ArrayLike = MAX_SWEEPS,
) -> Plan:
    """As `scopt`, with each pair's row free within L1 distance `radius[s, a]`."""
    p, r, mask = _model(transitions, rewards, allowed)
    if jnp.shape(radius) not in ((), r.shape):
        raise ValueError(f"radius must be a number or of shape {r.shape}, not {jnp.shape(radius)}")
    return _extended(p, r, mask, jnp.asarray(radius, r.dtype), span, tol, max_sweeps)


def _model(
    transitions: ArrayLike, rewards: ArrayLike, allowed: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    p, r = jnp.asarray(transitions, float), jnp.asarray(rewards, float)
    if r.ndim != 2 or p.shape != (*r.shape, r.shape[0]):
        raise ValueError(
            f"transitions and rewards must have shapes [S, A, S] and [S, A], "
            f"not {p.shape} and {r.shape}"
        )
    return p, r, None if allowed is None else jnp.asarray(allowed, bool)


@jax.jit
def _scopt(p: Array, r: Array, allowed: Array | None, span: Array, tol: Array, cap: Array) -> Plan:
    # Not a matrix product, which a GPU would round to fewer digits.
    return value_iteration(
        r, lambda v: (p * v).sum(-1), span=span, tol=tol, allowed=allowed, max_sweeps=cap
    )


@jax.jit
def _extended(
    p: Array, r: Array, allowed: Array | None, radius: Array, span: Array, tol: Array, cap: Array
) -> Plan:
    rows = Rows(jnp.arange(p.shape[0]), p)
    best = l1_ball(rows, jnp.ones_like(r), radius)
    return value_iteration(
        r,
        best,
        lowest_next_value=pessimistic(best),
        span=span,
        tol=tol,
        allowed=allowed,
        max_sweeps=cap,
    )

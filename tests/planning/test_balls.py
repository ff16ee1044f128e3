"""Each inner maximisation against scipy's optimisers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from scaljax.planning.balls import bernstein_box, kl_ball, l1_ball, pessimistic
from scaljax.planning.rows import Rows

S, K = 6, 4
radii = st.floats(1e-3, 2.5)


@st.composite
def rows(draw):
    """Counts in slots, the same as a distribution over states, and values that often tie."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    successors, counts = rng.permutation(S)[:K], rng.integers(0, 3, K) * rng.integers(1, 30, K)
    counts[0] += 1
    v = rng.integers(0, 3, S) * 1.0 if draw(st.booleans()) else rng.normal(size=S)
    return (successors, counts), np.bincount(successors, counts, S) / counts.sum(), v


def extremes(ball, slots, v, *sizes):
    with jax.enable_x64(True):
        return [x.item() for x in _extremes(ball, slots, v, sizes)]


@jax.jit(static_argnums=0)
def _extremes(ball, slots, v, sizes):
    counts = Rows(*(x[None, None] for x in slots))
    best = ball(counts, counts.weights.sum(-1), *(jnp.full((1, 1), size) for size in sizes))
    return best(v), pessimistic(best)(v)


@given(rows(), radii)
def test_l1_ball(row, radius):
    slots, p, v = row
    eye, ones, zeros = np.eye(S), np.ones(S), np.zeros(S)
    limits = {
        "A_ub": np.r_[np.c_[eye, -eye], np.c_[-eye, -eye], [np.r_[zeros, ones]]],
        "b_ub": np.r_[p, -p, radius],
        "A_eq": [np.r_[ones, zeros]],
        "b_eq": [1],
    }
    expected = [s * optimize.linprog(np.r_[s * v, zeros], **limits).fun for s in (-1, 1)]
    assert extremes(l1_ball, slots, v, radius) == pytest.approx(expected, abs=1e-9)


@given(rows(), radii, st.floats(1e-4, 1.2))
def test_bernstein_box(row, slope, floor):
    slots, p, v = row
    width = slope * np.sqrt(p * (1 - p)) + floor
    limits = {"bounds": np.clip(np.c_[p - width, p + width], 0, 1), "A_eq": [[1] * S], "b_eq": [1]}
    expected = [s * optimize.linprog(s * v, **limits).fun for s in (-1, 1)]
    assert extremes(bernstein_box, slots, v, slope, floor) == pytest.approx(expected, abs=1e-9)


@given(rows(), radii)
def test_kl_ball(row, radius):
    slots, p, v = row
    # In u = sqrt(q), where the problem stays well scaled as a probability tends to 0.
    solved = optimize.minimize(
        lambda u: -(u * u) @ v,
        np.sqrt((p + radius / 100) / (1 + S * radius / 100)),
        method="SLSQP",
        bounds=[(1e-60, 1)] * S,
        constraints=[
            {"type": "eq", "fun": lambda u: u @ u - 1},
            {"type": "ineq", "fun": lambda u: radius - special.rel_entr(p, u * u).sum()},
        ],
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    assert extremes(kl_ball, slots, v, radius)[0] == pytest.approx(-solved.fun, abs=1e-6)


@pytest.mark.parametrize(("ball", "sizes"), [(l1_ball, 1), (bernstein_box, 2), (kl_ball, 1)])
def test_a_pair_never_visited_may_go_anywhere(ball, sizes):
    slots, v = (np.arange(K), np.zeros(K, int)), np.arange(6.0)
    assert extremes(ball, slots, v, *[0.01] * sizes) == pytest.approx([5, 0])

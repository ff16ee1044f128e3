import jax
import numpy as np
import plain
import pytest
from helpers import REFERENCE, random_mdp

from scaljax.planning import extended_value_iteration, scopt

CASES = np.load(REFERENCE / "planner.npz")


@pytest.mark.parametrize("case", range(12))
def test_the_authors_planners(x64, case):
    def field(name):
        return CASES[f"case{case:02}_{name}"]

    p, r, radius, c = field("P"), field("R") + field("beta_r"), field("beta_p"), field("c")
    capped = np.minimum(1, r)
    plans = {
        "a": scopt(p, r, c, tol=1e-11),
        "b": extended_value_iteration(p, capped, radius, tol=1e-11),
        "c": extended_value_iteration(p, capped, radius, c, tol=1e-11),
    }
    for prefix, plan in plans.items():
        assert plan.converged
        assert plan.gain == pytest.approx(field(f"{prefix}_gain"), abs=1e-7)
        np.testing.assert_allclose(plan.bias, field(f"{prefix}_value"), atol=1e-7, rtol=0)

        # The augmented policy attains g + h in every state, the truncated ones included.
        h, reward = np.array(plan.bias), r if prefix == "a" else capped
        high, low = p @ h, p @ h
        for pair in np.ndindex(r.shape) if prefix != "a" else ():
            high[pair] = plain.best_in_l1_ball(p[pair], radius[pair], h)
            low[pair] = -plain.best_in_l1_ball(p[pair], radius[pair], -h)
        attained = (plan.augmented_policy * np.stack([reward + high, low], -1)).sum((1, 2))
        np.testing.assert_allclose(attained, plan.gain + h, atol=1e-9)
        np.testing.assert_allclose(plan.policy, plan.augmented_policy.sum(-1))
        np.testing.assert_allclose(plan.policy.sum(1), 1)
        if prefix != "b":
            assert (plan.augmented_policy[..., 1].max() > 1e-9) == field(f"{prefix}_binds")


def test_jit_and_vmap_in_float32():
    env, spans = random_mdp(), np.array([0.01, 0.1, 10.0])
    p, r = env.transitions, env.rewards
    for planner in (
        lambda c: scopt(p, r, c, tol=1e-5),
        lambda c: extended_value_iteration(p, r, 0.1, c, tol=1e-5),
    ):
        plans = jax.jit(jax.vmap(planner))(spans)
        assert plans.gain.dtype == np.float32
        np.testing.assert_allclose(plans.gain, [planner(c).gain for c in spans], atol=1e-5)
        assert (np.diff(plans.gain) > 0).all()


def test_a_periodic_chain_converges(x64):
    plan = scopt([[[0, 1]], [[1, 0]]], [[1], [0]], np.inf, tol=1e-12)
    assert plan.converged
    assert plan.gain == pytest.approx(0.5)


def test_the_cap_on_sweeps_is_reported():
    plan = scopt([[[1, 0]], [[0, 1]]], [[1], [0]], np.inf, tol=1e-3, max_sweeps=50)
    assert (plan.iterations, plan.converged) == (50, False)


def test_wrong_shapes():
    with pytest.raises(ValueError, match=r"\(2, 3, 3\) and \(3, 2\)"):
        scopt(np.ones((2, 3, 3)), np.ones((3, 2)), 1, tol=0.1)

"""The MDPs that are hard by design, and the measures of hardness."""

import math
from itertools import count, product

import numpy as np
import pytest
from helpers import random_mdp
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import scaljax as sj
from scaljax.envs import DeepSea, JakschTree, Planted, RiverSwim, TwoState
from scaljax.planning.errors import NotWeaklyCommunicating, Uncertified


@given(
    st.integers(2, 20),
    st.integers(1, 4),
    st.integers(2, 20),
    st.sampled_from([0.0, 0.3, 1.0, 100.0]),
    st.sampled_from([1e-6, 0.01, 0.25]),
    st.integers(0, 99),
)
def test_planted_has_the_solution_that_it_was_given(states, actions, branching, span, gap, seed):
    branching = min(branching, states)
    env = Planted(states, actions, branching, span, gap, seed)
    solved = sj.solve(env)
    assert solved.gain == pytest.approx(0.5, abs=1e-9)
    np.testing.assert_allclose(np.sort(solved.bias), np.linspace(0, span, states), atol=1e-7)
    np.testing.assert_allclose(
        np.sort(solved.gaps), [[0] + [gap] * (actions - 1)] * states, 0, 1e-8
    )
    assert ((env.transitions > 0).sum(-1) == branching).all()
    assert env.table.reachable.all()


def test_a_seed_gives_the_same_mdp_in_every_release():
    env = Planted(4, 2, 3, seed=1)
    assert env.transitions[0, 0].tolist() == [0.75, 0.18759116815751314, 0.062408831842486856, 0]
    assert env.rewards[:2, 0].tolist() == [0.6042578348241798, 0.33580150426139416]
    assert JakschTree(seed=1).good == (2, 2)


def test_planted_keeps_its_solution_as_its_branching_changes():
    narrow, wide = (sj.solve(Planted(branching=b, seed=3)) for b in (2, 16))
    np.testing.assert_allclose(narrow.bias, wide.bias, atol=1e-9)
    np.testing.assert_array_equal(narrow.policy, wide.policy)
    assert not np.allclose(narrow.bias, sj.solve(Planted(seed=4)).bias)


@pytest.mark.parametrize(
    ("fields", "copy", "expected"),
    [
        ((10, 10, 20, 1e4), 4, (0.004, 0.504950, 3.485149, 12)),
        ((20, 10, 40, 1e5), 9, (0.00126491, 0.503142, 6.981146, 24)),
    ],
)
def test_the_tree_of_jaksch(fields, copy, expected):
    env = next(e for seed in count() if (e := JakschTree(*fields, seed)).good[0] == copy)
    solved = sj.solve(env)
    found = env.epsilon, solved.gain, solved.span, sj.diameter(env)
    assert found == pytest.approx(expected, rel=2e-6)
    assert solved.policy[2 * copy].argmax() == env.good[1]


def test_the_good_pair_of_the_tree_can_be_any():
    assert {JakschTree(seed=seed).good for seed in range(200)} == {*product(range(5), range(4))}


def test_deep_sea():
    env = DeepSea(20, p_rand=0.1)
    hardness = sj.hardness(env)
    assert (env.num_states, round(sj.solve(env).gain, 6)) == (210, 0.019764)
    assert round(hardness.diameter, 4) == 71.0007
    assert round(hardness.value_norm, 4) == 0.2174
    assert round(hardness.reciprocal_gaps, 3) == 3987.886
    assert sj.hardness(DeepSea(5)).value_norm == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Planted(states=4, branching=5), "at most states = 4"),
        (lambda: Planted(gap=0.3), "gap must be"),
        (lambda: Planted(states=10**9), "would need about"),
        (lambda: JakschTree(horizon=3), "horizon must be at least 4"),
        (lambda: JakschTree(diameter=5), "diameter must be"),
        (lambda: DeepSea(10**6), "would need about"),
        (lambda: sj.hardness(sj.envs.MountainCar()), "hardness needs a finite MDP"),
    ],
)
def test_bad_fields(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("env", "expected"), [(RiverSwim(), (22, 2.93512, 0.423622)), (TwoState(), (8, 6.36, 0.1))]
)
def test_the_terms_of_the_bounds(env, expected):
    hardness = sj.hardness(env)
    found = hardness.total_branching, hardness.total_bias_variance, hardness.gain_gap
    assert found == pytest.approx(expected, rel=2e-6)
    assert (hardness.span, hardness.diameter) == (sj.solve(env).span, sj.diameter(env))


def test_the_measures_of_two_states():
    hardness = sj.hardness(TwoState(0.1, 0.05))
    assert (hardness.min_gap, hardness.bias_variance) == pytest.approx((0.2, 0.15 * 0.85 * 16))
    assert sj.hardness(TwoState(0.1, 0)).min_gap == math.inf
    assert sj.hardness(TwoState(1e-12, 1e-12)).gain_gap == pytest.approx(2 / 3 - 1 / 2)


def bandit(*means, **options):
    return sj.TabularMDP(np.ones((1, len(means), 1)), [means], **options)


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (TwoState(0.1, 0.05), 0.2 / kl(0.1, 0.15)),
        (sj.TabularMDP(TwoState().transitions, [[0.2, 0.2], [0.8, 0.8]], axes="SAS"), 13.37713),
        (bandit(0.5, 0.6), 4.89932),
        (bandit(5, 6, r_max=10), 48.9932),
        (bandit(0, 0.6), 0.6 / kl(0, 0.6)),
        (bandit(0.5, 0.5 + 2**-26), 2**25),
        (bandit(0.3, 0.999999), 0.699999 / kl(0.3, 0.999999)),
        (bandit(0.3, 1), 0),
        (bandit(0.5, 0.6, 0.59, allowed=[[1, 1, 0]]), 4.89932),
    ],
)
def test_the_log_constant(env, expected):
    assert sj.hardness(env).log_constant == pytest.approx(expected, rel=1e-6)


def test_the_log_constant_where_moves_have_next_to_no_room():
    """First the biases are 10⁻¹⁴⁰ apart, and then a chance is the least that a float holds."""
    p = [[[0.5, 0.5], [1, 1e-17]], [[1e-25, 1], [0.5, 0.5]]]
    level = sj.TabularMDP(p, [[0, 0.9], [0.9, 0]], axes="SAS")
    assert sj.hardness(level).log_constant == pytest.approx(2 * 0.9 / kl(0, 0.9))
    p = [[[0.5, 0.5]] * 2, [[5e-324, 1]] * 2]
    held = sj.TabularMDP(p, [[0.8, 0.8], [0.1, 0.95]], axes="SAS")
    assert sj.hardness(held).log_constant == pytest.approx(0.85 / kl(0.1, 0.95))


@pytest.mark.parametrize("env", [random_mdp(1, 3, 2), Planted(4, 2, 3, 2.0, 0.25, seed=1)])
def test_the_log_constant_against_a_general_optimiser(env):
    solved, total = sj.solve(env), 0
    for s, a in np.argwhere(solved.gaps > 0):
        r, p = env.rewards[s, a], env.transitions[s, a]
        level = solved.gain + solved.bias[s]
        found = optimize.minimize(
            lambda x, r=r, p=p: kl(r, x[0]) + special.rel_entr(p, x[1:]).sum(),
            np.r_[0.5, np.full(len(p), 1 / len(p))],
            method="SLSQP",
            bounds=[(1e-12, 1 - 1e-12)] * (1 + len(p)),
            constraints=[
                {"type": "eq", "fun": lambda x: x[1:].sum() - 1},
                {"type": "ineq", "fun": lambda x, level=level: x[0] + x[1:] @ solved.bias - level},
            ],
            tol=1e-13,
        )
        total += solved.gaps[s, a] / found.fun
    assert sj.hardness(env).log_constant == pytest.approx(total, rel=1e-5)


@given(st.integers(0, 999))
def test_the_log_constant_is_given_just_if_every_policy_reaches_every_state(seed):
    env = Planted(4, 2, 2 + seed % 2, seed=seed)
    chains = (env.transitions[range(4), policy] for policy in product(range(2), repeat=4))
    ergodic = all((np.linalg.matrix_power(chain, 4) > 0).all() for chain in chains)
    hardness = sj.hardness(env)
    assert math.isfinite(hardness.log_constant) == ergodic
    assert ("not ergodic" in hardness.why_no_log_constant) != ergodic


def test_states_out_of_reach_count_only_where_a_learner_sees_them():
    moves = np.zeros((3, 2, 3))
    moves[0], moves[1:, :, 1:] = 1 / 3, TwoState().transitions
    arrays = {"transitions": moves, "rewards": [1, 0, 1], "start": 1}
    seen, hidden = (sj.hardness(sj.TabularMDP(**arrays, hide_unreachable=h)) for h in (False, True))
    assert (seen.branching, seen.diameter, hidden.branching) == (3, math.inf, 2)
    assert math.isnan(seen.log_constant)
    assert hidden.log_constant == pytest.approx(18.35526)
    assert seen.value_norm == pytest.approx(sj.hardness(TwoState()).value_norm)


def test_what_cannot_be_found_is_refused():
    with pytest.raises(NotWeaklyCommunicating):
        sj.hardness(sj.TabularMDP(np.eye(2)[:, None], [0, 1], start=[0.5, 0.5]))
    with pytest.raises(Uncertified, match="trying every policy"):
        _ = sj.hardness(RiverSwim(14)).gain_gap

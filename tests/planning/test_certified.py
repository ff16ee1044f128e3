"""`solve` and `diameter` against exact rationals, on chains that float64 cannot follow."""

import decimal
import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import scaljax as sj
from scaljax.planning import howard, precise
from scaljax.planning.errors import NotWeaklyCommunicating, Uncertified, Unsolved
from scaljax.planning.exact import optimal_solution

fractions = np.frompyfunc(Fraction, 1, 1)


def rates(env):
    """P − I in rationals, with rows that sum to exactly 0."""
    q = fractions(env.transitions)
    for s in range(len(q)):
        q[s, :, s] -= q[s].sum(1)
    return q


def solved(matrix, right):
    """A solution by Gauss–Jordan elimination, with 0 for the free unknowns, or None."""
    rows, pivots = fractions(np.c_[matrix, right]), []
    for column in range(matrix.shape[1]):
        top = len(pivots)
        if len(found := top + np.flatnonzero(rows[top:, column])):
            rows[[top, found[0]]] = rows[[found[0], top]]
            rows[top] /= rows[top, column]
            for other in set(np.flatnonzero(rows[:, column])) - {top}:
                rows[other] -= rows[other, column] * rows[top]
            pivots.append(column)
    x = np.full(matrix.shape[1], Fraction(0))
    x[pivots] = rows[: len(pivots), -1]
    return None if rows[len(pivots) :, -1].any() else x


def evaluated(q, r, policy):
    """Each state's gain, and a bias: Qg = 0 and g = r + Qh."""
    states = np.arange(len(r))
    chain, eye = q[states, policy], np.eye(len(r), dtype=object)
    x = solved(np.block([[chain, 0 * eye], [eye, -chain]]), np.r_[0 * eye[0], r[states, policy]])
    return x[: len(r)], x[len(r) :]


def policies(env):
    return map(list, itertools.product(*map(np.flatnonzero, env.table.model.allowed)))


def rare_mdp(seed, tied=False, ring=False):
    """Up to 5 states, with probabilities down to 10⁻³⁰, all of them start states."""
    rng = np.random.default_rng(seed)
    S, A = rng.integers(2, 6), rng.integers(1, 3)
    p = np.zeros((S, A, S))
    for s, a in np.ndindex(S, A):
        p[s, a, s if rng.random() < 0.4 else rng.integers(S)] = 1
        rare = list(rng.integers(S, size=rng.integers(3)))
        if ring and a == 0:
            rare.append((s + 1) % S)
        for to in rare:
            p[s, a, to] += rng.random() * 10.0 ** -rng.choice([0, 3, 9, 12, 17, 30])
    r = rng.integers(0, 3, (S, A)) / 2 if tied else rng.random((S, A))
    allowed = (rng.random((S, A)) < 0.9) | (np.arange(A) == 0)
    p /= p.sum(2, keepdims=True)
    return sj.TabularMDP(p, r, axes="SAS", start=np.ones(S) / S, allowed=allowed)


def check_solution(env, tied):
    q, r, allowed = rates(env), fractions(env.rewards), env.table.model.allowed
    values = [evaluated(q, r, policy) for policy in policies(env)]
    gains = np.max([g for g, _ in values], 0)
    try:
        solution = sj.solve(env)
    except NotWeaklyCommunicating as error:
        assert np.ptp(gains) > 1e-14
        assert error.gains == pytest.approx(gains[list(error.states)].astype(float), abs=1e-9)
        assert error.gains == pytest.approx([float(gains.max()), float(gains.min())], abs=1e-9)
        return
    assert np.abs(gains - Fraction(solution.gain)).max() < 1e-9
    assert np.abs(gains - evaluated(q, r, solution.policy.argmax(1))[0]).max() < 1e-9
    gaps = Fraction(solution.gain) - r - q @ fractions(solution.bias)
    slack = 3e-9 * max(1, solution.span)
    np.testing.assert_allclose(solution.gaps[allowed], gaps[allowed].astype(float), atol=slack)
    if not tied:  # Then the bias is unique.
        h = next(h for g, h in values if (g[:, None] - r - q @ h)[allowed].min() >= 0 == np.ptp(g))
        np.testing.assert_allclose(solution.bias, (h - h.min()).astype(float), rtol=0, atol=slack)
        gaps = (gains[0] - r - q @ h)[allowed].astype(float)
        np.testing.assert_allclose(solution.gaps[allowed], gaps, rtol=1e-6, atol=3e-9)
        assert not solution.gaps[allowed][gaps == 0].any()


def check_diameter(env):
    q, longest = rates(env), 0
    for target in range(len(q)):
        away = np.flatnonzero(np.arange(len(q)) != target)
        chains = {tuple(np.array(policy)[away]) for policy in policies(env)}
        times = [solved(-q[away, list(c)][:, away], np.ones(len(away), object)) for c in chains]
        longest = max(longest, np.min([t for t in times if t is not None], 0).max())
    assert sj.diameter(env) == pytest.approx(float(longest), rel=2e-7)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_solutions_with_tiny_probabilities(seed, tied):
    check_solution(rare_mdp(seed, tied), tied)


@pytest.mark.parametrize("seed", range(20))
def test_diameters_with_tiny_probabilities(seed):
    check_diameter(rare_mdp(seed, ring=True))


def walk(up, rewards):
    states = np.arange(len(up))
    p = np.zeros((len(up), 1, len(up)))
    p[states, 0, np.minimum(states + 1, states[-1])] += up
    p[states, 0, np.maximum(states - 1, 0)] += 1 - up
    return sj.TabularMDP(p, np.array(rewards, float)[:, None])


def leak(e):
    return sj.TabularMDP([[[1 - e, e, 0]], [[1 - e, 0, e]], [[0, 0, 1]]], [[0.9], [0.3], [0.6]])


@pytest.mark.parametrize("e", [1e-9, 1e-150])
def test_a_slow_leak(e):
    solution = sj.solve(leak(e))
    assert solution.gain == pytest.approx(0.6, abs=1e-15)
    assert solution.span == pytest.approx(0.3 / e**2, rel=1e-8)


def test_two_wells():
    upper = np.arange(60) >= 30
    assert sj.solve(walk(np.where(upper, 0.8, 0.2), upper)).gain == pytest.approx(0.5, abs=1e-12)


def test_the_diameter_of_a_queue():
    climb = sum(2 * (3**k - 1) for k in range(1, 40))
    assert sj.diameter(walk(np.full(40, 0.25), [0] * 40)) == pytest.approx(climb, rel=1e-12)


def test_a_small_residual_does_not_vouch_for_the_bias():
    env = sj.TabularMDP([[[1, 2.0**-60]], [[2.0**-60, 1]]], [[0.5], [0.5 + 2.0**-50]])
    assert sj.solve(env).span == pytest.approx(512)


def test_a_rare_cost_counts_in_the_bias():
    env = sj.TabularMDP([[[1, 1e-20, 0]], [[0, 0, 1]], [[0, 0, 1]]], [[1], [0], [1]])
    np.testing.assert_allclose(sj.solve(env).bias, [0, 0, 1], atol=1e-12)


def test_mirrored_goals_are_a_tie_whatever_the_last_bit():
    p = np.stack([walk(np.full(60, up), [0] * 60).transitions[:, 0] for up in (0.1, 0.9)], 1)
    rewards = np.zeros((60, 2))
    rewards[[0, -1]] = 1
    solution = sj.solve(sj.TabularMDP(p, rewards))
    assert solution.gain == pytest.approx(8 / 9, abs=1e-12)
    np.testing.assert_allclose(solution.bias, solution.bias[::-1], atol=1e-9)
    np.testing.assert_array_equal(solution.policy.argmax(1), np.arange(60) >= 30)


def test_the_callers_decimal_context_does_not_matter():
    with decimal.localcontext(prec=2, traps=[decimal.Inexact, decimal.FloatOperation]) as context:
        assert sj.solve(leak(1e-9)).gain == pytest.approx(0.6)
        assert context.prec == 2


def clusters(size, link):
    """Two copies of a well-mixing chain. One pays 1, and is left three times as readily."""
    block = sj.envs.Garnet(size, 1, 5).table.model.transitions
    p = sparse.block_diag([block, block], "lil")
    p[0, size], p[size, 0] = link, 3 * link
    return sj.TabularMDP([p.tocsr()], np.repeat([[0.0], [1.0]], size, 0))


@pytest.mark.parametrize("link", [1e-8, 1e-25])
def test_chains_that_are_slow_and_fill_in(link):
    assert sj.solve(clusters(90, link)).gain == pytest.approx(0.25, abs=1e-8)


def test_what_cannot_be_proved_is_refused(monkeypatch):
    assert issubclass(Uncertified, Unsolved)
    with pytest.raises(Uncertified, match=r"bias span, 3\.0+e\+399, is too large"):
        sj.solve(leak(1e-200))
    with pytest.raises(Uncertified, match="exceeds float64"):
        sj.diameter(walk(np.full(3, 1e-200), [0] * 3))
    monkeypatch.setattr(precise, "MAX_UPDATES", 100)
    with pytest.raises(Uncertified, match="180 states have too many links"):
        sj.solve(clusters(90, 1e-25))


def test_decimals_agree_with_floats_from_a_bad_start():
    for env in (sj.envs.RiverSwim(12), sj.envs.FourRoom(), sj.envs.Garnet(200, 2, 4)):
        zeros = np.zeros(env.num_states, int)
        slow, quick = howard.policy_iteration(env.table.model, zeros, zeros), sj.solve(env)
        assert slow.gain == pytest.approx(quick.gain, abs=1e-12)
        np.testing.assert_allclose(slow.gaps, quick.gaps, atol=1e-10)


def test_two_end_components_with_one_gain():
    p, allowed = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[True, True], [True, False]]
    solution = sj.solve(sj.TabularMDP(p, [[0, 0], [1, 0]], axes="SAS", allowed=allowed))
    assert (solution.gain, solution.span) == pytest.approx((1, 1))
    np.testing.assert_array_equal(solution.policy, [[0, 1], [1, 0]])
    np.testing.assert_allclose(solution.gaps, [[1, 0], [0, np.nan]])


@pytest.mark.parametrize("e", [0.5, 1e-12])
def test_closed_components_whose_gains_differ_by_rounding(e):
    p = [[[0, 0.5, 0, 0.5]], [[0, 1 - e, e, 0]], [[0, e, 1 - e, 0]], [[0, 0, 0, 1]]]
    solution = sj.solve(sj.TabularMDP(p, [[0], [0.1], [0.2], [0.15]]))
    assert solution.gain == pytest.approx(0.15, abs=1e-15)
    # Value iteration from zero gives each component a bias of mean 0.
    expected = [-0.025 / e, 0.025 / e]
    np.testing.assert_allclose(solution.bias[1:3] - solution.bias[3], expected, rtol=1e-9)
    assert not solution.gaps.any()


def test_differing_gains_are_named():
    env = sj.TabularMDP(np.eye(3)[:, None], [[1], [0.5], [0.5 + 1e-11]], start=[0, 0.5, 0.5])
    with pytest.raises(
        Unsolved, match=r"0\.50000000001 from state c but 0\.5 from state b"
    ) as info:
        optimal_solution(env.table.model, env.table.start, "abc".__getitem__)
    error = pickle.loads(pickle.dumps(info.value))
    assert (error.states, error.gains, str(error)) == ((2, 1), (0.5 + 1e-11, 0.5), str(info.value))


def test_a_class_that_floats_prefer_is_left_for_a_better_one():
    """State 0 can stay, or wait 10²⁰ steps without pay for the better state 1."""
    p = [[[1, 0], [1, 1e-20]], [[0, 1], [1, 0]]]
    env = sj.TabularMDP(p, [[0.25, 0], [0.5, 0]], axes="SAS")
    check_solution(env, tied=False)
    assert sj.solve(env).policy.argmax(1).tolist() == [1, 0]


def test_a_class_that_cannot_reach_a_barely_better_one_is_kept():
    p, less = np.eye(3)[[[0, 0], [1, 2], [1, 1]]], 0.5 - 7.3e-15
    rewards = [[0.5, 0], [less, 0], [0, 0]]
    check_solution(sj.TabularMDP(p, rewards, axes="SAS", start=[0.5, 0.5, 0]), tied=True)


def test_a_chain_that_fills_in_and_is_singular_in_floats():
    """Two loops are entered equally often. One pays 1, and holds three times as long."""
    p = np.zeros((54, 1, 54))
    p[:50] = 1 / 54
    p[[50, 51, 52, 53, 51, 53], 0, [51, 50, 53, 52, 0, 0]] = 1, 1, 1, 1, 1e-20, 3e-20
    env = sj.TabularMDP(p, np.isin(range(54), [50, 51])[:, None] * 1.0)
    assert sj.solve(env).gain == pytest.approx(0.75, abs=1e-12)

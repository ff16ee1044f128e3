import dataclasses
import tracemalloc

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_mdp
from scipy import sparse

import scaljax as sj

P, R = random_mdp().transitions, random_mdp().rewards


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("p", "r"),
    [
        (P.tolist(), R.tolist()),
        (jnp.array(P), jnp.array(R)),
        ([sparse.csr_matrix(P[:, a]) for a in range(3)], R),
        (P, np.repeat(R[..., None], 5, 2)),
        (P, [sparse.coo_array(np.repeat(R[:, a, None], 5, 1)) for a in range(3)]),
    ],
)
def test_every_form_gives_the_same_mdp(p, r):
    env = sj.TabularMDP(p, r)
    np.testing.assert_allclose(env.transitions, P, atol=1e-7)
    np.testing.assert_allclose(env.rewards, R, atol=1e-7)


def test_sparse_matrices_are_never_made_dense():
    S = 30_000
    home = sparse.csr_array((np.ones(S), (np.arange(S), np.zeros(S, int))), shape=(S, S))
    tracemalloc.start()
    env = sj.TabularMDP([home, (home + sparse.eye_array(S)) / 2], np.full((S, 2), 0.5))
    assert sj.solve(env).gain == 0.5
    assert env.sampler.shape == (S, 2, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < S * S / 10


def test_ten_float32_tenths_are_a_distribution():
    env = sj.TabularMDP(np.full((10, 1, 10), 0.1, np.float32), np.zeros((10, 1)))
    np.testing.assert_allclose(env.transitions, 0.1, rtol=1e-15)


def test_the_arrays_are_copied():
    p = P.copy()
    env = sj.TabularMDP(p, R)
    p[:] = 0
    np.testing.assert_allclose(dataclasses.replace(env, start=2).transitions, P)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": changed(P, (3, 1, 0), -0.1)}, "state 3, action 1 has probability -0.1"),
        ({"transitions": changed(P, (3, 1, 0), np.nan)}, "state 3, action 1 has probability nan"),
        ({"transitions": changed(P, (4, 2), 0.1)}, "state 4, action 2 sum to 0.5"),
        ({"transitions": P.transpose(1, 0, 2)}, r"\(3, 5, 5\), which looks like \[A, S, S\]"),
        ({"transitions": P[0]}, r"transitions must have shape \[S, A, S\], not \(3, 5\)"),
        ({"transitions": [[[1]], [[1, 0]]]}, "transitions must be a rectangular array"),
        ({"rewards": R.T}, r"rewards must have shape .* not \(3, 5\)"),
        ({"rewards": np.zeros((3, 5, 5))}, "pymdptoolbox"),
        ({"rewards": changed(R, (1, 2), 1.5)}, "state 1, action 2 pays 1.5, outside"),
        ({"rewards": changed(R, (1, 2), -1)}, "state 1, action 2 pays -1.0, outside"),
        ({"rewards": changed(R, (1, 2), np.nan), "rescale": True}, "action 2 pays nan"),
        ({"start": 5}, "start .* not 5"),
        ({"start": [0.5] * 5}, "start .* sum to 2.5"),
        ({"r_max": 0}, "r_max .* not 0"),
        ({"reward_noise": "normal"}, "reward_noise .* not 'normal'"),
        ({"allowed": changed(R > -1, 2, False)}, "state 2 has no action"),
        ({"allowed": R}, "allowed must hold only true and false"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        sj.TabularMDP(**{"transitions": P, "rewards": R, **changes})


def test_rescaling_is_recorded():
    env = sj.TabularMDP(P, 10 * R - 4, rescale=True)
    results = sj.run(sj.agents.Uniform(), env, horizon=10, seeds=1)
    assert (env.rewards.min(), env.rewards.max()) == pytest.approx((0, 1))
    restored = results.reward_offset.item() + results.reward_scale.item() * env.rewards
    np.testing.assert_allclose(restored, 10 * R - 4)


def test_the_start_is_drawn_from_its_distribution():
    env = sj.TabularMDP(P, R, start=[0, 0.25, 0, 0.75, 0])
    first = sj.run(sj.agents.Uniform(), env, horizon=1, seeds=400, window=(0, 1)).step_state
    assert set(np.unique(first)) == {1, 3}
    assert (first == 3).mean() == pytest.approx(0.75, abs=0.07)


def test_solvers_honour_the_mask():
    allowed = changed(np.ones((5, 3), bool), (slice(None), 1), False)
    masked = sj.TabularMDP(changed(P, ~allowed, 0), R, allowed=allowed)
    smaller = sj.TabularMDP(P[:, ::2], R[:, ::2])
    assert sj.solve(masked).gain == pytest.approx(sj.solve(smaller).gain)
    assert sj.diameter(masked) == pytest.approx(sj.diameter(smaller))
    plan = sj.planning.scopt(P, R, 0.01, tol=1e-5, allowed=allowed)
    assert not plan.policy[:, 1].any()
    assert not sj.solve(masked).policy[:, 1].any()


def test_frozen_lake_adds_up_repeated_successors():
    env = sj.envs.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    np.testing.assert_allclose(env.transitions[0, 0, [0, 4]], [2 / 3, 1 / 3])
    assert np.isnan(sj.solve(env).bias[[5, 7, 11, 12, 15]]).all()  # The holes and the goal.
    assert sj.diameter(env) == np.inf
    plain = sj.envs.from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False))
    assert sj.solve(plain).gain == pytest.approx(1 / 6)


def test_cliff_walking_rescales_its_negative_rewards():
    env = sj.envs.from_gymnasium("CliffWalking-v1")
    offset, scale = env.table.reward_map
    assert (offset, offset + scale * sj.solve(env).gain) == pytest.approx((-100, -1))
    with pytest.raises(ValueError, match="outside"):
        sj.envs.from_gymnasium("CliffWalking-v1", rescale=False)


def test_taxi_earns_in_gymnasium_what_solve_says():
    taxi = gymnasium.make(next(name for name in gymnasium.registry if name.startswith("Taxi")))
    env = sj.envs.from_gymnasium(taxi)
    solved, (offset, scale) = sj.solve(env), env.table.reward_map
    assert np.isnan(solved.bias).sum() == 100
    state, total = taxi.reset(seed=0)[0], 0
    for _ in range(20_000):
        state, reward, terminated, *_ = taxi.step(solved.policy[state].argmax())
        state, total = taxi.reset()[0] if terminated else state, total + reward
    assert total / 20_000 == pytest.approx(offset + scale * solved.gain, abs=0.03)


def test_other_gymnasium_environments_are_refused():
    with pytest.raises(ValueError, match="toy-text"):
        sj.envs.from_gymnasium("CartPole-v1")

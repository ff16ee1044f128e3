"""`to_gymnasium`."""

import copy
import pickle
import sys
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import masked_mdp, random_mdp
from inventory import Inventory
from scipy import stats

import scaljax as sj
from scaljax import envs
from scaljax.envs import to_gymnasium


def play(gym, actions, seed=0):
    """The states, with the first, then the rewards and the infos."""
    first, _ = gym.reset(seed=seed)
    states, rewards, terminated, truncated, infos = zip(*map(gym.step, actions), strict=True)
    assert not any(terminated + truncated)
    return np.array([first, *states]), np.array(rewards), infos


@pytest.mark.parametrize(
    ("env", "observes"),
    [
        (envs.RiverSwim(reward_noise=0.5), "state"),
        (Inventory(), "state"),
        (envs.ShipSteering(2), "state"),
        (envs.MountainCar(2), "position"),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_gymnasiums_checker_passes(env, observes):
    gym = to_gymnasium(env, observes=observes)
    check_env(gym, skip_render_check=True)
    assert isinstance(gym, gymnasium.Env)


def test_starts_moves_and_rewards_have_our_law():
    start = np.array([0.1, 0.2, 0.3, 0.4, 0])
    env = random_mdp(reward_noise="bernoulli", r_max=2.0, start=start)
    gym, a = to_gymnasium(env), np.random.default_rng(0).integers(3, size=6000)
    s, rewards, infos = play(gym, a)
    counts, wins = np.zeros((5, 3, 5)), np.zeros((5, 3))
    np.add.at(counts, (s[:-1], a, s[1:]), 1)
    np.add.at(wins, (s[:-1], a), rewards / 2)
    visits = counts.sum(2)
    starts = np.bincount([gym.reset()[0] for _ in range(500)], minlength=5)
    for seen, n, p in [
        (counts, visits[..., None], env.transitions),
        (wins, visits, env.rewards / 2),
        (starts, 500, start),
    ]:
        low, high = stats.binom.interval(1 - 1e-4, n, p)
        assert ((low <= seen) & (seen <= high)).all()
    assert set(rewards) == {0, 2}
    assert [info["gap"] for info in infos] == sj.solve(env).gaps[s[:-1], a].tolist()


def test_a_continuous_task_earns_what_it_earns_in_a_run():
    env, rng = envs.ContinuousRiverSwim(4), np.random.default_rng(0)
    gym = to_gymnasium(env)
    theirs = [play(gym, rng.integers(2, size=50), seed)[1].sum() for seed in range(200)]
    ours = sj.run(sj.agents.Uniform(), env, horizon=50, seeds=1000, record=1)["reward"]
    assert stats.ks_2samp(np.round(theirs, 9), ours.to_numpy().ravel().round(9)).pvalue > 0.01


def test_a_position_lies_in_the_cell_that_a_learner_would_see():
    env, actions = envs.MountainCar(8), [2] * 40
    cells = play(to_gymnasium(env), actions)[0]
    points = play(to_gymnasium(env, observes="position"), actions)[0]
    assert len(set(cells)) > 1
    assert [env.grid.index(point) for point in points] == cells.tolist()


def test_a_state_in_a_dict_is_no_position():
    @dataclass(frozen=True)
    class Car(envs.BoxEnvironment):
        low, high, num_actions = (0, -1), (10, 1), 1

        def reset(self, key):
            return {"x": 7.0, "v": -0.5}  # JAX puts v first.

        def step(self, state, action, noise):
            return state, 0.0

    with pytest.raises(ValueError, match=r"Car's state to be its position: .* a tuple or an array"):
        to_gymnasium(Car(4), observes="position")


def test_states_are_the_learners_and_rewards_are_those_of_the_results():
    moves = np.eye(3)[[[0], [2], [1]]]
    options = {"start": 1, "rescale": "shift", "r_max": 5.0, "hide_unreachable": True}
    gym = to_gymnasium(sj.TabularMDP(moves, [[0], [-3], [2]], **options))
    states, rewards, _ = play(gym, [0, 0])
    assert (gym.observation_space.n, states.tolist(), rewards.tolist()) == (2, [0, 1, 0], [-3, 2])


def test_an_action_that_is_not_allowed_warns_and_stays_put():
    gym = to_gymnasium(masked_mdp())
    state, info = gym.reset(seed=0)
    assert (state, info["action_mask"].tolist()) == (0, [0, 1, 1])
    with pytest.warns(UserWarning, match="outside info..action_mask"):
        assert gym.step(0)[:2] == (0, 0)
    for _ in range(20):
        state, *_, info = gym.step(gym.action_space.sample(info["action_mask"]))
        assert info["action_mask"].tolist() == [action != state for action in range(3)]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_carries_on_alike(duplicate):
    gym = to_gymnasium(envs.ContinuousRiverSwim(4), observes="position")
    play(gym, [1] * 5)
    twin = duplicate(gym)
    assert [twin.step(1)[0].item() for _ in range(5)] == [gym.step(1)[0].item() for _ in range(5)]


def test_mistakes_are_named(monkeypatch):
    gym = to_gymnasium(random_mdp())
    with pytest.raises(gymnasium.error.ResetNeeded):
        gym.step(0)
    gym.reset()
    for action in (3, -1, 0.5):
        with pytest.raises(ValueError, match=r"must lie in Discrete\(3\)"):
            gym.step(action)
    with pytest.raises(ValueError, match="call it to make one"):
        to_gymnasium(envs.RiverSwim)
    with pytest.raises(ValueError, match="needs a BoxEnvironment"):
        to_gymnasium(envs.RiverSwim(), observes="position")
    monkeypatch.delitem(sys.modules, "scaljax.envs.exported")
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ValueError, match=r"needs the extra scaljax\[gymnasium\]"):
        to_gymnasium(envs.RiverSwim())

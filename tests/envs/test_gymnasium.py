from pathlib import Path

import gymnasium
import numpy as np
import pytest
from stepping import by_hand

import scaljax as sj
from scaljax.cli import printing
from scaljax.envs import from_gymnasium
from scaljax.store.identity import describe
from scaljax.study.recipe import make_env

TINY = {"desc": ["SF", "HG"], "is_slippery": False}


def test_frozen_lake_adds_up_repeated_successors():
    env = from_gymnasium(gymnasium.make("FrozenLake-v1"))
    np.testing.assert_allclose(env.transitions[0, 0, [0, 4]], [2 / 3, 1 / 3])
    assert np.isnan(sj.solve(env).bias[[5, 7, 11, 12, 15]]).all()  # The holes and the goal.
    assert sj.diameter(env) < np.inf
    plain = from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False))
    assert sj.solve(plain).gain == pytest.approx(1 / 6)


def test_cliff_walking_rescales_its_negative_rewards():
    with pytest.warns(UserWarning, match="never reaching the goal is optimal, with gain -1,"):
        env = from_gymnasium("CliffWalking-v1")
    offset, scale = env.table.reward_map
    assert (offset, offset + scale * sj.solve(env).gain) == pytest.approx((-100, -1))
    with pytest.raises(ValueError, match="outside"):
        from_gymnasium("CliffWalking-v1", rescale=False)


def test_taxi_earns_in_gymnasium_what_solve_says():
    taxi = gymnasium.make(next(name for name in gymnasium.registry if name.startswith("Taxi")))
    env = from_gymnasium(taxi)
    solved, (offset, scale) = sj.solve(env), env.table.reward_map
    assert np.isnan(solved.bias).sum() == 100
    state, total = taxi.reset(seed=0)[0], 0
    for _ in range(20_000):
        state, reward, terminated, *_ = taxi.step(solved.policy[state].argmax())
        state, total = taxi.reset()[0] if terminated else state, total + reward
    assert total / 20_000 == pytest.approx(offset + scale * solved.gain, abs=0.03)


def test_other_gymnasium_environments_are_refused():
    with pytest.raises(ValueError, match="toy-text"):
        from_gymnasium("CartPole-v1")


def test_learners_are_not_told_of_terminal_states():
    env = from_gymnasium("FrozenLake-v1", **TINY)
    assert (env.num_states, env.shown_states.tolist()) == (4, [0, 1])
    assert (env.for_learner().num_states, sj.diameter(env), sj.solve(env).gain) == (2, 1, 0.5)
    whole = from_gymnasium("FrozenLake-v1", **TINY, hide_unreachable=False)
    assert whole.unreachable_states().tolist() == [2, 3]
    assert describe(env, defaults=False) != describe(whole, defaults=False)


def test_the_shown_mdp_keeps_the_reward_of_each_outcome():
    env = from_gymnasium("FrozenLake-v1", reward_schedule=(100, -1, 0), as_written=False)
    shown, part = env.shown_states, env.for_learner()
    np.testing.assert_array_equal(part.transitions, env.transitions[shown][..., shown])
    np.testing.assert_allclose(sj.solve(part).bias, sj.solve(env).bias[shown])
    assert sj.solve(part).unscaled_gain == pytest.approx(sj.solve(env).unscaled_gain)

    def paid(mdp):
        rows = mdp.table.model.transitions.copy()
        rows.data = mdp.table.outcome_rewards
        return rows.toarray().reshape(mdp.transitions.shape)

    np.testing.assert_array_equal(paid(part), paid(env)[shown][..., shown])


def test_nothing_hidden_leaves_no_mark_on_the_identity():
    env = from_gymnasium("FrozenLake-v1", desc=["SF", "FF"])
    assert env.shown_states is None
    assert "hide_unreachable" not in describe(env, defaults=False)


def test_a_reward_for_the_goal():
    cliff = from_gymnasium("CliffWalking-v1", goal_reward=0)
    assert sj.solve(cliff).unscaled_gain == pytest.approx(-12 / 13)
    lake = from_gymnasium("FrozenLake-v1", **TINY, reward_schedule=(0, 0, 0), goal_reward=1)
    assert lake.rewards[:2].tolist() == [[0, 0, 0, 0], [0, 1, 0, 0]]  # The hole is no goal.


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CliffWalking-v1", {"is_slippery": True}),
        ("CliffWalking-v1", {"goal_reward": -5}),
        ("FrozenLake-v1", {**TINY, "reward_schedule": (1, 0, 1)}),
        ("FrozenLake-v1", {**TINY, "reward_schedule": (1, 0, -1)}),  # The hole is nearer.
        ("FrozenLake-v1", {"desc": ["SHG"]}),
    ],
)
def test_a_goal_that_is_not_worth_reaching_is_a_warning(name, options):
    with pytest.warns(UserWarning, match="never reaching the goal is optimal.*goal_reward"):
        from_gymnasium(name, **options, as_written=False)


def test_a_fall_and_a_bump_that_both_lead_to_the_start():
    options = {"is_slippery": True, "goal_reward": 1000}
    with pytest.warns(UserWarning, match="CliffWalking-v1: state 36, .* played as their mean"):
        mean = from_gymnasium("CliffWalking-v1", **options)
    written = from_gymnasium("CliffWalking-v1", **options, as_written=True)
    assert sj.solve(written).gain == sj.solve(mean).gain
    offset, scale = written.table.reward_map
    start = written.shown_states.tolist().index(36)
    for env, paid in ((mean, [-50.5, -1]), (written, [-100, -1])):
        rewards = by_hand(env.for_learner(), 100)[1][start, 0]
        assert np.unique((offset + scale * rewards).round(3)).tolist() == paid


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("FrozenLake-v1", {"slippery": False}, "unexpected keyword argument 'slippery'"),
        ("FrozenLake-v1", {"map_name": "5x5"}, "5x5"),
        ("FrozenLake-v1", {"is_slippery": "False"}, "is the text 'False'"),
        ("FrozenLake-v1", {"goal_reward": np.nan}, "goal_reward must be a finite number"),
        ("FrozenLake-v1", {"desc": ["SHG"], "goal_reward": 1}, "no step .* ends at a goal"),
        (gymnasium.make("FrozenLake-v1"), {"is_slippery": False}, "only if env is an id"),
    ],
)
def test_a_bad_option_is_named(env, options, message):
    with pytest.raises(ValueError, match=message):
        from_gymnasium(env, **options)


@pytest.mark.parametrize("key", ["gymnasium", "name"])
def test_options_from_an_experiment_file_and_the_command(key):
    env = make_env({key: "FrozenLake-v1", **TINY, "goal_reward": 8}, Path())
    lines = {" ".join(line.split()) for line in printing.solution(env, True).splitlines()}
    assert {"gain 0.5", "unscaled gain 4", "shown to learners 2", "diameter 1"} <= lines

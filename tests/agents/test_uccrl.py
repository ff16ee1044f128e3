"""UCCRL, and episodes whose pairs share allowances."""

import math
from dataclasses import dataclass

import jax
import numpy as np
import plain
import pytest
from helpers import assert_same_run, masked_mdp, small_garnet

import scaljax as sj
from scaljax.agents import UCCRL, Stop
from scaljax.planning import Plan

PATHS = {
    "scalar": sj.Execution(),
    "inline": sj.Execution(inline_plans=True),
    "batched": sj.Execution(batched=True, block=64, workers=1),
}
LEARNER = UCCRL(0.05, 3.6, 0.8, bonus_scale=0.02)


def plain_episodes(begin, step, first, seed, horizon):
    """The steps (state, action), and the episodes (start, gain) that played one.

    `begin(t, key)` gives the policy, the gain, each pair's group, each group's allowance, and
    whether its last play ends the episode.
    """
    s, steps, episodes, plans = first, [], [], 0
    while len(steps) < horizon:
        start = len(steps)
        policy, gain, groups, left, after = begin(start + 1, plain.word(seed, plain.PLANS, plans))
        plans += 1
        while len(steps) < horizon:
            u = plain.word(seed, plain.ACTIONS, plans, len(steps)) / plain.WORD**2
            a = int(np.searchsorted(np.cumsum(policy[s]), u, side="right"))
            if left[group := groups[s, a]] < 1:
                break
            left[group] -= 1
            steps.append((s, a))
            s = step(len(steps) - 1, s, a)
            if after and left[group] < 1:
                break
        if len(steps) > start:
            episodes.append((start, gain))
    return np.array(steps), np.array(episodes)


def plain_uccrl(agent, m, seed, horizon):
    """On SmoothDrift, with m intervals. Also the number of states that were ever truncated."""
    counts, sums, v, x, truncations = np.zeros((m, 2, m)), np.zeros((m, 2)), np.zeros(m), 0.0, 0

    def step(t, s, a):
        nonlocal x
        u, sign = plain.uniform(plain.word(seed, plain.ENVIRONMENT, t) // plain.WORD), 2 * a - 1
        sums[s, a] += x / 2 + (1 - sign * math.sin(4 * math.pi * x)) / 4
        tilt = sign * (1 - x)
        x = (math.sqrt((1 - tilt) ** 2 + 4 * tilt * u) - (1 - tilt)) / (2 * tilt)
        counts[s, a, int(m * x)] += 1
        return int(m * x)

    def begin(t, key):
        nonlocal v, truncations
        N, within = counts.sum(2), agent.lipschitz * m**-agent.exponent
        n = np.maximum(N, 1)
        beta_r = within + np.sqrt(3.5 * math.log(2 * m * 2 * t / agent.delta) / n)
        beta_p = within + np.sqrt(56 * m * math.log(2 * 2 * t / agent.delta) / n)

        def best(v):
            result = np.full((m, 2), v.max())
            for s, a in np.argwhere(N > 0):
                radius = agent.bonus_scale * beta_p[s, a]
                result[s, a] = plain.best_in_l1_ball(counts[s, a] / N[s, a], radius, v)
            return result

        rewards = np.minimum(1, np.where(N > 0, sums / n, 1) + agent.bonus_scale * beta_r)
        model = rewards, best, lambda v: -best(-v), 1 / math.sqrt(t)
        policy, v, gain, truncated = plain.plan(model, agent.span, v, key, 1.0)
        truncations += truncated
        return policy, gain, np.arange(2 * m).reshape(m, 2), n.ravel(), False

    return *plain_episodes(begin, step, 0, seed, horizon), truncations


@pytest.mark.filterwarnings("ignore:.*true bias span")
@pytest.mark.parametrize("span", [0.3, 5.0])
@pytest.mark.parametrize(
    ("cells", "pooling", "path"),
    [
        (4, {}, "scalar"),
        (12, {"intervals": 4}, "scalar"),
        (12, {"horizon": 150}, "scalar"),  # 150^(1/3.6) = 4.02
        (12, {"intervals": 4}, "batched"),
    ],
)
def test_same_steps_and_episodes_as_plain_uccrl(cells, pooling, path, span):
    agent = LEARNER.replace(span=span, **pooling)
    steps, episodes, truncations = plain_uccrl(agent, 4, 7, 2000)
    study = {"seeds": [7], "keep": "episodes", "window": (0, 2000), "execution": PATHS[path]}
    results = sj.run(agent, sj.envs.SmoothDrift(cells), horizon=2000, **study).squeeze()
    np.testing.assert_array_equal(results.step_state // (cells // 4), steps[:, 0])
    np.testing.assert_array_equal(results.step_action, steps[:, 1])
    np.testing.assert_array_equal(results.episode_start, episodes[:, 0])
    np.testing.assert_allclose(results.episode_gain, episodes[:, 1], rtol=1e-8)
    assert bool(truncations) == (span < 1)


def test_intervals_on_two_axes_and_on_a_line_of_states():
    car = sj.envs.MountainCar((2, 5))
    own, size, diameter = UCCRL(1.0, 1.0, intervals=2).prepare(car).partition
    assert (own.tolist(), size) == ([0, 0, 0, 1, 1, 2, 2, 2, 3, 3], 4)
    assert diameter == pytest.approx(math.hypot(1 / 2, 3 / 5))
    uneven = sj.envs.SmoothDrift(edges=[0, 0.1, 0.7, 1])
    own, _, diameter = UCCRL(1.0, 1.0, intervals=2).prepare(uneven).partition
    assert (own.tolist(), diameter) == ([0, 0, 1], pytest.approx(0.7))
    own, size, diameter = UCCRL(1.0, 1.0, intervals=3).prepare(sj.envs.RiverSwim()).partition
    assert (own.tolist(), size, diameter) == ([0, 0, 1, 1, 2, 2], 3, pytest.approx(1 / 5))


def test_its_sets_hold_the_truth_unless_they_are_shrunk_and_it_leaps_without_pooling():
    grid, study = {"bonus_scale": [1, 1e-3]}, {"horizon": 3000, "seeds": 2, "metrics": "covered"}
    results = sj.sweep(UCCRL("true", 1.0), small_garnet(), grid, method="leap", **study)
    assert results.covered.sel(bonus_scale=1).all()
    assert not results.covered.sel(bonus_scale=1e-3, time=3000).any()


def test_pooled_sets_need_the_lipschitz_term():
    """The two states of an interval pay 0.1 more and 0.1 less than their pooled mean."""
    p, rewards = np.full((4, 1, 4), 0.25), [[0.2], [0.4], [0.6], [0.8]]
    grid, study = {"lipschitz": [0.0, 0.3]}, {"horizon": 2e5, "seeds": 2, "metrics": "covered"}
    results = sj.sweep(UCCRL(1.0, 0.0, intervals=2), sj.TabularMDP(p, rewards), grid, **study)
    assert results.covered.sel(lipschitz=0.3).all()  # ρ·d = 0.3 × ⅓ is just the error of 0.1.
    assert not results.covered.sel(lipschitz=0.0, time=2e5).any()


@pytest.mark.parametrize(
    ("settings", "env", "method", "message"),
    [
        ({"intervals": 3}, sj.envs.RiverSwim(), "leap", "the Stop of UCCRL has groups"),
        ({"intervals": 3, "horizon": 9}, sj.envs.RiverSwim(), "step", "give only one"),
        ({"horizon": 10**6}, sj.envs.SmoothDrift(), "step", "32 intervals.*use more cells"),
        ({"intervals": 2}, masked_mdp(), "step", "must allow the same actions"),
    ],
)
def test_what_cannot_work_is_refused(settings, env, method, message):
    with pytest.raises(ValueError, match=message):
        sj.run(UCCRL(9.0, 1.0, **settings), env, horizon=9, method=method)


@dataclass(frozen=True)
class Sharing(sj.agents.EpisodicAgent):
    """Every field is traced, so that all cases share their programs."""

    policy: np.ndarray
    allowance: np.ndarray
    groups: np.ndarray
    after: float = 0.0

    def begin_episode(self, problem, stats, memory, key):
        stop = Stop(self.allowance, after=self.after > 0, groups=self.groups)
        return memory + 1, Plan.playing(self.policy), stop


ENV, RANDOM = small_garnet(), np.random.default_rng(0)
MIXED, PURE = RANDOM.dirichlet([1, 1], 12), np.eye(2)[RANDOM.integers(2, size=12)]
SHARING = Sharing(MIXED, RANDOM.uniform(3, 30, (12, 2)), RANDOM.choice([-5, 0, 7, 10**12], (12, 2)))


def plain_sharing(agent, seed, horizon):
    def begin(t, key):
        left = {group: agent.allowance[agent.groups == group].min() for group in agent.groups.flat}
        return agent.policy, 0, agent.groups, left, agent.after

    step = plain.simulator(ENV, seed)
    return plain_episodes(begin, lambda *at: step(*at)[0], 0, seed, horizon)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("after", [0.0, 1.0])
@pytest.mark.parametrize("policy", [MIXED, PURE], ids=["mixed", "pure"])
def test_pairs_of_one_group_share_their_least_allowance(policy, after, path):
    agent = SHARING.replace(policy=policy, after=after)
    steps, episodes = plain_sharing(agent, 3, 400)
    study = {"horizon": 400, "seeds": [3], "record": 1, "execution": PATHS[path]}
    results = sj.run(agent, ENV, keep=["episodes", "counts"], **study).squeeze()
    np.testing.assert_array_equal(results.episode_start, episodes[:, 0])
    counts = np.bincount(steps @ [2, 1], minlength=24).reshape(12, 2)
    np.testing.assert_array_equal(results.counts, counts)


def test_groups_are_stored_and_replayed_and_simulated(tmp_path, steps):
    study = {"seeds": [3], "record": [12], "keep": ["episodes", "counts"]}
    sj.run(SHARING, ENV, horizon=12, out=tmp_path, **study)
    steps()
    longer = sj.run(SHARING, ENV, horizon=400, out=tmp_path, **study)
    assert steps() == 400 - 12
    assert_same_run(longer, sj.run(SHARING, ENV, horizon=400, **study))
    begun = int(longer.episodes.sel(time=12).item())
    assert np.asarray(sj.testing.replay(SHARING, ENV, steps=12, seed=3))[0] == begun > 1
    with jax.enable_x64(True):
        init, step = sj.simulation(SHARING, ENV)
        _, info = jax.jit(lambda seed: step(init(seed)))(3)
    assert info.t == longer.episode_start[0, 0, 1]


@pytest.mark.parametrize(
    ("groups", "method", "message"),
    [
        (SHARING.groups, "leap", "the Stop of Sharing has groups, so it cannot leap"),
        (SHARING.groups[:, 0], "step", r"groups must be integers of shape \(12, 2\)"),
        (1.0 * SHARING.groups, "step", "groups must be integers"),
    ],
)
def test_groups_that_cannot_be_played_are_refused(groups, method, message):
    with pytest.raises(ValueError, match=message):
        sj.run(SHARING.replace(groups=groups), ENV, horizon=9, method=method)


def test_an_interval_allows_the_actions_of_its_states():
    allowed = ~np.eye(3, dtype=bool)
    env = sj.TabularMDP(np.full((6, 3, 6), 1 / 6), np.zeros(6), allowed=allowed.repeat(2, 0))
    agent = UCCRL(1.0, 1.0, intervals=3).prepare(env)

    def pooled_mask():
        stats = sj.agents.Statistics.of(counts=np.ones((6, 3, 6)), reward_sums=np.zeros((6, 3)))
        return agent._on_intervals(sj.agents.Problem.of(env), stats)[0].allowed

    np.testing.assert_array_equal(jax.jit(pooled_mask)(), allowed)

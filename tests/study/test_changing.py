"""Studies of MDPs that change and of restarted learners: identity, grids, analysis and refusals."""

import dataclasses
import importlib
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_run, masked_mdp, random_mdp, small_garnet

import scaljax as sj
from scaljax.agents import RVIQUCB, UCRL2, Restarted, Uniform
from scaljax.envs import Gaussian, Switching
from scaljax.envs.model import model_of
from scaljax.experiments.files import read_design
from scaljax.study.design import Design
from scaljax.study.request import Request

# The shapes of tests/engine/test_changes.py, so that they share compilations.
FIRST, SECOND, THIRD = (small_garnet(seed=seed) for seed in range(3))
CHANGES, RESTARTS = [300, 301, 900], [1, 301, 650]
GARNETS = Switching([FIRST, SECOND, THIRD, FIRST], CHANGES)
EPISODIC, STEPWISE = UCRL2(constants="experiment"), RVIQUCB(8.0)
GAINS = np.array([sj.solve(mdp).gain for mdp in GARNETS.envs])


def job(agent, env):
    return Design(agent, env, {}, Request.of(10, 1, 1, (), None), sj.Execution()).jobs[0]


@pytest.mark.parametrize(
    ("agent", "method"), [(EPISODIC, "step"), (EPISODIC, "leap"), (STEPWISE, "step")]
)
def test_a_stored_study_carries_on_across_changes_and_restarts(agent, method, tmp_path, steps):
    def study(horizon, out):
        record = [t for t in (299, 301, 700) if t <= horizon]
        options = {"seeds": 2, "record": record, "keep": "counts", "method": method}
        return sj.run(Restarted(agent, RESTARTS), GARNETS, horizon=horizon, out=out, **options)

    for horizon in (299, 301, 700):
        study(horizon, tmp_path)
    resumed = study(1200, tmp_path)
    assert steps() == 2 * 1200
    assert_same_run(resumed, study(1200, None), rounded=[])
    assert_same_run(sj.load(tmp_path), resumed, rounded=[])


SOURCE = """
import scaljax as sj

@sj.envs.family
def Bandit(best: float = 0.9):
    return sj.TabularMDP([[[1], [1]]], [[best, {other}]])

class Learner(sj.agents.StepAgent):
    def init(self, problem):
        return ()
    def act(self, problem, memory, state, key):
        return {action}
    def update(self, problem, memory, step):
        return ()
"""


def test_an_edit_inside_either_wrapper_brings_back_no_stale_results(tmp_path, monkeypatch, steps):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    studies = []

    def reward(other, action):
        (tmp_path / "edited.py").write_text(SOURCE.format(other=other, action=action))
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        own = importlib.import_module("edited")
        env = Switching([sj.TabularMDP([[[1], [1]]], [[0, 0]]), own.Bandit()], at=10)
        options = {"horizon": 20, "seeds": 1, "record": 1, "out": tmp_path / "study"}
        studies.append(sj.run({str(action): Restarted(own.Learner(), at=5)}, env, **options))
        return studies[-1].reward.item()

    assert [reward(0.5, 1), reward(0.25, 1), reward(0.25, 0)] == pytest.approx([5, 2.5, 9])
    assert steps() == 60
    assert (reward(0.5, 1), steps()) == (5, 0)
    with pytest.raises(ValueError, match="was edited between them"):
        sj.merge([studies[0], studies[2]])


@dataclasses.dataclass(frozen=True)
class Periodic(sj.agents.Uniform):
    def prepare(self, env):
        return Restarted(self, at=PERIODS)


PERIODS = [5]


def test_each_time_and_each_mdp_names_the_work():
    others = [
        (EPISODIC, GARNETS.replace(at=[300, 301, 901])),
        (EPISODIC, GARNETS.replace(envs=[FIRST, THIRD, SECOND, FIRST])),
        (Restarted(EPISODIC, 5), GARNETS),
        (Restarted(EPISODIC, 6), GARNETS),
        (Restarted(EPISODIC, 5).replace(delta=0.5), GARNETS),
        (Periodic(), GARNETS),
    ]
    names = {job(*pair).name for pair in [(EPISODIC, GARNETS), *others]}
    PERIODS.append(9)
    assert len(names | {job(Periodic(), GARNETS).name}) == 8
    assert job(Restarted(EPISODIC, np.array([5.0])), GARNETS).name in names


def test_a_sweep_reaches_the_restarted_learner_and_merges():
    agent, options = Restarted(EPISODIC, RESTARTS), {"horizon": 1200, "seeds": 2, "record": 4}
    envs = {"changing": GARNETS, "still": FIRST}
    swept = sj.sweep(agent, envs, {"bonus_scale": [0.5, 1.0]}, **options)
    assert swept.agent.item() == "Restarted UCRL2"
    parts = [
        sj.sweep(agent.replace(bonus_scale=scale), {label: envs[label]}, {}, **options)
        for scale, label in ((0.5, "changing"), (1.0, "still"))
    ]
    merged = sj.merge([swept.sel(bonus_scale=[1.0], env=["changing"]), *parts])
    xs = merged.regret.notnull().all(["agent", "seed", "time"])
    assert xs.values.tolist() == [[True, True], [False, True]]
    assert (merged.regret == swept.regret).sum() == 3 * 2 * 4
    np.testing.assert_array_equal(merged.stage_start, swept.stage_start)
    with pytest.raises(ValueError, match="has at"):
        sj.merge([parts[1], sj.run(agent.replace(at=[1, 2, 3]), FIRST, **options)])


def test_an_experiment_file_names_both(tmp_path):
    (file := tmp_path / "changing.toml").write_text(
        """
        horizon = 1000
        env.name = "Switching"
        env.envs = [{ name = "TwoState" }, { name = "TwoState", theta = 0.2 }]
        agents.mine.name = "Restarted"
        agents.mine.agent = { name = "FOCUS", horizon = "run" }
        agents.scal = { name = "Restarted", agent.name = "SCALPlus", at = [7] }
        spaces.mine.at = [10, [10, 20]]
        grid = { env_at = [500], span = ["2*true"] }
        """
    )
    jobs = read_design(file).jobs
    assert [one.restarts for one in jobs] == [(10,), (10, 20), (7,)]
    assert (jobs[0].prepared.horizon, jobs[0].env.at) == (1000, (500,))
    assert jobs[2].prepared.span == pytest.approx(2 * 4)  # The larger of the two spans.


@pytest.fixture(scope="module")
def results():
    envs, options = {"changing": GARNETS, "still": FIRST}, {"record": [300, 301, 600, 1200]}
    return sj.sweep(EPISODIC, envs, {}, horizon=1200, seeds=3, keep_at=[301, 600], **options)


def test_diagnosis_uses_the_mdp_in_force(results):
    split = sj.analysis.regret_by_pair(results, time=[301, 600, 1200])
    np.testing.assert_allclose(split.sum(["state", "action"]), results.gap_regret[..., 1:])
    for time, stage in ((301, 1), (600, 2), (1200, 3)):
        table = sj.analysis.diagnose(results, time=time, pairs=24)
        totals = table.assign(cost=table.gap * table.visits).groupby("env")
        np.testing.assert_allclose(totals.true_gain.first(), GAINS[[stage, 0]])
        np.testing.assert_allclose(totals.share.sum(), 1)
        np.testing.assert_allclose(
            totals.cost.sum(), results.gap_regret.sel(time=time)[0].mean("seed")
        )
    some = sj.analysis.diagnose(results.where(results["state"] > 2), time=600)
    np.testing.assert_allclose(some.groupby("env").true_gain.first(), GAINS[[2, 0]])


def test_plots_mark_the_changes_and_follow_the_gain(results):
    def marks(panel):
        lines = [some for some in panel.collections if hasattr(some, "get_segments")]
        return [segment[0, 0] for some in lines for segment in some.get_segments()]

    assert list(map(marks, sj.plot.regret(results).axes)) == [CHANGES, []]
    assert marks(sj.plot.reward(results.sel(env="changing", time=slice(600))).axes[0]) == [300, 301]
    changing, _, still, _ = sj.plot.planner(results).axes
    np.testing.assert_array_equal(changing.lines[-1].get_xdata()[1:], [*CHANGES, 1200])
    np.testing.assert_allclose(changing.lines[-1].get_ydata()[1:], GAINS)
    np.testing.assert_allclose(still.lines[-1].get_ydata(), GAINS[0])


def test_imported_runs_are_measured_against_each_stage():
    table = pd.DataFrame({"agent": "mine", "seed": 0, "time": [300, 302], "reward": [10, 11]})
    regret = sj.import_runs(table, GARNETS).regret.squeeze()
    np.testing.assert_allclose(regret, [300 * GAINS[0] - 10, GAINS[:3] @ [300, 1, 1] - 11])


def line(move, rewards, **options):
    """Three states in a row, of which the one action moves so many on, as far as it can."""
    return sj.TabularMDP(np.eye(3)[np.clip(np.arange(3) + move, 0, 2), None], rewards, **options)


def test_a_later_mdp_is_solved_wherever_a_run_can_be():
    forth, back = line(1, [0, 0, 1]), line(-1, [0.5, 0, 0])
    options = {"horizon": 10, "seeds": 1, "record": 1}
    results = sj.run(Uniform(), Switching([forth, back], 5), **options)
    assert (results.gap_regret.item(), results.regret.item()) == pytest.approx((0, 7.5 - 4.5))
    assert results.stage_span.values.tolist() == pytest.approx([2, 1])
    with pytest.warns(UserWarning, match="from step 6, the MDP is not weakly communicating"):
        results = sj.run(Uniform(), Switching([forth, line(0, [0, 0, 1])], 5), **options)
    assert results.reward.item() == 8
    assert not {"regret", "gap_regret", "stage_gain"} & results.keys()


def test_hidden_states_and_shifted_rewards_keep_the_users_numbers():
    options = {"start": 1, "hide_unreachable": True, "rescale": "shift", "r_max": 4.0}
    env = Switching([line(1, [0, -2, gain], **options) for gain in (1, -1)], at=4)
    results = sj.run(Uniform(), env, horizon=6, seeds=1, record=1, keep="counts").squeeze()
    assert (results.reward.item(), results.regret.item()) == pytest.approx((-2 + 3 - 2, 3))
    assert results.stage_gain.values.tolist() == pytest.approx([1, -1])
    assert results.counts.values.tolist() == [0, 1, 5]


def test_it_can_be_played_by_hand_and_through_gymnasium():
    env = Switching([line(1, [0, 0, 1]), line(-1, [0.5, 0.25, 0])], at=3)
    expected = [(1, 0), (2, 0), (2, 1), (1, 0), (0, 0.25), (0, 0.5)]
    exported, key = sj.envs.to_gymnasium(env), jax.random.key(0)
    for _ in range(2):
        exported.reset(seed=0)
        assert [exported.step(0)[:2] for _ in expected] == expected
    state, step = env.reset(key), jax.jit(env.step)
    for seen, paid in expected:
        state, reward = step(state, 0, env.noise(key))
        assert (env.observe(state), reward) == (seen, paid)


def test_a_learner_is_told_only_what_does_not_change():
    still = sj.envs.TwoState(0.1)
    env = Switching([still, sj.envs.TwoState(0.2)], at=5)
    problem = job(Restarted(UCRL2(known=["rewards", "support"]), 5), env).setup().problem
    np.testing.assert_array_equal(problem.rewards, still.rewards)
    assert problem.support.weights.all()
    for part in ("rewards", "support"):
        with pytest.raises(ValueError, match=f"known cannot hold '{part}', which changes"):
            job(Restarted(UCRL2(known=part), 5), GARNETS)


def test_imed_rl_has_room_for_the_rewards_of_all_stages():
    env = Switching([line(1, [0, 0, 1]), line(1, [0, 0.5, 0.5]), line(1, [0, 0, 0])], at=[1, 2])
    assert sj.agents.IMEDRL().prepare(env).reward_values == 3


def named(*states):
    mdp = random_mdp(states=2)
    return mdp.replace(outcomes=dataclasses.replace(mdp.outcomes, state_names=states))


@sj.envs.family
def Named(order: str):
    return named(*order)


def test_a_familys_members_keep_their_names_and_tiles():
    assert model_of(Switching([Named("ab"), Named("ab")], 5)).names("state", 2) == ["a", "b"]
    lake = sj.envs.FrozenLake(("SF", "FG"))
    np.testing.assert_array_equal(model_of(sj.envs.family(lambda: lake)()).tiles, lake.tiles)


@pytest.mark.parametrize(
    ("envs", "at", "message"),
    [
        (
            [FIRST, small_garnet(states=13)],
            5,
            r"envs\[1\] must have one shape.*\(12, 2\) and \(13, 2",
        ),
        ([FIRST, SECOND, THIRD], [5, 5], "at: the times must rise, but 5 follows 5"),
        ([FIRST, SECOND, THIRD], [9, 5], "at: the times must rise, but 5 follows 9"),
        ([FIRST, SECOND], 0, "at: each time must be greater than or equal to 1"),
        ([FIRST, SECOND], [2.5], "at: each time must be a valid integer"),
        ([FIRST, SECOND], [5, 9], "one time fewer than there are envs, but has 2 for 2"),
        ([], [], "has 0 for 0"),
        (FIRST, [], "envs must be a list"),
        ([FIRST, GARNETS], 5, r"envs\[1\] must be a finite MDP that does not change"),
        ([FIRST, sj.envs.MountainCar(2)], 5, r"envs\[1\] must be a finite MDP"),
        ([random_mdp(), random_mdp(r_max=2.0)], 5, "one r_max, not 1 and 2"),
        ([random_mdp(), masked_mdp()], 5, "allow the same actions"),
        ([line(1, [0, 0, 2], rescale=True), line(1, [0, 0, 3], rescale=True)], 5, "rescaled in"),
        ([line(1, [0] * 3), line(0, [0] * 3, hide_unreachable=True)], 5, "hide different states"),
        ([named("a", "b"), named("b", "a")], 5, "name their states alike"),
        ([Named("ab"), Named("ba")], 5, "name their states alike"),
        ([sj.envs.Cloned(Named(order), 2, 1) for order in ("ab", "ba")], 5, "name their states"),
        ([random_mdp(reward_noise=law) for law in (Gaussian(1), "bernoulli")], 5, "Gaussian"),
    ],
)
def test_a_switch_that_cannot_be_is_refused(envs, at, message):
    with pytest.raises(ValueError, match=f"Switching: .*{message}"):
        Switching(envs, at)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Restarted(EPISODIC, [5, 5]), "Restarted: at: the times must rise"),
        (lambda: Restarted(UCRL2, 5), "agent must be a learner.*call it"),
        (lambda: Restarted(Restarted(EPISODIC, 5), 9), "restarted already"),
        (lambda: sj.solve(GARNETS), "solve needs an MDP that does not change"),
        (lambda: sj.diameter(GARNETS), "diameter needs an MDP that does not change"),
        (lambda: sj.hardness(GARNETS), "hardness needs an MDP that does not change"),
        (lambda: sj.bounds.ucrl2(GARNETS), "ucrl2 needs an MDP that does not change"),
        (lambda: sj.envs.Cloned(GARNETS, 2, 1), "env must be a finite MDP"),
        (lambda: job(sj.agents.Optimal(), GARNETS), "Optimal plays one policy"),
        (
            lambda: sj.run(Restarted(STEPWISE, 5), FIRST, horizon=9, method="leap"),
            "RVIQUCB updates after every step",
        ),
    ],
)
def test_what_cannot_be_right_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_maps_must_have_the_same_tiles_and_keep_them():
    lakes = [sj.envs.FrozenLake(rows) for rows in (("SHF", "FFF", "FFG"), ("SFF", "FFH", "FFG"))]
    with pytest.raises(ValueError, match="must have the same free tiles"):
        Switching(lakes, [10])
    changing = Switching([lakes[0], lakes[0].replace(p_rand=0.2)], [10])
    np.testing.assert_array_equal(model_of(changing).tiles, lakes[0].tiles)


def test_a_later_mdp_with_unreachable_states_is_noticed():
    mdps = [sj.envs.ThreeState(theta=theta) for theta in (0.1, 0)]
    assert model_of(Switching(mdps, [10])).unreachable_states.size == 1

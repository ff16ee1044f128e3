"""Leaping behind `run`: the law of whole runs, stored work, and what is refused."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from certainty import CertaintyEquivalence
from helpers import ROOT, assert_same_run, masked_mdp, random_mdp, small_garnet
from scipy import stats

import scaljax as sj
from scaljax.agents import RVIQ, TSDE, UCRL2, UCRL2B, Optimal, SCALPlus, Uniform
from scaljax.planning import Plan
from scaljax.scheduling import forecasts, workers
from scaljax.simulators import leaping

pytestmark = pytest.mark.filterwarnings("ignore:.*true bias span")
MASKED = masked_mdp()
_RANDOM = np.random.default_rng(1)
BY_TRANSITION = sj.TabularMDP(
    _RANDOM.dirichlet(np.ones(5), (5, 3)), _RANDOM.random((5, 3, 5)), start=np.full(5, 0.2)
)
AGENT = SCALPlus(9.0)


@dataclass(frozen=True)
class Watching(sj.agents.EpisodicAgent):
    """Plays at random, and shows the statistics that it was last given."""

    needs_reward_variances = True

    def init(self, problem):
        return {name: jnp.zeros(problem.shape) for name in ("n", "mean", "variance")}

    def begin_episode(self, problem, stats, memory, key):
        seen = {"n": stats.n, "mean": stats.mean_rewards, "variance": stats.reward_variances}
        uniform = Plan.playing(jnp.full(problem.shape, 1 / problem.num_actions))
        return seen, uniform, sj.agents.Stop(steps=1e12)


def leap(agents=AGENT, env=None, **options):
    options = {"horizon": 1e9, "seeds": 3, "record": "log", "method": "leap"} | options
    return sj.run(agents, env or small_garnet(), **options)


@pytest.mark.parametrize(
    ("agent", "env", "horizon"),
    [
        (SCALPlus(0.2, constants="experiment"), small_garnet(), 1e5),
        (UCRL2B(bonus_scale=0.1), MASKED, 1e5),
        (CertaintyEquivalence(), BY_TRANSITION, 1e5),
        (TSDE(), random_mdp(reward_noise="bernoulli", r_max=2.0), 3e3),
    ],
    ids=["mixed policy", "masks and Bernoulli rewards", "own learner and starts", "own stop"],
)
def test_a_leaped_run_has_the_law_of_a_stepped_one(agent, env, horizon):
    study = {"horizon": horizon, "seeds": 160, "record": [1, horizon / 10], "keep": "counts"}
    stepped, leaped = (sj.run(agent, env, **study, method=m).squeeze() for m in ("step", "leap"))
    assert stepped.data_vars.keys() == leaped.data_vars.keys()
    assert (leaped.counts.sum(["state", "action"]) == horizon).all()
    assert not leaped.reward.equals(stepped.reward)
    names = ["reward", "gap_regret", "episodes", "planned_gain"]
    first, second = (
        np.column_stack([*(r[name] for name in names), r.counts.sum("action")]).round(9)
        for r in (stepped, leaped)
    )
    # With Bonferroni's correction, a right law fails one choice of seeds in a thousand.
    p = stats.ks_2samp(first, second, method="asymp").pvalue
    assert p.min() > 1e-3 / len(p)


def test_a_seed_keeps_the_path_that_was_released():
    options = {"seeds": 2, "record": 2, "keep": "counts"}
    river = leap(UCRL2(), sj.envs.RiverSwim(), **options).squeeze()
    assert river.counts[:, -1].values.tolist() == [[604, 428466021], [760, 428467845]]
    paid = [[214164140.36, 428466676.36], [214151008.36, 428468500.36]]
    np.testing.assert_allclose(river.reward, paid, rtol=1e-14)

    p = [[[0.9, 0.1], [0.25, 0.75]], [[0.5, 0.5], [0.125, 0.875]]]
    env = sj.TabularMDP(p, [[0.25, 0.5], [0.75, 0]], reward_noise=0.5, axes="SAS")
    noisy = leap(Uniform(), env, horizon=1e12, **options).squeeze()
    plays = [[211864185068, 211864514875], [288135258178, 288136041879]]
    assert noisy.counts[0].values.tolist() == plays
    paid = [[187499954324.76508, 375000111424.0218], [187500308461.27597, 375000063094.3202]]
    np.testing.assert_allclose(noisy.reward, paid, rtol=1e-14)


@pytest.mark.parametrize("env", [BY_TRANSITION, random_mdp(reward_noise="bernoulli", r_max=2.0)])
def test_a_learner_sees_the_true_means_and_variances(env):
    results = leap(Watching(), env, horizon=1e12 + 1, seeds=1, keep="memory").squeeze()
    mean, variance = env.rewards, env.rewards * (2 - env.rewards)
    if env is BY_TRANSITION:
        paid = env.table.outcome_rewards.reshape(5, 3, 5)
        variance = (env.transitions * (paid - mean[..., None]) ** 2).sum(-1)
    assert (np.abs(results.memory_mean - mean) < 5 * np.sqrt(variance / results.memory_n)).all()
    np.testing.assert_allclose(results.memory_variance, variance, atol=1e-4)


def test_the_reference_lines_are_exact_at_the_largest_horizon():
    env = sj.TabularMDP([[[1.0], [1.0]]], [[0.3, 0.1]])
    results = leap([Optimal(), Uniform()], env, horizon=1e15, keep="counts")
    assert (np.abs(results.regret[0]) < 1).all()
    assert (results.gap_regret[0] == 0).all()
    assert (results.counts.sum(["state", "action"]) == 1e15).all()
    assert (np.abs(results.counts[1, :, 0, 0] - 5e14) < 5 * np.sqrt(1e15) / 2).all()
    np.testing.assert_allclose(results.regret[1], results.gap_regret[1], rtol=0, atol=1)


def test_a_rare_action_keeps_its_probability():
    class Rarely(Watching):
        def begin_episode(self, problem, stats, memory, key):
            return memory, Plan.playing(jnp.array([[1 - 4e-10, 4e-10]])), sj.agents.Stop()

    env = sj.TabularMDP([[[1.0], [1.0]]], [[0.3, 0.1]])
    plays = leap(Rarely(), env, horizon=1e15, keep="counts").counts.sel(action=1)
    assert (np.abs(plays - 4e5) < 5 * 4e5**0.5).all()


def test_plans_still_converge_at_the_largest_horizon():
    results = leap(AGENT, sj.envs.RiverSwim(), horizon=1e15, seeds=2).squeeze()
    assert (results.unconverged_plans == 0).all()
    assert (results.gap_regret[:, -1] < 1e6).all()


def test_a_seed_depends_on_no_other_seed_thread_or_executor():
    among = leap(seeds=5, keep=["counts", "policy"])
    alone = leap(seeds=[3], keep=["counts", "policy"], execution=sj.Execution(workers=1))
    xr.testing.assert_identical(alone, among.sel(seed=[3]))
    with ThreadPoolExecutor(2) as pool:
        xr.testing.assert_identical(leap(seeds=5, keep=["counts", "policy"], executor=pool), among)


def test_checkpoints_and_an_interruption_change_nothing(tmp_path, monkeypatch):
    whole, work, calls = leap(keep="episodes"), workers.work_together, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return work(*arguments)

    monkeypatch.setattr(workers, "work_together", interrupted)
    with pytest.raises(KeyboardInterrupt):
        leap(keep="episodes", out=tmp_path, execution=sj.Execution(checkpoint_seconds=1e-9))
    assert 0 < sj.load(tmp_path).reward.count() < whole.reward.count()
    assert_same_run(leap(keep="episodes", out=tmp_path), whole)


def test_a_longer_horizon_carries_on_from_the_last_rung(tmp_path, steps):
    leap(horizon=1.05e6, out=tmp_path)
    steps()
    longer = leap(horizon=1e8, out=tmp_path)
    assert steps() == 3 * (1e8 - 1e6)
    assert_same_run(longer, leap(horizon=1e8))
    steps()
    assert_same_run(leap(horizon=1e7, out=tmp_path), longer.sel(time=slice(1e7)))
    assert steps() == 0
    # A path depends on its recording times, so other times are other work.
    assert_same_run(*(leap(horizon=1e7, record=[1000], out=out) for out in (tmp_path, None)))


def test_the_method_belongs_to_the_identity_and_the_results(tmp_path, steps):
    leaped = leap(horizon=1000, out=tmp_path)
    steps()
    stepped = leap(horizon=1000, out=tmp_path, method="step")
    assert steps() == 3 * 1000
    assert (leaped.attrs["method"], stepped.attrs["method"]) == ("leap", "step")
    assert leaped.attrs["cells"] != stepped.attrs["cells"]


def test_an_experiment_file_leaps(tmp_path):
    file = tmp_path / "study.toml"
    file.write_text(
        'horizon = 1e9\nseeds = 3\nrecord = "log"\nmethod = "leap"\n'
        'env = {name = "Garnet", states = 12, actions = 2, branching = 3}\n'
        'agents.SCALPlus = {name = "SCALPlus", span = 9}'
    )
    assert_same_run(sj.run_file(file), leap())
    assert sj.run_file(file, horizon=100, method="step").attrs["method"] == "step"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": [UCRL2(), RVIQ()]}, "RVIQ updates after every step, so it cannot leap"),
        ({"env": sj.envs.MountainCar()}, "MountainCar is not a finite MDP"),
        ({"window": (0, 5)}, "no window"),
        ({"horizon": 2e15}, "at most 10¹⁵"),
        ({"method": "leaps"}, "did you mean 'leap'"),
    ],
)
def test_what_cannot_leap_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        leap(**options)


def test_a_leap_that_crawls_shows_its_steps_and_says_how_long_it_will_take(monkeypatch, capsys):
    monkeypatch.setattr(forecasts, "_PACE_SECONDS", 0.4)
    around = np.roll(np.eye(9), 1, 1) + np.roll(np.eye(9), -1, 1)
    ring = np.kron((1 - 1e-6) * np.eye(9) + 1e-6 * around / 2, np.full((2, 2), 0.5))
    env = sj.TabularMDP(ring[:, None], np.linspace(0, 1, 18))
    with pytest.raises(UserWarning, match="Uniform on TabularMDP: leaping gains only") as said:
        sj.run(Uniform(), env, horizon=1e15, seeds=1, record=1, method="leap", progress=True)
    pace, count, unit = re.search(r"only (\S+) steps.* about (\S+) (\w+)", str(said.value)).groups()
    seconds = {"hours": 3600, "days": 86400, "years": 365 * 86400}[unit]  # By the machine's speed.
    assert float(count.replace(",", "")) == pytest.approx(1e15 / float(pace) / seconds, 0.05, 1)
    assert re.search(r"[1-9][MG]/1.00P", capsys.readouterr().err)


def test_a_long_leap_that_gains_its_steps_at_once_is_not_called_slow(monkeypatch):
    clock, slow = [0], forecasts.SlowLeaps(10**15)
    monkeypatch.setattr(forecasts.time, "monotonic", lambda: clock[0])
    leaps = {(lambda: 10**5 + 10**14 * (clock[0] > 30)): None}
    for clock[0] in range(60):
        slow.watch(leaps)
    assert not slow._named


def test_numba_and_the_command_work_where_no_cache_can_be_written(tmp_path):
    """Files stand where the folders would go, since the superuser ignores permissions."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "scaljax", tmp_path / "scaljax", ignore=ignored)
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "one.csv").write_text("state,action,next_state,probability,reward\ns,a,s,1,0.5")
    (tmp_path / "e.toml").write_text('env.file = "one.csv"\nagents.U.name = "Uniform"')
    env = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    # A sampler is compiled as the search is, which would take a quarter of a minute.
    script = """
from scaljax import cli
from scaljax.simulators import leaping
from scaljax.simulators.leap.samplers import binomial
assert binomial(0, 10**9, 1.0) == 10**9
cli.main()
"""
    arguments = "run", "e.toml", "--out", "out", "--horizon", "100", "--seeds", "1"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        cwd=tmp_path,
        env=env | {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "compilation cache" not in done.stderr
    assert sj.load(tmp_path / "out").reward[0, 0, -1] == 50


def test_a_large_array_is_copied_whole_and_aligned():
    large = np.arange(3 * 2**15).reshape(3, -1)
    copy = leaping._writable(large)
    np.testing.assert_array_equal(copy, large, strict=True)
    assert copy.ctypes.data % 64 == 0
    assert not np.shares_memory(copy, large)

"""A learner with its own memory and its own rule for ending episodes."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from doubling_span import DoublingSpan
from helpers import assert_same_run, compilations, small_garnet

import scaljax as sj
from scaljax.agents import Stop
from scaljax.planning import Plan
from scaljax.results.dataset import _gathered
from scaljax.results.variables import Variable

ENV = small_garnet()
RANDOM = np.random.default_rng(0)
MIXED, PURE = RANDOM.dirichlet([1, 1], 12), np.eye(2)[RANDOM.integers(2, size=12)]
UNEVEN = RANDOM.integers(1, 9, (12, 2)).astype(float)
PATHS = {
    "scalar": sj.Execution(),
    "inline": sj.Execution(inline_plans=True),
    "batched": sj.Execution(batched=True, block=64, workers=1),
}


@dataclass(frozen=True)
class Scripted(sj.agents.EpisodicAgent):
    """Every field is traced, so that all cases share their programs."""

    policy: np.ndarray
    allowance: np.ndarray
    steps: float = math.inf
    after: float = 0.0

    def init(self, problem):
        return {"plans": 0, "lot": jax.random.uniform(problem.key)}

    def begin_episode(self, problem, stats, memory, key):
        stop = Stop(self.allowance, self.steps, self.after > 0)
        return memory | {"plans": memory["plans"] + 1}, Plan.playing(self.policy), stop

    def diagnostics(self, problem, memory):
        return {"plans": memory["plans"], "lots": jnp.full(problem.shape, memory["lot"])}


STOPS = {
    "allowance": Scripted(PURE, UNEVEN),
    "after": Scripted(PURE, UNEVEN, after=1.0),
    "mixed": Scripted(MIXED, UNEVEN + 0.5),
    "mixed, after": Scripted(MIXED, UNEVEN, after=1.0),
    "steps": Scripted(MIXED, np.full((12, 2), np.inf), 7.0),
    "both": Scripted(MIXED, UNEVEN, 11.0, 1.0),
    "empty episodes": Scripted(MIXED, UNEVEN * [0, 1]),
    "never": Scripted(MIXED, np.full((12, 2), np.inf)),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", STOPS)
def test_an_episode_ends_at_the_step_that_its_stop_says(name, path):
    agent = STOPS[name]
    stop = agent.allowance, agent.steps, agent.after
    steps, episodes = plain.episodic(lambda *_: (agent.policy, 0, *stop), ENV, 3, 400)
    study = {"horizon": 400, "seeds": [3], "record": 1, "execution": PATHS[path]}
    results = sj.run(agent, ENV, **study, keep="episodes", window=(300, 400)).squeeze("seed")
    np.testing.assert_array_equal(results.episode_start[0], episodes[:, 0])
    np.testing.assert_array_equal(results.step_state[0], steps[300:, 0])
    np.testing.assert_array_equal(results.step_action[0], steps[300:, 1])
    assert results.episodes.item() == len(episodes)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Scripted(PURE, 0 * UNEVEN), "allowed no step in 1,000 episodes"),
        (Scripted(PURE, UNEVEN, 0.0), "allowed no step in 1,000 episodes"),
        (Scripted(PURE, -UNEVEN), "NaN or negative"),
        (Scripted(PURE, UNEVEN, math.nan), "NaN or negative"),
    ],
)
def test_a_stop_that_allows_no_step_fails_its_seed(agent, message, path):
    with pytest.warns(UserWarning, match=message):
        results = sj.run(agent, ENV, horizon=50, seeds=1, execution=PATHS[path])
    assert results.failed_at.item() == 0


def test_diagnostics_memory_and_the_seeds_own_key():
    results = sj.run(STOPS["steps"], ENV, horizon=70, seeds=3, record=10, keep="memory").squeeze()
    assert (results.plans == results.time / 7).all()
    assert results.lots.dims == ("seed", "time", "state", "action")
    assert (results.lots == results.memory_lot).all()
    assert len(set(results.memory_lot.to_numpy())) == 3
    assert (results.memory_plans == 10).all()


def test_such_a_learner_is_stored_and_carries_on(tmp_path, steps):
    study = {"seeds": 2, "record": "log", "keep": ["memory", "episodes"]}
    sj.run(STOPS["both"], ENV, horizon=333, out=tmp_path, **study)
    steps()
    longer = sj.run(STOPS["both"], ENV, horizon=1000, out=tmp_path, **study)
    assert steps() == 2 * (1000 - 333)
    assert_same_run(longer, sj.run(STOPS["both"], ENV, horizon=1000, **study))
    (tmp_path / "results.nc").unlink()
    assert_same_run(sj.load(tmp_path), longer)


def test_a_new_float_in_a_users_class_compiles_nothing():
    first = sj.run(STOPS["steps"], ENV, horizon=70, seeds=1)
    with compilations() as seen:
        second = sj.run(STOPS["steps"].replace(steps=5.0), ENV, horizon=70, seeds=1)
    assert not seen
    assert (first.episodes.max(), second.episodes.max()) == (10, 14)


@pytest.mark.parametrize(
    ("agent", "lacking"),
    [(sj.agents.Uniform(), "policy or memory"), (sj.agents.RVIQ(), None)],
    ids=repr,
)
def test_a_keep_that_a_learner_cannot_supply_is_named(agent, lacking):
    study = {"horizon": 10, "seeds": 1, "keep": ["memory", "policy"]}
    if lacking:
        with pytest.warns(UserWarning, match=f"Uniform: this learner has no {lacking}"):
            assert "policy" not in sj.run(agent, ENV, **study)
    else:
        assert sj.run(agent, ENV, **study).memory_visits.sum() == 10


def test_the_manuals_span_bound_doubles_past_the_true_span():
    results = sj.run(DoublingSpan(), sj.envs.RiverSwim(), horizon=1e5, seeds=4).squeeze()
    assert (np.log2(results.bound) % 1 == 0).all()
    assert (results.bound.diff("time") >= 0).all()
    assert (results.bound[:, -1] >= results.true_span).all()


def test_a_learners_methods_can_be_called_by_hand():
    counts, sums = np.zeros((12, 2, 12), int), np.zeros((12, 2))
    counts[0, 1, [3, 4]], sums[0, 1] = (5, 2), 3.5
    problem, stats = sj.agents.Problem.of(ENV), sj.agents.Statistics.of(counts, sums)
    assert (stats.t, stats.mean_rewards[0, 1]) == (8, 0.5)
    agent = sj.agents.SCALPlus(9.0)
    begin = jax.jit(agent.begin_episode)
    _, plan, stop = begin(problem, stats, agent.init(problem), jax.random.key(1))
    model = plain.optimistic_model(agent, ENV, counts, sums, 8)
    assert plan.gain == pytest.approx(plain.plan(model, 9.0, np.zeros(12), 0, 1.0)[2], rel=1e-5)
    assert stop.allowance[0].tolist() == [1, 7]

    # Its tolerance of 10⁻⁸ is finer than float32.
    sampler = sj.agents.TSDE()
    begin = jax.jit(sampler.begin_episode)
    assert begin(problem, stats, sampler.init(problem), jax.random.key(1))[1].converged


class Alike(sj.agents.EpisodicAgent):
    """Counts its plans from several starts, under paths that read alike."""

    def init(self, problem):
        return {"a": {"b": 100}, "a.b": 200, "a_b": 300}

    def begin_episode(self, problem, stats, memory, key):
        return jax.tree.map(lambda x: x + 1, memory), Plan.playing(MIXED), Stop(steps=7)


def test_memories_whose_paths_read_alike_stay_apart_in_a_checkpoint(tmp_path):
    study = {"seeds": 1, "record": [14], "keep": "memory", "out": tmp_path}
    sj.run(Alike(), ENV, horizon=14, **study)
    results = sj.run(Alike(), ENV, horizon=35, **study)
    kept = [x.item() for name, x in results.items() if name.startswith("memory_a_b")]
    assert sorted(kept) == [105, 205, 305]


def test_arrays_of_one_name_and_other_shapes_are_all_kept():
    def piece(case, dims, values):
        return [case], [0], Variable(dims, np.array([values], float))

    placed = {
        "x": [piece(0, (), 1), piece(1, ("state",), [2, 3, 4]), piece(2, ("action",), [5, 6])],
        "x_1d": [piece(0, (), 7)],
    }
    found, nan = _gathered(placed, (3, 1), {}), np.nan
    np.testing.assert_array_equal(found["x_1d"].values[:, 0], [7, nan, nan])
    assert found["x_1d_"].dims == ("x_1d__dim_0",)
    np.testing.assert_array_equal(found["x_1d_"].values[:, 0], [[nan] * 3, [2, 3, 4], [5, 6, nan]])


def test_a_failed_seed_leaps_and_merges():
    with pytest.warns(UserWarning, match="NaN or negative"):
        failed = sj.run(Scripted(PURE, -UNEVEN), ENV, horizon=50, seeds=2, method="leap")
    assert (failed.failed_at == 0).all()
    assert failed.reward.isnull().all()
    merged = sj.merge([failed.sel(seed=[0]), failed.sel(seed=[1])])
    assert_same_run(merged, failed)
    assert merged.attrs["complete"]

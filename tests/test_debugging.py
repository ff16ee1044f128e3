"""A user can look inside a learner: by printing in a run, and by replaying a seed eagerly."""

from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from certainty import CertaintyEquivalence
from differential_q import DifferentialQ
from helpers import small_garnet

import scaljax as sj
from scaljax.agents.ucrl3 import _variance_proxy


@dataclass(frozen=True)
class Rooting(DifferentialQ):
    """Its fifth update takes the root of a negative number."""

    def update(self, problem, memory, step):
        spoiled = step._replace(reward=step.reward + 0 * jnp.sqrt(4.0 - step.t))
        return super().update(problem, memory, spoiled)


def test_a_replay_calls_a_step_on_concrete_values_along_the_seeds_trajectory():
    seen = []

    class Watched(DifferentialQ):
        def update(self, problem, memory, step):
            seen.append((int(step.state), int(step.action)))
            return super().update(problem, memory, step)

    with jax.debug_nans(True):
        memory = sj.testing.replay(Watched(), small_garnet(), steps=12, seed=3)
    study = {"horizon": 12, "seeds": [3], "window": (0, 12), "keep": "memory"}
    results = sj.run(DifferentialQ(), small_garnet(), **study).squeeze()
    np.testing.assert_array_equal(seen, np.c_[results.step_state, results.step_action])
    kept = [results[name] for name in results if name.startswith("memory")]
    for replayed, run in zip(jax.tree.leaves(memory), kept, strict=True):
        np.testing.assert_allclose(replayed, run, rtol=1e-12)


def test_a_replay_calls_each_plan_on_concrete_values():
    starts = []

    class Watched(CertaintyEquivalence):
        def plan(self, problem, stats, values, key):
            starts.append(int(stats.t) - 1)
            return super().plan(problem, stats, values, key)

    with jax.debug_nans(True):
        values = sj.testing.replay(Watched(), small_garnet(), steps=12)
    study = {"horizon": 12, "seeds": 1, "keep": ["episodes", "values"]}
    results = sj.run(CertaintyEquivalence(), small_garnet(), **study).squeeze()
    assert starts == results.episode_start.to_numpy().tolist()
    np.testing.assert_allclose(values, results["values"], atol=1e-12)


def test_a_plan_without_a_gain_is_no_nan_to_stop_at():
    class Idle(sj.agents.EpisodicAgent):
        def plan(self, problem, stats, values, key):
            return sj.planning.Plan.playing(jnp.full(problem.shape, 0.5))

    with jax.debug_nans(True):
        assert not sj.testing.replay(Idle(), small_garnet(), steps=5).any()


def test_the_nans_that_built_in_learners_discard_are_none_to_stop_at():
    with jax.debug_nans(True):
        memory = sj.testing.replay(sj.agents.IMEDRL(), small_garnet(), steps=2)
        assert np.asarray(memory.visits).sum() == 2
        assert _variance_proxy(jnp.array(0.5)) == 0.25


def test_a_replay_names_the_step_of_a_nan_and_debug_nans_its_line():
    with pytest.raises(ValueError, match="after 4 steps, the learner's memory became NaN"):
        sj.testing.replay(Rooting(), small_garnet(), steps=9)
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="sqrt") as caught:
        sj.testing.replay(Rooting(), small_garnet(), steps=5)
    assert "update" in [entry.name for entry in caught.traceback]


def test_the_warning_of_a_failed_seed_says_how_far_to_replay():
    with pytest.warns(UserWarning, match=r"after 4 steps.*replay\(…, steps=5, seed=0\)"):
        sj.run(Rooting(), small_garnet(), horizon=9, seeds=1)


def test_a_replay_refuses_a_memory_that_changes_shape_and_an_action_that_is_no_integer():
    class Growing(DifferentialQ):
        def update(self, problem, memory, step):
            return memory | {"gain": memory["gain"] + jnp.zeros(2)}

    class Halting(DifferentialQ):
        def act(self, problem, memory, state, key):
            return 0.7

    with pytest.raises(ValueError, match=r"Growing changes the shape of the memory\['gain'\]"):
        sj.testing.replay(Growing(), small_garnet(), steps=3)
    with pytest.raises(ValueError, match=r"Halting\.act: the action must be a single integer"):
        sj.testing.replay(Halting(), small_garnet(), steps=3)


@pytest.mark.filterwarnings("ignore:.*vector lanes")
def test_debug_print_speaks_once_for_each_step_and_plan_of_each_seed(capfd):
    class Stepping(DifferentialQ):
        def update(self, problem, memory, step):
            jax.debug.print("step {}", step.t)
            return super().update(problem, memory, step)

    class Planning(CertaintyEquivalence):
        def plan(self, problem, stats, values, key):
            jax.debug.print("plan")
            return super().plan(problem, stats, values, key)

    results = sj.run([Stepping(), Planning()], small_garnet(), horizon=3, seeds=2)
    jax.effects_barrier()
    out = capfd.readouterr().out
    assert [out.count(f"step {t}") for t in (1, 2, 3, 4)] == [2, 2, 2, 0]
    assert out.count("plan") == results.episodes[1, :, -1].sum()


def test_a_sweep_traces_a_users_plan_once_to_check_it_and_once_to_compile_it():
    @dataclass(frozen=True)
    class Counted(CertaintyEquivalence):
        unused: float = 0.0

        @chex.assert_max_traces(n=2)
        def plan(self, problem, stats, values, key):
            return super().plan(problem, stats, values, key)

    grid = {"unused": [0.0, 1.0], "env_seed": [0, 1]}
    assert sj.sweep(Counted(), small_garnet(), grid, horizon=50, seeds=3).attrs["complete"]

"""Every field changes the outcome where it applies, so none is lost in a cache."""

import dataclasses
from functools import cache

import jax
import numpy as np
import pytest
from helpers import masked_mdp, random_mdp, small_garnet

import scaljax as sj
from scaljax import agents, envs
from scaljax.engine.checks.probe import pair_up, probe
from scaljax.envs.finite import FiniteMDP
from scaljax.simulators.world import World
from scaljax.store.identity import describe
from scaljax.study.classes import builtin_classes

pytestmark = pytest.mark.filterwarnings("ignore:.*(true bias span|has no values|does nothing)")
MASKED = masked_mdp()
SHARED = {"delta": 0.9, "bonus_scale": 0.5}
EPISODIC = SHARED | {"rule": "vanishing"}
EXPERIMENT = {"constants": "experiment"}
POSTERIOR = {"prior": 0.1, "posterior": "gaussian"}
LEARNERS = [
    (agents.SCALPlus(0.3), {"span": 1.0, **EPISODIC, **EXPERIMENT}),
    (
        agents.SCCALPlus(0.3, 1.0),
        {"span": 1.0, "lipschitz": 2.0, "exponent": 0.5, **EPISODIC, **EXPERIMENT},
    ),
    (agents.UCRL2(), EPISODIC | EXPERIMENT),
    (agents.UCRL2(**EXPERIMENT), {"support": 1}),
    (agents.SCAL(0.01), {"span": 1.0, "sets": "bernstein", **EPISODIC, **EXPERIMENT}),
    (agents.SCAL(1.0, **EXPERIMENT), {"support": 1}),
    (
        agents.UCCRL(0.3, 1.0, bonus_scale=0.1),
        {"span": 1.0, "lipschitz": 2.0, "exponent": 0.5, "intervals": 3, "horizon": 99, **EPISODIC},
    ),
    (agents.UCRL2B(), EPISODIC),
    (agents.KLUCRL(), {"horizon": 10**9, **EPISODIC}),
    (agents.PSRL(), POSTERIOR | {"rule": "vanishing"}),
    (agents.TSDE(), POSTERIOR),
    (agents.DSPSRL(), POSTERIOR),
    (agents.UCRL3(), EPISODIC | {"support": "small"}),
    (agents.TUCRL(alpha=0.01), EPISODIC | EXPERIMENT | {"alpha": 0.1}),
    (agents.FOCUS(1.0, 10**4, bonus_scale=0.1), SHARED | {"span": 3.0, "horizon": 10**9}),
    (agents.IMEDRL(), {"offset": True, "reward_values": 7}),
    (agents.DifferentialQ(), {"step_size": 0.5, "eta": 0.5, "epsilon": 0.5}),
    (
        agents.LinearQ(tilings=1, tiles=20),
        {"step_size": 0.5, "eta": 0.5, "epsilon": 0.5, "tilings": 2, "tiles": 3},
    ),
    (agents.LinearQ(features="fourier"), {"features": "tiles", "order": 1}),
    (agents.RVIQ(), {"initial_q": 1.0, "step_size": 0.5, "epsilon": 0.5}),
    (
        agents.RVIQUCB(2.0, 0.1),
        {"span": 3.0, "lipschitz": 0.2, "exponent": 0.5, "bonus_scale": 0.5, "step_size": 0.5},
    ),
    (
        agents.OptimisticQLearning(0.1, 10**4),
        {"span": 0.05, "horizon": 10**5, **SHARED, **EXPERIMENT},
    ),
]
PERTURBED = {"p_lazy": 0.1, "p_rand": 0.1}
MINIGRID = PERTURBED | {"start": (1, 0), "goal": (1, 1)}
ENVIRONMENTS = [
    (small_garnet(), {"states": 13, "actions": 3, "branching": 2, "seed": 1, "draws": 9}),
    (envs.RiverSwim(), {"states": 5}),
    (envs.StrehlLittmanRiverSwim(), {"states": 5}),
    (envs.ThreeState(), {"theta": 0.2}),
    (envs.TwoState(), {"theta": 0.2, "epsilon": 0.1, "actions": 3}),
    (envs.AccessControl(2), {"servers": 3, "release": 0.5}),
    (
        envs.AdmissionControl(4, 2),
        {"capacity": 5, "servers": 1, "service_rate": 1.0, "holding_cost": 0.5}
        | {"arrival_rates": (1, 2), "payments": (20, 5)},
    ),
    (envs.DeepSea(3), {"size": 4, "p_rand": 0.1}),
    (
        envs.Planted(6, 2, 3),
        {"states": 7, "actions": 3, "branching": 2, "span": 7.0, "gap": 0.03, "seed": 1},
    ),
    (
        envs.JakschTree(),
        {"states": 12, "actions": 12, "diameter": 30, "horizon": 10**6, "seed": 1},
    ),
    (envs.SimpleGrid(2), PERTURBED | {"size": 3, "corners": "and"}),
    (envs.FrozenLake(("SF", "FG")), PERTURBED | {"lake": ("SF", "HG")}),
    (envs.MiniGridEmpty(3), MINIGRID | {"size": 4}),
    (envs.MiniGridRooms(2, 2), MINIGRID | {"rooms": 3, "room_size": 3}),
    (
        envs.Taxi(4, ((0, 0), (1, 0), (2, 3))),
        PERTURBED
        | {"size": 5, "stops": ((0, 0), (1, 0), (2, 0)), "length": 1, "width": 2, "space": 2},
    ),
    (
        envs.Cloned(envs.RiverSwim(), 2, 1),
        {"env": envs.RiverSwim(5), "copies": 3, "spread": 2, "shift_seed": 1},
    ),
    (envs.ContinuousRiverSwim(4), {"cells": 5}),
    (envs.ShipSteering(2), {"cells": 3}),
    (envs.MountainCar(2), {"cells": 3}),
    (envs.SmoothDrift(12), {"cells": 4, "waves": 1.0, "drift": 0.5}),
    (
        random_mdp(reward_noise="bernoulli"),
        {"outcomes": random_mdp(1).outcomes, "start": 4, "r_max": 2.0, "reward_noise": None}
        | {"allowed": ~np.eye(5, 3, dtype=bool)},
    ),
    (sj.TabularMDP([[[1.0]]], [[0.5]], r_max=0.25, rescale=True), {"r_max": 1.0}),
]


def name_of(case):
    return type(case[0]).__name__


def outcome(agent, env):
    """Late, since a bonus first has to shrink, and early, since a first Q is forgotten."""
    options = {"seeds": 1, "keep": ["counts", "values"], "execution": sj.Execution(slots=12)}
    runs = [sj.run(agent, env, horizon=t, record=20, **options) for t in (9, 50_000)]
    names = ("reward", "counts", "values")
    return [run[name].to_numpy().tolist() for run in runs for name in names if name in run]


def program(agent, env):
    """A digest of what is compiled. A user's subclass gets one, and a built-in class does not."""
    own = type("Own", (type(agent),), {"__module__": __name__})(**agent.settings())
    return probe(*pair_up(own, env))[0].code


@pytest.mark.parametrize("case", LEARNERS, ids=name_of)
def test_fields_of_learners(case):
    """A traced field must change the run, and a static one the program that is traced."""
    agent, changes = case
    on_a_box = "lipschitz" in changes or isinstance(agent, agents.LinearQ)
    env = envs.SmoothDrift(12) if on_a_box else MASKED
    unchanged = cache(lambda effect: effect(agent, env))
    for field, value in changes.items():
        other = dataclasses.replace(agent, **{field: value})
        traced = jax.tree.structure(other) == jax.tree.structure(agent)
        effect = outcome if traced else program
        assert unchanged(effect) != effect(other, env), field


@pytest.mark.parametrize("case", ENVIRONMENTS, ids=name_of)
def test_fields_of_environments(case):
    """A finite MDP reaches the engine as tables, and `cells` as a number of states."""
    env, changes = case
    if isinstance(env, FiniteMDP):
        changes = {"reward_noise": envs.Gaussian(0.5)} | changes
    for field, value in changes.items():
        both = env, dataclasses.replace(env, **{field: value})
        if isinstance(env, FiniteMDP):
            first, second = (describe(World.of(one, one.r_max)) for one in both)
        elif field == "cells":
            first, second = (one.num_states for one in both)
        else:
            first, second = (outcome(agents.SCCALPlus(0.3, 1.0, **EXPERIMENT), one) for one in both)
        assert first != second, field


@pytest.mark.parametrize("on_env", [False, True])
def test_the_cases_above_cover_every_field(on_env):
    covered = {(name_of(case), field) for case in LEARNERS + ENVIRONMENTS for field in case[1]}
    covered.add(("TabularMDP", "rescale"))  # Without it, the last environment is refused.
    covered.add(("TabularMDP", "hide_unreachable"))  # See the tests of Gymnasium.
    covered.add(("TabularMDP", "as_written"))  # See the tests of reward laws.
    covered |= {("Switching", "envs"), ("Switching", "at")}  # See the tests of changing MDPs.
    covered |= {("Restarted", "agent"), ("Restarted", "at")}
    covered |= {(name, "reward_noise") for name in builtin_classes(on_env=True)}
    covered |= {(name, "known") for name in builtin_classes(on_env=False)}  # See test_known.py.
    for field in ("edges", "estimate_optimum"):  # See the tests of boxes and of estimates.
        covered |= {(name, field) for name in builtin_classes(on_env=True)}
    covered |= {("UCCRL", "partition"), ("LinearQ", "grid")}  # Only `prepare` sets these.
    classes = builtin_classes(on_env).items()
    assert {(name, f.name) for name, cls in classes for f in dataclasses.fields(cls)} <= covered

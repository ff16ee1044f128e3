"""Checks for environments and learners of your own. Each raises a ValueError naming the mistake."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from scaljax.agents import Uniform
from scaljax.agents.base import Agent, EpisodicAgent, StepAgent
from scaljax.agents.restarted import learner_in
from scaljax.core import programs
from scaljax.core.checks import Count, Seed, checked
from scaljax.engine.checks.probe import pair_up, probe
from scaljax.engine.checks.signatures import unchanged
from scaljax.engine.drivers.work import work
from scaljax.engine.execution import Execution
from scaljax.engine.recording.runs import Runs
from scaljax.engine.setup import Setup
from scaljax.engine.simulation import first_state
from scaljax.engine.task import Task
from scaljax.envs import Environment, TabularMDP
from scaljax.simulators.blocks import Form
from scaljax.simulators.faults import Fault
from scaljax.study.request import Request

__all__ = ["check_agent", "check_env", "replay"]


def check_env(env: Environment, *, steps: int = 5000, seeds: int = 4) -> None:
    """Check the declarations, shapes and dtypes, then every step of a uniform random policy.

    >>> sj.testing.check_env(sj.envs.RiverSwim())
    """
    _play(type(env).__name__, Uniform(), env, steps, seeds)


def check_agent(
    agent: Agent, env: Environment | None = None, *, steps: int = 5000, seeds: int = 4
) -> None:
    """Check the shapes and dtypes, then every step and plan on `env`.

    The default is a small random MDP in which every action is allowed.

    >>> sj.testing.check_agent(sj.agents.UCRL2(), sj.envs.RiverSwim())
    """
    if env is None:
        rng = np.random.default_rng(0)
        env = TabularMDP(
            rng.dirichlet(np.ones(5), (5, 3)), rng.random((5, 3)), reward_noise="bernoulli"
        )
    _play(type(agent).__name__, agent, env, steps, seeds)


def replay(agent: Agent, env: Environment, *, steps: int, seed: int = 0) -> Any:
    """Play the first `steps` steps of one seed eagerly, and return the learner's memory.

    The trajectory is the one that `run` gives that seed. Your methods are called on concrete
    arrays, so `print`, `breakpoint()` and `jax.debug_nans` work in them. A step takes tens of
    milliseconds. It ends by choosing the next action, so the last call of `act` is never played.

    >>> sj.testing.replay(sj.agents.Uniform(), sj.envs.RiverSwim(), steps=3)
    ()
    """
    steps, seed = checked("steps", steps, Count), checked("seed", seed, Seed)
    finds_nans = jax.config.values["jax_debug_nans"]
    agent, env = pair_up(agent, env)
    # Nothing is traced ahead, so any `Stop` of the learner's own may have groups.
    own_stop = (
        getattr(type(learner_in(agent)), "begin_episode", None) is not EpisodicAgent.begin_episode
    )
    setup = _guarded(Setup.of(agent, env, groups=own_stop))
    with programs.settings(), jax.disable_jit(), jax.debug_nans(finds_nans):
        setup = jax.tree.map(jnp.asarray, setup)
        state = first_state(setup, seed)
        while state.position.t < steps and not state.position.fault[0]:
            before = state.memory
            state = state.play(setup, state.position.t + 1, 1, Form.ALONE)
            unchanged(type(agent).__name__, "memory", before, state.memory)
    _raise_fault(type(agent).__name__, seed, np.asarray(state.position.fault))
    return state.memory


def _guarded(setup: Setup) -> Setup:
    """With every step checked, also for built-in classes."""
    world = setup.world.replace(guarded=setup.world.sampler is None)
    return setup.replace(guarded=isinstance(setup.agent, StepAgent), world=world)


def _raise_fault(name: str, seed: int, fault: np.ndarray) -> None:
    kind, step = fault
    if kind:
        raise ValueError(f"{name}: in seed {seed} after {step} steps, {Fault(kind).describe()}")


def _play(name: str, agent: Agent, env: Environment, steps: int, seeds: int) -> None:
    agent, env = pair_up(agent, env)
    traces = probe(agent, env)
    request = Request.of(steps, seeds, 100, (), None)
    setup = _guarded(Setup.of(agent, env, (traces[0].code, traces[1].code), traces[0].groups))
    start = Runs.unstarted(request.seeds)
    (runs,) = work(Task(setup, start, request.times, Execution(), wanted=(), keeps_state=False))
    for seed, fault in zip(runs.seeds, runs.faults, strict=True):
        _raise_fault(name, seed, fault)

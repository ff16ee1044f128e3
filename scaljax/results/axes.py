"""Telling a learner's axes over states from those over actions, when both are equally long."""

from collections.abc import Hashable, Sequence

import jax
import numpy as np

from scaljax.agents.problem import Problem
from scaljax.core import programs
from scaljax.engine.recording.checkpoint import by_name
from scaljax.results.variables import dimensions_of
from scaljax.study.jobs import Job

Axes = dict[str, tuple[str, ...]]
"""Dimensions by an array's path in the memory, or by a diagnostic's name. Empty if unknown."""


def axes_of(jobs: Sequence[Job], keeps_memory: bool) -> dict[str, Axes]:
    """By job, the arrays whose shapes alone would give them the wrong dimensions."""
    by_shape: dict[Hashable, Axes] = {}
    found = {}
    for job in jobs:
        env = job.model.env
        if env.num_states == env.num_actions:
            if job.shape not in by_shape:
                by_shape[job.shape] = _axes(job, env.num_states, keeps_memory)
            found[job.name] = by_shape[job.shape]
    return {name: axes for name, axes in found.items() if axes}


def _axes(job: Job, n: int, keeps_memory: bool) -> Axes:
    """An axis runs over states or over actions if it follows their number on a larger problem."""
    shapes = {
        name: shape
        for name, shape in _shapes(job, n, n).items()
        if dimensions_of(shape, n, n) and (keeps_memory or name.partition(".")[0] != "memory")
    }
    if not shapes:
        return {}
    try:
        larger = _shapes(job, n + 1, n + 2)
    except Exception:  # A learner need only work on the problem that it was prepared for.
        larger = {}
    axes = {name: dimensions_of(larger.get(name, ()), n + 1, n + 2) for name in shapes}
    return {name: dims for name, dims in axes.items() if dims != dimensions_of(shapes[name], n, n)}


def _shapes(job: Job, states: int, actions: int) -> dict[str, tuple[int, ...]]:
    """Of the memory and the diagnostics, on a problem of this size. Nothing is computed."""
    agent = job.prepared

    def arrays(problem: Problem) -> dict[str, object]:
        memory = agent.init(problem)
        return {**agent.diagnostics(problem, memory), "memory": memory}

    with programs.settings():
        problem = job.abstract_problem()
        allowed = None if problem.allowed is None else np.ones((states, actions), bool)
        problem = problem.replace(num_states=states, num_actions=actions, allowed=allowed)
        leaves = by_name(jax.eval_shape(arrays, problem))
    return {name: x.shape for name, x in leaves.items()}

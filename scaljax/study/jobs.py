"""A job: one learner on one environment, checked, and named by all that its runs depend on."""

import json
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import numpy as np

from scaljax._version import __version__
from scaljax.agents.base import Agent, EpisodicAgent
from scaljax.agents.positions import point_for
from scaljax.agents.problem import Problem, unseeded
from scaljax.agents.reference import as_episodic
from scaljax.agents.restarted import Restarted, learner_in, restarts_of
from scaljax.core.parameters import is_builtin
from scaljax.engine.checks.digest import digest
from scaljax.engine.checks.metrics import MetricsTrace, probe_metrics
from scaljax.engine.checks.probe import Trace, prepared, probe_agent, probe_env
from scaljax.engine.footprint import Footprint
from scaljax.engine.recording.metrics import Metric
from scaljax.engine.recording.moment import parts_of_truths
from scaljax.engine.setup import Setup
from scaljax.envs.base import Environment
from scaljax.envs.model import Model, model_of
from scaljax.envs.tables.slots import Slots
from scaljax.simulators.stages import ends_of
from scaljax.store.identity import describe, identity, with_metrics

_Trace = TypeVar("_Trace")


@dataclass(frozen=True, eq=False)
class Job:
    """Cases with the same settings share a job."""

    name: str
    """The digest of its identity."""
    agent: Agent
    env: Environment
    prepared: Agent
    """The learner that runs."""
    traces: tuple[Trace, Trace]
    footprint: Footprint
    opaque: list[Any]
    """Fields and calls, such as functions, that have no lasting identity."""
    leaps: bool
    metrics: MetricsTrace
    restarts: tuple[int, ...]
    """The numbers of steps after which `prepared` begins afresh."""

    @cached_property
    def model(self) -> Model:
        """What is known of the environment, in the learner's numbering of its states."""
        return model_of(model_of(self.env).visible)

    @cached_property
    def shape(self) -> Hashable:
        """Jobs of one shape differ only in numbers, so as a rule they share their programs."""
        env = self.model.env
        statics = jax.tree.structure([self.prepared, None if self.model.has_table else env])
        lengths = len(ends_of(self.restarts)), len(ends_of(self.model.changes))
        return statics, env.num_states, env.num_actions, self.footprint, lengths

    def setup(self) -> Setup:
        """What the engine runs."""
        codes = self.traces[0].code, self.traces[1].code
        agent = Restarted(self.prepared, self.restarts) if self.restarts else self.prepared
        setup = Setup.of(agent, self.model.env, codes, self.traces[0].groups)
        recorder = self.metrics.recorder
        return setup.measuring(recorder, _truths(self.env)) if recorder else setup

    def abstract_problem(self) -> Problem:
        """The learner's problem with a seed's parts as shapes, for `jax.eval_shape`."""
        start, key = jax.ShapeDtypeStruct((), "int32"), jax.eval_shape(jax.random.key, 0)
        return unseeded(self.model.env, self.prepared).replace(start=start, key=key)

    def slots(self) -> list[Slots] | None:
        """What it leaps over, if it does."""
        model = self.model
        return [Slots.of(table, model.support) for table in model.tables] if self.leaps else None

    @property
    def visible(self) -> np.ndarray | None:
        """A mask of the states that the learner is told of, if they are not all."""
        states = model_of(self.env).visible_states
        return None if states is None else np.isin(np.arange(self.env.num_states), states)

    @property
    def description(self) -> dict[str, str]:
        """For the attributes of its files."""
        return {"agent": json.dumps(describe(self.agent)), "env": json.dumps(describe(self.env))}


def _truths(env: Environment) -> list[dict[str, Any]]:
    model = model_of(env)
    shift = {"reward_shift": float(model.reward_shift)}
    return [parts | shift for parts in parts_of_truths(model_of(model.visible))]


def _played(model: Model) -> Any:
    """An environment's table if it has one, or its tables with their times."""
    return [model.tables, model.order, model.changes] if len(model.changes) else model.table


def why_no_leap(ready: Agent, env: Environment, groups: bool = False) -> str:
    """Why a prepared learner cannot leap on `env`, or nothing. `groups` is from its trace."""
    if not isinstance(episodic := as_episodic(ready), EpisodicAgent):
        return f"{type(ready).__name__} updates after every step, so it cannot leap"
    if not model_of(env).has_table:
        return f"{type(env).__name__} is not a finite MDP with known transitions, so it cannot leap"
    if groups or episodic._has_groups:
        return f"the Stop of {type(ready).__name__} has groups, so it cannot leap"
    return ""


def _require_leap(ready: Agent, env: Environment, groups: bool = False) -> None:
    if reason := why_no_leap(ready, env, groups):
        raise ValueError(f'method="leap": {reason}; use method="step"')


def _with_room(
    footprint: Footprint, metrics: MetricsTrace, env: Environment, agent: Agent
) -> Footprint:
    """With the true transitions, what a seed keeps for its metrics, and their working memory."""
    assert metrics.recorder is not None
    tables, state, plan = footprint
    working = 3 * metrics.largest
    if isinstance(agent, EpisodicAgent):
        state += 80 * env.num_states * env.num_actions if metrics.recorder.reads_past else 0
        plan += working
    else:  # Its metrics are computed for all seeds of a batch together.
        state += working
    return Footprint(tables + tables // 5, state, plan)


def env_code(env: Environment, trace: Trace | None = None) -> list[str]:
    """A digest of an environment's table, or of its code and then the versions that traced it."""
    model = model_of(env)
    if model.has_table:
        return [digest(str(describe(_played(model))))[:24]]
    code = digest((trace or probe_env(env)).code, jax.tree.leaves(env))[:24]
    return [code, jax.__version__, __version__]


class JobMaker:
    """Makes the jobs of one study, tracing users' classes once for each shape."""

    def __init__(self, method: str, metrics: Mapping[str, Metric]) -> None:
        self._method, self._metrics = method, metrics
        self._traces: dict[Hashable, Any] = {}
        self.jobs: dict[str, Job] = {}

    def job(self, agent: Agent, env: Environment, footprint: Footprint) -> Job:
        """The job of a pairing, or a ValueError that says why it cannot run."""
        whole = prepared(agent, env)
        ready, restarts = learner_in(whole), restarts_of(whole)
        code, traces = "", (Trace(), Trace())
        if leaps := self._method == "leap":
            _require_leap(ready, env)
            ready = as_episodic(ready)
        model, own = model_of(env), not (is_builtin(agent) and is_builtin(env))
        if own or any(map(callable, learner_in(agent).settings().values())):
            problem = unseeded(model.visible, ready)
            traces = (
                self._traced(probe_agent, ready, problem, point_for(ready, env)),
                Trace() if model.has_table else self._traced(probe_env, env),
            )
        if leaps and traces[0].groups:
            _require_leap(ready, env, groups=True)
        if own:
            table = None if is_builtin(env) else _played(model)
            numbers = jax.tree.leaves([ready, None if model.has_table else env])
            of_problem = describe(problem)
            del of_problem["implicit_steps"]  # The engine's choice of what to compile.
            settings = [describe(ready), of_problem, describe(table), *restarts]
            code = digest([t.code for t in traces], str(settings), numbers)
        calls = [f"jax's {call}" for trace in traces for call in trace.calls]
        corrections = [*ready._corrections(env), *env._corrections(self._method)]
        name, opaque = identity(agent, env, code, self._method, corrections)
        metrics = MetricsTrace()
        if self._metrics:
            problem = unseeded(model.visible, ready)
            probe = partial(probe_metrics, self._metrics)
            metrics = self._traced(probe, ready, problem, _truths(env)[0])
        if metrics.recorder:
            # Nothing else in the name covers the optimum that a user's class declares.
            declared = [] if is_builtin(env) else [f"{x:.12g}" for x in model.optimum]
            name = with_metrics(name, [metrics.recorder.codes, metrics.recorder.settings, declared])
            calls += [f"jax's {call} in a metric" for call in metrics.calls]
            footprint = _with_room(footprint, metrics, model.visible, ready)
        opaque += calls
        job = Job(name, agent, env, ready, traces, footprint, opaque, leaps, metrics, restarts)
        return self.jobs.setdefault(name, job)

    def _traced(self, probe: Callable[..., _Trace], *arguments: Any) -> _Trace:
        leaves, structure = jax.tree.flatten(arguments)
        key = structure, *((np.shape(x), getattr(x, "dtype", None)) for x in leaves)
        if key not in self._traces:
            self._traces[key] = probe(*arguments)
        return self._traces[key]

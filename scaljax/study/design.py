"""A whole study, checked before any of it runs."""

import math
from collections.abc import Callable, Mapping
from itertools import chain, product
from typing import Any, NamedTuple

from scaljax.agents.base import Agent
from scaljax.agents.restarted import all_settings, classes_of
from scaljax.core import interrupts, memory
from scaljax.engine.checks.probe import check_declarations
from scaljax.engine.execution import Execution
from scaljax.engine.footprint import Footprint
from scaljax.engine.recording.metrics import fields_of
from scaljax.envs.base import Environment
from scaljax.store.identity import described_in_full
from scaljax.store.manifest import Description, Tuning
from scaljax.study.arguments import Agents, Environments, Grid
from scaljax.study.grid import (
    HORIZON,
    SPAN_MULTIPLE,
    Axis,
    axes_of,
    labelled,
    require_few_cases,
    span_multiples,
    values_at,
)
from scaljax.study.jobs import Job, JobMaker
from scaljax.study.metrics import require_free
from scaljax.study.request import Request
from scaljax.study.spaces import (
    TAKEN,
    check_apart,
    coordinates_of,
    own_axes,
    settings_of,
)

Place = tuple[Any, ...]
"""A learner's label, an environment's, and a position along each axis."""


class Case(NamedTuple):
    """A place in the results."""

    label: str
    """The learner's."""
    title: str
    job: Job | None
    reason: str = ""
    """Why there is no job."""


class Design:
    """The cases of a study, ordered as the array [agent, (env), *axes]."""

    def __init__(
        self,
        agents: Agents,
        env: Environments,
        grid: Grid,
        request: Request,
        execution: Execution,
        skip_invalid: bool = False,
        remote: bool = False,
        spaces: Mapping[str, Grid] | None = None,
        chosen: Mapping[Place, Agent | str] | None = None,
    ) -> None:
        """With `remote`, the work takes the workers' memory, which they check themselves.

        `chosen` gives some cases another learner than their label's, or a reason to have none.
        """
        self._remote, self._chosen = remote, chosen or {}
        execution = execution.decided(request.method, math.inf)
        if not remote:
            execution.devices()
        given = labelled("agents", agents, Agent)
        classes = {label: classes_of(agent) for label, agent in given.items()}
        self.spaces = own_axes({} if spaces is None else spaces, classes)
        self.settings = settings_of(given, self.spaces, skip_invalid)
        self.agents = {label: setting.agent for label, setting in self.settings.items()}
        self.agent_coordinates = coordinates_of(self.settings) if self.spaces else {}
        self.coordinates: dict[str, Any] = {}
        """More coordinates of the results, each with its dimensions."""
        self.descriptions: dict[str, Description] = {
            label: described_in_full(agent) for label, agent in self.agents.items()
        }
        self.tuning: dict[str, Tuning] = {}
        """For the manifest, what each learner is, and how it was tuned."""
        self.envs = labelled("env", env, Environment)  # type: ignore[type-abstract]
        self.has_env_dimension = isinstance(env, Mapping | list | tuple)
        kinds = [*chain(*classes.values())], [*map(type, self.envs.values())]
        self.axes: list[Axis] = axes_of(grid, *kinds, request.own_horizons)
        check_apart(self.spaces, self.axes)
        self._keys = {name for axis in self.axes for name in axis.coordinates()}
        self._keys |= self.agent_coordinates.keys()
        if SPAN_MULTIPLE not in self._keys:  # A user's learner may have a field of that name.
            self.coordinates |= span_multiples(self.axes)
            self._keys |= self.coordinates.keys()
        require_free(fields_of(request.metrics), self._keys, "a key of the grid has")
        self.request, self.execution, self._skip_invalid = request, execution, skip_invalid
        self._variants: dict[tuple[Any, ...], Environment] = {}
        self._maker = JobMaker(request.method, request.metrics)
        count = len(self.agents) * len(self.envs) * math.prod(map(len, self.axes))
        require_few_cases(count)
        self._require_memory(count, 0)
        places = list(product(self.agents, self.envs, *(range(len(axis)) for axis in self.axes)))
        self.places: list[Place] = places
        self.horizons = [self._horizon(place) for place in places]
        # Cheap checks go over the whole grid first, so that a slip is named before any solving.
        pairings = [self._attempt(place, self._pair, place) for place in places]
        valid = [pairing for pairing in pairings if not isinstance(pairing, Case)]
        self.memory = self._require_memory(len(places), *self._needs(valid))
        self.cases = [
            pairing
            if isinstance(pairing, Case)
            else self._attempt(place, self._case, place, *pairing)
            for place, pairing in zip(places, pairings, strict=True)
        ]
        if not self._maker.jobs:
            raise ValueError(f"no case of the grid is valid: {self.cases[0].reason}")
        self._check_metrics()
        batches = len({job.shape for job in self.jobs})
        runs = len(self.jobs) * len(request.seeds)
        self.execution = execution.decided(request.method, runs / batches)

    @property
    def jobs(self) -> list[Job]:
        """The distinct pieces of work."""
        return list(self._maker.jobs.values())

    def jobs_by_horizon(self) -> dict[int, list[Job]]:
        """The work to be brought to each horizon, from the shortest up."""
        found: dict[int, dict[Job, None]] = {}
        for case, horizon in zip(self.cases, self.horizons, strict=True):
            if case.job:
                found.setdefault(horizon, {})[case.job] = None
        return {horizon: list(found[horizon]) for horizon in sorted(found)}

    def _horizon(self, place: Place) -> int:
        return values_at(self.axes, place[2:]).get(HORIZON, self.request.horizon)

    def environment(self, label: str, positions: tuple[int, ...]) -> Environment:
        """The environment at these positions along the axes. Cases share it, and its solution."""
        moving = [(axis, i) for axis, i in zip(self.axes, positions, strict=True) if axis.on_env]
        key = (label, *(i for _, i in moving))
        if key not in self._variants:
            changes = {f: v for axis, i in moving for f, v in axis.changes(i, True).items()}
            env = self.envs[label].replace(**changes) if changes else self.envs[label]
            check_declarations(env)
            self._variants[key] = env
        return self._variants[key]

    def _title(self, place: Place) -> str:
        settings = [f"{key.name}={value}" for key, value in values_at(self.axes, place[2:]).items()]
        labels = place[:2] if self.has_env_dimension else place[:1]
        return ", ".join([*labels, *settings])

    def _attempt(self, place: Place, step: Callable[..., Any], *arguments: Any) -> Any:
        interrupts.check()
        reason = self.settings[place[0]].reason or self._chosen.get(place)
        if isinstance(reason, str):
            return Case(place[0], self._title(place), None, reason)
        try:
            return step(*arguments)
        except ValueError as error:
            if self._skip_invalid:
                return Case(place[0], self._title(place), None, str(error))
            if not self.axes and not self.has_env_dimension and not self.spaces:
                raise
            raise ValueError(
                f"{error} (in the case {self._title(place)}; skip_invalid leaves such cases NaN)"
            ) from error

    def _pair(self, place: Place) -> tuple[Agent, Environment, Footprint]:
        env = self.environment(place[1], place[2:])
        agent = self._chosen.get(place, self.agents[place[0]])
        assert isinstance(agent, Agent)
        changes = {
            field: value
            for axis, i in zip(self.axes, place[2:], strict=True)
            for field, value in axis.changes(i, False).items()
            if field in all_settings(agent)
        }
        if self.request.own_horizons and all_settings(agent).get("horizon") is not None:
            changes.setdefault("horizon", self._horizon(place))
        agent = agent.replace(**changes) if changes else agent
        footprint = Footprint.of(agent, env, self.execution)
        memory.require(
            self._working_memory(footprint),
            f"{type(agent).__name__} on {env.num_states:,} states and {env.num_actions:,} actions",
            "use fewer states, cells or successors, or fewer workers",
        )
        return agent, env, footprint

    def _working_memory(self, footprint: Footprint) -> int:
        """Of this machine, which builds the tables wherever the seeds run."""
        if self._remote:
            return footprint.tables
        return footprint.peak(self.execution, len(self.request.seeds))

    def _needs(self, pairings: list[tuple[Agent, Environment, Footprint]]) -> tuple[int, int]:
        """The peak working memory, and the most pairs in a case."""
        footprints = {footprint for _, _, footprint in pairings}
        pairs = (env.num_states * env.num_actions for _, env, _ in pairings)
        return max(map(self._working_memory, footprints), default=0), max(pairs, default=0)

    def _require_memory(self, cases: int, working: int, pairs: int = 0) -> int:
        request = self.request
        each = request.bytes_per_time * len(request.all_times) + pairs * request.bytes_per_pair
        needed = working + cases * len(request.seeds) * each
        memory.require(
            needed,
            f"{cases:,} cases of {len(request.seeds):,} seeds at {len(request.all_times):,} times",
            "reduce seeds, record, keep, keep_at or the grid",
        )
        return needed

    def _check_metrics(self) -> None:
        """Each must apply to some case, have a name of its own, and fit in memory."""
        jobs, variables = self.jobs, fields_of(self.request.metrics)
        for name in self.request.metrics:
            if all(name in job.metrics.lacking for job in jobs):
                reason = jobs[0].metrics.lacking[name]
                raise ValueError(f"metrics: {name!r} applies to no case of the study: {reason}")
        for job in jobs if variables else ():
            learner = type(job.agent).__name__
            require_free(variables, job.traces[0].diagnostics, f"{learner}.diagnostics uses")
        for footprint in {job.footprint for job in jobs if job.metrics.recorder}:
            advice = "use fewer states or workers, or metrics that make smaller arrays"
            memory.require(self._working_memory(footprint), "metrics: computing them", advice)

    def _case(self, place: Place, agent: Agent, env: Environment, footprint: Footprint) -> Case:
        job = self._maker.job(agent, env, footprint)
        diagnostics, source = set(job.traces[0].diagnostics), f"{type(agent).__name__}.diagnostics"
        if (self.spaces or self._chosen) and (taken := diagnostics.intersection(TAKEN)):
            raise ValueError(
                f"{source}: {min(taken)!r} names a coordinate of these results; rename it"
            )
        if clashes := diagnostics & self._keys:
            raise ValueError(
                f"{source}: {min(clashes)!r} is also a key of the grid; rename it, or write the "
                f"key with agent_ or env_ in front"
            )
        return Case(place[0], self._title(place), job)

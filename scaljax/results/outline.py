"""The outline of a study: all of its results that is known before anything runs."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from scaljax.agents.base import StepAgent
from scaljax.core.deferred import xr
from scaljax.core.parameters import is_builtin
from scaljax.engine.recording.metrics import Metric
from scaljax.envs.base import Environment
from scaljax.envs.model import model_of
from scaljax.results.axes import axes_of
from scaljax.results.estimates import ESTIMATED, estimated_optimum
from scaljax.results.stages import stage_facts
from scaljax.results.states import state_facts
from scaljax.simulators.base import VERSIONS
from scaljax.store.folder import Store
from scaljax.store.identity import describe, name_of, without_metrics
from scaljax.store.manifest import UNLABELLED, Manifest, Measure
from scaljax.store.netcdf import FORMAT_VERSION
from scaljax.study.design import Design
from scaljax.study.jobs import env_code
from scaljax.study.request import Request
from scaljax.study.spaces import described


def outline_of(design: Design, store: Store | None = None) -> xr.Dataset:
    """The coordinates, the manifest and the facts of each environment. `store` keeps estimates."""
    request = design.request
    coords: dict[str, Any] = {"agent": list(design.agents)}
    if design.has_env_dimension:
        coords["env"] = list(design.envs)
    coords |= {name: ("agent", labels) for name, labels in design.agent_coordinates.items()}
    for axis in design.axes:
        coords |= {name: (axis.name, labels) for name, labels in axis.coordinates().items()}
    versions = {"format_version": FORMAT_VERSION, "stream_version": VERSIONS[request.method]}
    attrs = versions | _manifest(design).attrs()
    coords |= {"seed": request.seeds, "time": request.times}
    if len(request.keep_at):
        coords["kept_time"] = request.keep_at
    variants, sizes = _variants(design)
    outline = xr.Dataset(env_facts(variants, sizes, store, estimate=True), coords, attrs)
    outline.update(stage_facts(variants, sizes))
    if request.wants_tables or request.window:
        # An environment that is too large to run must not lengthen the dimensions.
        shapes = {(job.env.num_states, job.env.num_actions) for job in design.jobs}
        run = [
            None if e is None or (e.num_states, e.num_actions) not in shapes else e
            for e in variants
        ]
        facts = state_facts(run, sizes)
        # A trajectory needs only the names of the axes.
        outline.update(facts if request.wants_tables else facts.drop_dims(["state", "action"]))
    return outline.assign_coords(design.coordinates)


def _manifest(design: Design) -> Manifest:
    request = design.request
    of_agents: dict[str, set[str]] = {label: set() for label in design.agents}
    of_envs = {label: {method: set[str]() for method in VERSIONS} for label in design.envs}
    for (agent, env, *_), case in zip(design.places, design.cases, strict=True):
        if job := case.job:
            of_agents[agent].update(job.prepared._corrections(job.env))
            for method, names in of_envs[env].items():
                names.update(job.env._corrections(method))
    labels = {label: label if design.has_env_dimension else UNLABELLED for label in design.envs}
    return Manifest(
        horizon=request.horizon,
        own_horizons=request.own_horizons,
        agents=design.descriptions,
        envs={labels[label]: describe(env) for label, env in design.envs.items()},
        grid={
            axis.name: {key.name: describe(values) for key, values in axis.columns.items()}
            for axis in design.axes
        },
        spaces={label: described(axes) for label, axes in design.spaces.items()},
        tuning=design.tuning,
        keep=list(request.keep),
        keep_at=request.keep_at.tolist(),
        window=list(request.window) if request.window else None,
        method=request.method,
        jobs=[case.job.name if case.job else None for case in design.cases],
        agent_corrections={label: sorted(names) for label, names in of_agents.items()},
        env_corrections={
            labels[label]: {method: sorted(names) for method, names in by_method.items()}
            for label, by_method in of_envs.items()
        },
        axes=axes_of(design.jobs, "memory" in request.keep),
        metrics={name: _measure(name, design) for name in request.metrics},
        env_codes=_env_codes(design),
        grid_fields={k.name: (k.on_env, k.field) for axis in design.axes for k in axis.columns},
    )


def _env_codes(design: Design) -> dict[str, list[str]]:
    """The MDPs as given can show an edit between two sweeps that share no case."""
    given = [env for env in design.envs.values() if not is_builtin(env) and design.axes]
    codes = {name_of(describe(e)): env_code(e) for e in given if model_of(e).has_table}
    own = [job for job in design.jobs if not is_builtin(job.env)]
    one_job_each = {id(job.env): job for job in own}  # Learners share an environment.
    by_env = {key: env_code(job.env, job.traces[1]) for key, job in one_job_each.items()}
    return codes | {without_metrics(job.name): by_env[id(job.env)] for job in own}


def _measure(name: str, design: Design) -> Measure:
    metric = design.request.metrics[name]
    codes = {
        job: dict(job.metrics.recorder.codes)[name]
        for job in design.jobs
        if job.metrics.recorder and name not in job.metrics.lacking
    }
    function: Any = getattr(metric.function, "func", metric.function)  # That of a `partial`.
    return Measure(
        function=getattr(function, "__name__", type(function).__name__),
        reduce=metric.reduce,
        keep=metric.keep,
        codes={without_metrics(job.name): code for job, code in codes.items()},
        over_times=metric.reduce != "last"
        and any(isinstance(j.prepared, StepAgent) for j in codes),
    )


def _variants(design: Design) -> tuple[list[Environment | None], dict[str, int]]:
    """The environments, and the dimensions along which they change."""
    positions = [range(len(axis) if axis.on_env else 1) for axis in design.axes]
    envs: list[Environment | None] = []
    for label, place in product(design.envs, product(*positions)):
        try:
            envs.append(design.environment(label, place))
        except ValueError:  # A case that skip_invalid let pass.
            envs.append(None)
    sizes = {"env": len(design.envs)} if design.has_env_dimension else {}
    return envs, sizes | {axis.name: len(axis) for axis in design.axes if axis.on_env}


def env_facts(
    envs: list[Environment | None], sizes: dict[str, int], store: Store | None, estimate: bool
) -> dict[str, Any]:
    """The optimum and the reward map of each, and the shift that `assemble` takes off rewards."""
    rows = []
    for env in envs:
        if env is None:
            rows.append([np.nan] * 7)
            continue
        model = model_of(env)
        reward_map = model.reward_map or (np.nan, np.nan)
        estimated = estimated_optimum(env, store) if estimate else (np.nan, np.nan)
        rows.append([*model.optimum, *reward_map, model.reward_shift or np.nan, *estimated])
    names = ("true_gain", "true_span", "reward_offset", "reward_scale", "reward_shift")
    return {
        name: (tuple(sizes), column.reshape(tuple(sizes.values())))
        for name, column in zip((*names, *ESTIMATED), np.array(rows, float).T, strict=True)
        if not np.isnan(column).all()
    }


def request_of(outline: xr.Dataset, manifest: Manifest) -> Request:
    """The request that an outline was made for, given its manifest. It serves to assemble runs."""
    measures: dict[str, Any] = manifest.metrics
    return Request(
        seeds=outline["seed"].to_numpy(),
        times=outline["time"].to_numpy(),
        keep=tuple(manifest.keep),
        window=(manifest.window[0], manifest.window[1]) if manifest.window else None,
        method=manifest.method,
        keep_at=np.array(manifest.keep_at, np.int64),
        metrics={
            name: Metric(_not_stored, measure["reduce"], keep=measure["keep"])
            for name, measure in measures.items()
        },
    )


def horizons_of(outline: xr.Dataset, manifest: Manifest) -> np.ndarray:
    """The horizon of each case, as an array over the manifest's `dimensions`."""
    horizon = outline["horizon"] if manifest.own_horizons else outline["time"][-1]
    return horizon.variable.set_dims({d: outline.sizes[d] for d in manifest.dimensions}).to_numpy()


def _not_stored(moment: object) -> float:
    raise NotImplementedError("a stored study holds the values of its metrics, and not their code")

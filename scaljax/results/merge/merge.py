"""`merge`: one Dataset from studies that were run apart."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scaljax.core import interrupts
from scaljax.core.checks import warn
from scaljax.engine.recording.runs import PROVENANCE
from scaljax.results.dataset import with_regret
from scaljax.results.failures import curves_of, lacks_every_curve
from scaljax.results.merge.align import aligned
from scaljax.results.merge.meanings import (
    agent_corrections,
    env_codes,
    env_corrections,
    metrics,
    require_one_unit,
)
from scaljax.results.merge.sources import Source, sources_of
from scaljax.results.merge.union import Union, conflict
from scaljax.store.folder import Folder, opened
from scaljax.store.manifest import Manifest
from scaljax.store.netcdf import FORMAT_VERSION
from scaljax.study.grid import SPAN_MULTIPLE, Axis, span_multiples
from scaljax.study.spaces import LEARNER


@interrupts.heeding
def merge(studies: Iterable[xr.Dataset | Folder], *, out: Folder | None = None) -> xr.Dataset:
    """Join studies by seeds, learners, environments or grid values. What none holds is NaN.

    A run that is in several counts once, and settings that differ only by rounding count as one. A
    ValueError names any conflict, such as one label with two settings, methods or units of reward,
    two horizons, or two numbers for the same run.

    Args:
        studies: Datasets from scaljax or selections of them, folders of studies, or results files.
        out: a folder to write the results to, for `load` and `scaljax plot`.

    >>> agent, env = sj.agents.UCRL2(), sj.envs.RiverSwim()
    >>> parts = [sj.run(agent, env, horizon=1000, seeds=seeds) for seeds in ([0, 1], [1, 2])]
    >>> sj.merge(parts)["seed"].to_numpy().tolist()
    [0, 1, 2]
    """
    if isinstance(studies, str | os.PathLike | Mapping) or not isinstance(studies, Iterable):
        raise ValueError(f"studies must be a list of Datasets or folders, not {type(studies)}")
    sources = sources_of(studies)
    if not sources:
        raise ValueError("studies must not be empty")
    _require_one_horizon(sources)
    union = Union(sources)
    require_one_unit(union)
    manifest = replace(
        union.manifest(),
        agent_corrections=agent_corrections(union),
        env_corrections=env_corrections(union),
        metrics=metrics(union),
        env_codes=env_codes(union),
    )
    results = _filled(union)
    # Some of the studies may have had no estimate.
    if {"estimated_optimum", "reward", "regret"} <= results.keys():
        results["regret"] = results["regret"].fillna(with_regret(results)["regret"])
    _require_failures(union, results)
    _require_held_out(union, results)
    results.attrs = _attributes(union, manifest, results)
    with opened(out) as store:
        if store:
            store.replace(results)
    return results


def _require_one_horizon(sources: Sequence[Source]) -> None:
    first = sources[0]
    for source in sources[1:]:
        if source.manifest.own_horizons != first.manifest.own_horizons:
            advice = "make horizon a key of both grids"
            raise conflict(first, source, f"only one gives each case its own horizon; {advice}")
    if first.manifest.own_horizons:
        return
    for source in sources[1:]:
        ends = [int(some.results["time"].max()) for some in (first, source)]
        if ends[0] != ends[1]:
            raise conflict(
                first,
                source,
                f"their horizons are {ends[0]:,} and {ends[1]:,}; run one again with the other's "
                f"horizon, or cut it with sel(time=slice({min(ends)}))",
            )
    shortest = min(source.manifest.horizon for source in sources)
    for source in sources:
        for name, variable in source.results.data_vars.items():
            final = "seed" in variable.dims and not {"time", "step"} & {*variable.dims}
            if final and source.manifest.horizon > shortest:
                raise ValueError(
                    f"cannot merge {source.name}: its {name!r} is of a longer horizon than "
                    f"{shortest:,}; leave it out with drop_vars"
                )


def _indexes(union: Union) -> dict[str, np.ndarray]:
    """The labels of the seeds, the times, and any other dimension that numbers label."""
    indexes = {}
    everything = [source.results for source in union.sources]
    for dim in dict.fromkeys(str(dim) for some in everything for dim in some.indexes):
        # A dimension without labels counts from 0, as states and actions do.
        labels = [some[dim].to_numpy() for some in everything if dim in some.dims]
        if dim not in union.sizes and all(some.dtype.kind in "iuf" for some in labels):
            indexes[dim] = (
                _times(union.sources) if dim == "time" else reduce(np.union1d, labels, labels[0])
            )
    if not all(np.isin(some["time"], indexes["time"]).all() for some in everything):
        warn(
            f"the studies have different recording times, so the merged results hold only the "
            f"{len(indexes['time'])} that they share"
        )
    return indexes


def _times(sources: Sequence[Source]) -> np.ndarray:
    """Those that every study recorded if it ran so far, and each case's own horizon."""
    each = [source.results["time"].to_numpy() for source in sources]
    times = np.unique(np.concatenate(each))
    kept = np.all([np.isin(times, some) | (times > some.max()) for some in each], 0)
    for source in sources:
        if source.manifest.own_horizons:
            kept |= np.isin(times, source.results["horizon"])
    return times[kept]


def _filled(union: Union) -> xr.Dataset:
    indexes, labels = _indexes(union), union.coordinates()
    everything = [source.results for source in union.sources]
    for source in union.sources:
        others = source.results.variables.keys() - {*source.sizes, *source.keys}
        if clashes := labels.keys() & others:
            name = min(clashes)
            raise ValueError(f"cannot merge {source.name}: its {name!r} is a grid key elsewhere")
    coords: dict[Any, Any] = {**labels, **{dim: (dim, index) for dim, index in indexes.items()}}
    for name in dict.fromkeys(str(name) for some in everything for name in some.coords):
        if name not in coords:
            variable = aligned(union, name, indexes)
            is_also_a_dimension = name in variable.dims and variable.ndim > 1
            coords[f"{name}_name" if is_also_a_dimension else name] = variable
    if SPAN_MULTIPLE not in labels:  # It must cover the values that a study has only implied.
        axes = (
            Axis(axis, {union.keys[key]: values for key, values in columns.items()})
            for axis, columns in union.grid.items()
        )
        coords |= span_multiples(axes)
    if LEARNER in coords and coords[LEARNER].dims == ("agent",):
        given = coords[LEARNER].to_numpy()
        coords[LEARNER] = "agent", np.where(given == "", list(union.agents), given)
    names = dict.fromkeys(str(name) for some in everything for name in some.data_vars)
    return xr.Dataset({name: aligned(union, name, indexes) for name in names}, coords)


def _require_failures(union: Union, results: xr.Dataset) -> None:
    """Without `failed_at`, a finished study's failed seeds would pass for seeds that never ran."""
    if not (names := curves_of(results)):
        return
    gaps = lacks_every_curve(results)
    gaps &= ~gaps.all("seed")
    if "failed_at" in results:
        gaps &= results["failed_at"].isnull()
    lacking = gaps.any("time").to_numpy().reshape(*union.jobs.shape, -1)
    for source, (starts, ends) in union.moves.items():
        if "failed_at" in source.results or not source.results.attrs.get("complete"):
            continue
        cases = ends[pd.notna(source.jobs[*starts.T])]
        seeds = np.isin(results["seed"], source.results["seed"])
        if (own := [n for n in names if n in source.results]) and lacking[*cases.T][:, seeds].any():
            raise ValueError(
                f"cannot merge {source.name}: some of its seeds lack {own[0]}, and it lacks "
                f"`failed_at`, which tells of failed seeds; select that too"
            )


def _require_held_out(union: Union, results: xr.Dataset) -> None:
    for label, tuning in union.tuning.items():
        used = results.sel(agent=label, seed=np.isin(results["seed"], tuning["seeds"]))
        for variable in used.data_vars.values():
            if "seed" in variable.dims and (held := variable.notnull()).any():
                seed = held["seed"][held.any([d for d in held.dims if d != "seed"])][0].item()
                raise ValueError(
                    f"cannot merge: learner {label!r} was tuned on seed {seed}, so that run would "
                    f"flatter it; leave out the seeds {tuning['seeds']}"
                )


def _attributes(union: Union, manifest: Manifest, results: xr.Dataset) -> dict[str, Any]:
    everything = [source.results.attrs for source in union.sources]
    attrs = {
        name: value
        for name, value in everything[0].items()
        if all(name in some and np.array_equal(some[name], value) for some in everything)
    }
    for name in ("stream_version", *PROVENANCE):
        if name not in attrs:
            parts = {part for some in everything for part in str(some.get(name, "")).split(", ")}
            attrs[name] = ", ".join(sorted(parts - {""}))
    attrs.pop("axes", None)  # They serve to assemble runs, and merged results have none.
    attrs.pop("metrics", None)  # The manifest has those that are left.
    complete = int(_is_complete(union, results))
    return attrs | manifest.attrs() | {"format_version": FORMAT_VERSION, "complete": complete}


def _is_complete(union: Union, results: xr.Dataset) -> bool:
    """Whether each case that some study ran has every seed, up to the horizon or to a failure."""
    curves = [v for v in results.data_vars.values() if v.dims[-2:] == ("seed", "time")]
    ends = [curve.isel(time=-1) for curve in curves]
    if union.sources[0].manifest.own_horizons:
        ends += [curve.where(curve["time"] == curve["horizon"]).max("time") for curve in curves]
    if "failed_at" in results:
        ends.append(results["failed_at"])
    done = np.zeros((union.jobs.size, results.sizes["seed"]), bool)
    for end in ends:
        done |= end.notnull().to_numpy().reshape(done.shape)
    return bool(done[pd.notna(union.jobs.ravel())].all())

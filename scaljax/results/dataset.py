"""Filling a study's outline with its runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from scaljax.core.deferred import xr
from scaljax.engine.recording.recorders import Along, Unit, fields
from scaljax.engine.recording.runs import PROVENANCE, Runs
from scaljax.results.outline import horizons_of, request_of
from scaljax.results.reuse import furthest, slim
from scaljax.results.stages import optimal_reward
from scaljax.results.variables import Variable, own_dimensions, variables_of
from scaljax.store.manifest import Manifest

_Placed = tuple[list[int], list[int], Variable]
"""Values, with the cases and the rows of seeds that they belong in."""


def assemble(outline: xr.Dataset, runs_of: Mapping[str, Sequence[Runs]]) -> xr.Dataset:
    """The results, from each job's runs, with NaN for whatever is missing."""
    manifest = Manifest.read(outline)
    request = request_of(outline, manifest)
    jobs, axes = manifest.jobs, manifest.axes
    row_of = {seed: row for row, seed in enumerate(request.seeds.tolist())}
    cases = defaultdict(list)
    horizons = horizons_of(outline, manifest).ravel().tolist()
    for case, (job, horizon) in enumerate(zip(jobs, horizons, strict=True)):
        if job and job in runs_of:
            cases[job, horizon].append(case)
    # Each curve is there even if no learner has it.
    nothing = Variable(("time",), np.empty((0, len(request.times))))
    placed: dict[str, list[_Placed]] = {
        name: [([], [], nothing)]
        for name, field in request.fields.items()
        if field.along is Along.TIME
    }
    used, done = [], 0
    for (job, horizon), places in cases.items():
        own = request.until(horizon)
        for runs in furthest(runs_of[job], own):
            used.append(runs)
            done += int((runs.t >= horizon).sum())
            rows = [row_of[seed] for seed in runs.seeds.tolist()]
            for name, variable in variables_of(slim(runs, own), own, axes.get(job, {})).items():
                placed.setdefault(name, []).append((places, rows, variable))

    leading = (*manifest.dimensions, "seed")
    sizes = [outline.sizes[dim] for dim in leading]
    variables = _gathered(placed, (len(jobs), len(row_of)), outline.sizes)
    results = outline.drop_vars("reward_shift", errors="ignore").assign(
        {
            name: ((*leading, *dims), values.reshape(*sizes, *values.shape[2:]))
            for name, (dims, values) in variables.items()
        }
    )
    if "reward_shift" in outline:
        results = _unshifted(results, outline["reward_shift"].fillna(0))
    results = with_regret(results)
    if results["gap_regret"].isnull().all():
        results = results.drop_vars("gap_regret")
    if "step" in results.dims:
        results = results.assign_coords(step=request.steps)

    attrs: dict[str, Any] = {"complete": int(done == len(cases) * len(row_of))}
    for name in PROVENANCE:
        attrs[name] = ", ".join(sorted({runs.provenance[name] for runs in used}))
    return results.assign_attrs(attrs)


def with_regret(results: xr.Dataset) -> xr.Dataset:
    """With Σ g_t − reward, wherever the gain g_t is known or estimated."""
    gains = [results[name] for name in ("true_gain", "estimated_optimum") if name in results]
    optima = [results["time"] * gain for gain in gains]
    if "stage_gain" in results:
        optima.append(optimal_reward(results))
    if not optima:
        return results
    regret = reduce(xr.DataArray.fillna, optima) - results["reward"]
    return results.assign(regret=regret.transpose(*results["reward"].dims))


def _unshifted(results: xr.Dataset, shift: xr.DataArray) -> xr.Dataset:
    """With rewards and gains as the environment pays them. Runs hold what the learner saw."""
    shifts = {Unit.REWARD: shift, Unit.SUM_OF_REWARDS: shift * results["time"]}
    for name, field in fields().items():
        if name in results and field.unit in shifts:
            results[name] = results[name] - shifts[field.unit]
    return results


def _gathered(
    placed: dict[str, list[_Placed]], leading: tuple[int, int], known: Mapping[Any, int]
) -> dict[str, Variable]:
    """Arrays [case, seed, …], with each dimension as long as is `known`, or as any case has it."""
    named: dict[str, tuple[tuple[str, ...], list[_Placed]]] = {}
    for name, pieces in placed.items():
        # Two learners may give one name to different things.
        ranks = sorted({len(variable.dims) for *_, variable in pieces})
        for rank in ranks:
            alike = [piece for piece in pieces if len(piece[2].dims) == rank]
            label = name if rank == ranks[0] else f"{name}_{rank}d"
            while label != name and (label in placed or label in named):
                label += "_"
            dims = tuple(dim.replace(f"{name}_dim", f"{label}_dim") for dim in alike[0][2].dims)
            if len({variable.dims for *_, variable in alike}) > 1:
                timed = dims[:1] if dims[0] == "time" else ()
                dims = (*timed, *own_dimensions(label, rank - len(timed)))
            named[label] = dims, alike
    lengths: dict[str, int] = defaultdict(int, known)
    for dims, pieces in named.values():
        for *_, variable in pieces:
            for dim, length in zip(dims, variable.values.shape[1:], strict=True):
                lengths[dim] = max(lengths[dim], length)
    variables = {}
    for name, (dims, pieces) in named.items():
        kind = np.result_type(*{variable.values.dtype for *_, variable in pieces})
        array: Any = np.full((*leading, *(lengths[dim] for dim in dims)), np.nan, kind)
        for cases, rows, (_, values) in pieces:
            for case in cases:
                array[case, rows, *map(slice, values.shape[1:])] = values
        variables[name] = Variable(dims, array)
    return variables

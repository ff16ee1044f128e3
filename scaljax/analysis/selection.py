"""Picking a variable out of the results, and walking over its cases."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from scaljax.core.checks import checked, unknown
from scaljax.results.failures import curves_of, lacks_every_curve
from scaljax.store.manifest import Manifest

DRAW = "env_seed"
"""The dimension along which a sweep draws MDPs."""

FAILED, VALID, OFFSET, SCALE = "run failed", "run is valid", "unit offset", "unit scale"
END = "run ends"
ERROR = "optimum error"
"""Coordinates that `variable_of` may add. No grid key has a space in its name."""
_IN_REWARDS = ("reward", "regret", "gap_regret", "planned_gain", "planned_span")

_Data = TypeVar("_Data", xr.DataArray, xr.Dataset)
Best = Literal["lowest", "highest", "none"]
_BEST: dict[str, Best] = {"regret": "lowest", "gap_regret": "lowest", "reward": "highest"}


def manifest_of(results: xr.Dataset) -> Manifest:
    """What was run, which is empty for a Dataset that the user made."""
    if not isinstance(results, xr.Dataset):
        message = f"results must be a Dataset, not a {type(results).__name__}"
        if hasattr(results, "choices"):
            message += "; pass its .results"
        elif isinstance(results, str | os.PathLike):
            message += "; open a folder with load"
        raise ValueError(message)
    return Manifest.read(results)


def variable_of(
    results: xr.Dataset, name: str | None, over: str = "seed", survivors: bool = False
) -> xr.DataArray:
    """A variable; by default the regret, or the reward where regret is unknown.

    Dimensions that `.sel` has dropped come back with length 1, and each run appears once. Once a
    run has failed, all that are averaged with it are NaN too, unless `survivors` are asked for:
    runs do not fail at random, so the mean of the rest estimates nothing.
    """
    survivors = checked("survivors", survivors, bool)
    horizons = own_horizons(results)
    name = name or ("regret" if "regret" in results else "reward")
    if name in ("regret", "gap_regret") and name not in results:
        raise ValueError(f"these results have no {name}, since the optimum is unknown; use reward")
    if name not in results.data_vars:
        raise unknown("variable", name, map(str, results.data_vars))
    whole = results[name]
    for dim in ("agent", "seed", "time"):
        if dim not in whole.dims:
            if dim not in whole.coords and dim != "seed":
                raise ValueError(f"variable {name!r} has no dimension {dim!r}")
            whole = whole.expand_dims(dim)
    whole = with_unit(whole, results) if name in _IN_REWARDS else whole
    if horizons is not None:
        whole = whole.assign_coords({END: _like(whole, horizons)})
    if name == "regret" and "optimum_error" in results:
        whole = whole.assign_coords({ERROR: _like(whole, results["optimum_error"])})
    array = _each_run_once(whole, over)
    if "failed_at" not in results:
        # A finished study ran every seed of a case, so a gap among them is a seed that failed.
        if results.attrs.get("complete") and not survivors and name in curves_of(results):
            gaps = whole.isnull() & lacks_every_curve(results)
            if (gaps.any("seed") & ~gaps.all("seed")).any():
                raise ValueError(
                    f"some seeds lack {name}, and these results lack `failed_at`, which tells of "
                    f"failed seeds; select that too, or pass survivors=True to leave them out"
                )
        return array
    late = _like(whole, results["failed_at"]) < _like(whole, whole["time"])
    failed = _each_run_once(whole.copy(data=np.where(late, 1.0, np.nan)), over).notnull().variable
    array = array.assign_coords({FAILED: failed, VALID: array.notnull().variable})
    return array.where(~failed if survivors else ~failed.any(unit_dimensions(array, over)))


def own_horizons(results: xr.Dataset) -> xr.DataArray | None:
    """The coordinate `horizon`, if each case ran to its value of it."""
    ran_so = manifest_of(results).own_horizons
    return results["horizon"] if ran_so and "horizon" in results.coords else None


def with_unit(array: xr.DataArray, results: xr.Dataset) -> xr.DataArray:
    """An array in the unit of the rewards, with the map that has rescaled them, if any."""
    if "reward_offset" not in results and "reward_scale" not in results:
        return array
    offset = _like(array, results.get("reward_offset", xr.DataArray(0.0))).fillna(0.0)
    scale = _like(array, results.get("reward_scale", xr.DataArray(1.0))).fillna(1.0)
    return array.assign_coords({OFFSET: offset, SCALE: scale})


def _like(array: xr.DataArray, fact: xr.DataArray) -> xr.Variable:
    """A fact in the shape of the array, without the dimensions that `where` has copied it to."""
    return fact.variable.max(set(fact.dims) - set(array.dims)).set_dims(dict(array.sizes))


def _each_run_once(array: xr.DataArray, over: str) -> xr.DataArray:
    draws = [dimension_of(array, DRAW)] if DRAW in array.coords and array[DRAW].ndim == 1 else []
    for dim in dict.fromkeys([*unit_dimensions(array, over), *draws, "time"]):
        array = _without_repeats(array, dim)
    return array


def sharpest(results: xr.Dataset) -> str:
    """The least noisy measure that every run has: gap regret, regret or else reward."""
    runs = results["reward"].count() if "reward" in results else 0
    for name in ("gap_regret", "regret"):
        if name in results and results[name].count() >= runs:
            return name
    return "reward"


def sign_of(array: xr.DataArray, best: Best | None) -> int:
    """The factor that makes the variable a cost, or 0 if neither end is known to be better."""
    best = checked("best", best, Best | None) or _BEST.get(str(array.name), "none")
    return {"lowest": 1, "highest": -1, "none": 0}[best]


def untuned_twins(manifest: Manifest) -> dict[str, str]:
    """A map from the label of each untuned learner to that of its tuned twin."""
    return {f"{label} (untuned)": label for label in manifest.tuning}


def _without_repeats(array: xr.DataArray, dim: str) -> xr.DataArray:
    """One entry for each label along `dim`. Copies must agree, and fill each other's gaps."""
    keys = [dim] if dim in ("seed", "time") else keys_of(array, dim)
    labels = pd.MultiIndex.from_arrays([array[key].to_numpy() for key in keys])
    if labels.is_unique:
        return array
    codes, distinct = labels.factorize()
    copies = np.moveaxis(array.to_numpy(), array.get_axis_num(dim), 0)
    least, most = (
        np.stack([end.reduce(copies[codes == code]) for code in range(len(distinct))])
        for end in (np.fmin, np.fmax)
    )
    # Sums of floats may be rounded differently on another machine.
    agree = np.isclose(least, most, rtol=1e-6, atol=1e-6, equal_nan=True)
    if not agree.all():
        label = labels[codes == np.argwhere(~agree)[0, 0]].to_frame().iloc[0, 0]
        raise ValueError(
            f"{keys[0]} {label} appears more than once, with different values of {array.name}; "
            f"join different studies along a new dimension, not along {dim}"
        )
    once = array.isel({dim: ~labels.duplicated()})
    return once.copy(data=np.moveaxis(least, 0, array.get_axis_num(dim)))


def keys_of(array: xr.DataArray | xr.Dataset, dim: str) -> list[str]:
    """The keys that label a dimension, linked ones included. A learner has only its label."""
    if dim == "agent":
        return [dim]
    return [str(key) for key, labels in array.coords.items() if labels.dims == (dim,)] or [dim]


def at_time(array: xr.DataArray, time: float | None) -> xr.DataArray:
    """The values at a recording time, by default each case's horizon.

    Where those differ, the array's `time` is NaN, and `times_of` tells them. If the times were cut
    after some cases had ended, the others are NaN.
    """
    times = array["time"].to_numpy()
    if time is None and END in array.coords and _has_ends(array[END].to_numpy(), times):
        distinct, horizons = np.unique(array["horizon"]), array["horizon"].variable
        nearest = array.sortby("time").sel(time=horizons.to_base_variable(), method="nearest")
        array = nearest.where(nearest["time"] == nearest["horizon"])
        return array.assign_coords(time=distinct[0] if len(distinct) == 1 else np.nan)
    array = array.drop_vars(END, errors="ignore")
    if time is not None and time not in times:
        nearest = times[np.abs(times - time).argmin()]
        raise ValueError(f"time {time} was not recorded; the nearest is {nearest}")
    return array.isel(time=times.argmax()) if time is None else array.sel(time=int(time))


def _has_ends(ends: np.ndarray, times: np.ndarray) -> bool:
    """Whether cases are taken at these horizons. If none has ended, all are taken at the cut."""
    return bool(np.isin(ends, times).all() or ends.min() < times.max())


def times_of(array: xr.DataArray, dims: Sequence[str]) -> np.ndarray:
    """The time of each position along `dims`, in an array that `at_time` gave."""
    times = array.coords.get(END, array["time"]).variable.set_dims(dict(array.sizes))
    return times.transpose(*dims, ...).values.reshape(count_cases(array, dims), -1)[:, 0]


def dimension_of(array: xr.DataArray, key: str) -> str:
    """The dimension that a grid key, or the time, runs along."""
    keys = {str(k): str(c.dims[0]) for k, c in array.coords.items() if c.ndim == 1}
    if key not in keys:
        raise unknown("dimension", key, keys)
    return keys[key]


def unit_dimensions(array: xr.DataArray, over: str) -> list[str]:
    """The dimension of the independent units, and then the seeds within a unit."""
    return ["seed"] if over == "seed" else [dimension_of(array, over), "seed"]


def case_dimensions(array: xr.DataArray, over: str, *others: str) -> list[str]:
    """The dimensions that are neither replicates, nor time, nor among `others`."""
    taken = {*unit_dimensions(array, over), "time", *others}
    return [str(dim) for dim in array.dims if dim not in taken]


def count_cases(array: xr.DataArray, dims: Sequence[str]) -> int:
    """The number of positions along `dims`."""
    return math.prod(array.sizes[dim] for dim in dims)


def cases(array: _Data, dims: Sequence[str]) -> Iterator[tuple[dict[str, Any], _Data]]:
    """Each position along `dims`, with its labels, linked keys included."""
    places = np.ndindex(*(array.sizes[dim] for dim in dims))
    for place, row in zip(places, labels_of(array, dims).to_dict("index").values(), strict=True):
        yield row, array.isel(dict(zip(dims, place, strict=True)))


def labels_of(array: xr.DataArray | xr.Dataset, dims: Sequence[str]) -> pd.DataFrame:
    """A row of labels for each position along `dims`, with the last one changing fastest."""
    shape = [array.sizes[dim] for dim in dims]
    places = np.indices(shape).reshape(len(dims), math.prod(shape))
    columns = {
        key: array[key].to_numpy()[place]
        for dim, place in zip(dims, places, strict=True)
        for key in keys_of(array, dim)
    }
    return pd.DataFrame(columns, index=range(math.prod(shape)))


def rows_of(array: xr.DataArray, dims: Sequence[str]) -> pd.DataFrame:
    """`labels_of`, with what else is known of each learner, such as its tuned setting."""
    rows = labels_of(array, dims)
    sizes = {dim: array.sizes[dim] for dim in dims}
    for name, labels in array.coords.items():
        if "agent" in labels.dims and set(labels.dims) <= set(dims):
            rows[name] = labels.variable.set_dims(sizes).to_numpy().ravel()
    return rows


def replicates(array: xr.DataArray, over: str, dims: Sequence[str] = ()) -> np.ndarray:
    """The values as [case along `dims`, the other dimensions…, unit, seed]."""
    values = array.transpose(*dims, ..., *unit_dimensions(array, over)).to_numpy().astype(float)
    values = values.reshape(count_cases(array, dims), *values.shape[len(dims) :])
    if over == "seed":
        return values[..., None]
    # Joined to a sweep, a study of one MDP is copied to every draw. Each seed then has its own
    # values, and the same ones in all draws, which no two MDPs would give.
    first = values[..., :1, :]
    same = (values == first) | (np.isnan(values) & np.isnan(first))
    varied = np.fmin.reduce(first, -1) < np.fmax.reduce(first, -1)
    copied = same.reshape(len(values), -1).all(1) & varied.reshape(len(values), -1).any(1)
    values[copied, ..., 1:, :] = np.nan
    if values.shape[-1] == 1:  # Without a second seed, the draws would pass for independent runs.
        return np.concatenate([values, np.full_like(values, np.nan)], -1)
    return values

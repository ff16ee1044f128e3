"""Picking a variable out of the results, and walking over its cells."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from scaljax.core.checks import unknown

DRAW = "env_seed"
"""The dimension along which a sweep draws MDPs."""


def variable_of(results: xr.Dataset, name: str | None) -> xr.DataArray:
    """A variable; by default the regret, or the reward where regret is unknown.

    Dimensions that `.sel` has dropped come back with length 1.
    """
    name = name or ("regret" if "regret" in results else "reward")
    if name in ("regret", "gap_regret") and name not in results:
        raise ValueError(f"these results have no {name}, since the optimum is unknown; use reward")
    if name not in results.data_vars:
        raise unknown("variable", name, map(str, results.data_vars))
    array = results[name]
    for dim in ("agent", "seed", "time"):
        if dim not in array.dims:
            if dim not in array.coords and dim != "seed":
                raise ValueError(f"variable {name!r} has no dimension {dim!r}")
            array = array.expand_dims(dim)
    return array


def at_time(array: xr.DataArray, time: float | None) -> xr.DataArray:
    """The values at a recording time, by default the horizon."""
    times = array["time"].to_numpy()
    if time is not None and time not in times:
        nearest = times[np.abs(times - time).argmin()]
        raise ValueError(f"time {time} was not recorded; the nearest is {nearest}")
    return array.isel(time=-1) if time is None else array.sel(time=int(time))


def dimension_of(array: xr.DataArray, key: str) -> str:
    """The dimension that a grid key, or the time, runs along."""
    keys = {str(k): str(c.dims[0]) for k, c in array.coords.items() if c.ndim == 1}
    if key not in keys:
        raise unknown("dimension", key, keys)
    return keys[key]


def unit_dimensions(array: xr.DataArray, over: str) -> list[str]:
    """The dimension of the independent units, and then the seeds within a unit."""
    return ["seed"] if over == "seed" else [dimension_of(array, over), "seed"]


def cell_dimensions(array: xr.DataArray, over: str, *others: str) -> list[str]:
    """The dimensions that are neither replicates, nor time, nor among `others`."""
    taken = {*unit_dimensions(array, over), "time", *others}
    return [str(dim) for dim in array.dims if dim not in taken]


def cells(
    array: xr.DataArray, dims: Sequence[str]
) -> Iterator[tuple[dict[str, Any], xr.DataArray]]:
    """Each position along `dims`, with its labels, linked keys included."""
    names = [k for dim in dims for k, c in array.coords.items() if c.dims == (dim,)]
    for position in product(*(range(array.sizes[dim]) for dim in dims)):
        cell = array.isel(dict(zip(dims, position, strict=True)))
        yield {str(name): cell[name].item() for name in names}, cell


def replicates(cell: xr.DataArray, over: str) -> np.ndarray:
    """The values as [unit, runs within a unit, …]."""
    values = cell.transpose(*unit_dimensions(cell, over), ...).to_numpy()
    return values[:, None] if over == "seed" else values


def finite_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of what is not NaN, and quietly NaN where nothing is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)

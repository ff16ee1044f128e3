"""Aligning one variable or coordinate of several studies in the merged cases."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scaljax.results.estimates import ESTIMATED
from scaljax.results.merge.sources import Source
from scaljax.results.merge.union import Union, conflict
from scaljax.results.stages import STAGE_FACTS

_FACTS = ("true_gain", "true_span", "true_gap", "reward_offset", "reward_scale", *ESTIMATED)


def aligned(union: Union, name: str, indexes: Mapping[str, np.ndarray]) -> xr.Variable:
    """The values from all studies that have it, which must agree where they meet.

    A dimension in `indexes` is matched by its labels. Any other is padded to the longest.
    """
    found = {s: s.results.variables[name] for s in union.sources if name in s.results.variables}
    needed, spare = _case_dimensions(union, name, found)
    cases = [dim for dim in union.sizes if dim in needed | spare]
    columns = [list(union.sizes).index(dim) for dim in cases]
    inner = _inner_dimensions(name, found)
    dims = [*cases, *inner]
    longest = {dim: max(s.results.sizes.get(dim, 0) for s in union.sources) for dim in inner}
    labels = {dim: indexes.get(dim, np.arange(longest[dim])) for dim in inner}
    shape = [union.sizes[dim] for dim in cases] + [len(labels[dim]) for dim in inner]
    kinds = [variable.dtype for variable in found.values()]
    text = any(kind.kind in "OSU" for kind in kinds)
    merged = np.full(shape, np.nan, object if text else np.result_type(np.float64, *kinds))

    for source, variable in found.items():
        starts, ends = union.moves[source]
        ends, rows = np.unique(ends[:, columns], axis=0, return_index=True)
        in_every_case = variable.set_dims({**source.sizes, **variable.sizes})
        values = in_every_case.transpose(*source.sizes, *inner).to_numpy()[*starts[rows].T]
        places = [np.arange(len(values))]
        for axis, dim in enumerate(inner, 1):
            own = source.results[dim].to_numpy() if dim in indexes else range(values.shape[axis])
            found_at = pd.Index(labels[dim]).get_indexer(own)
            values = values.compress(found_at >= 0, axis)
            places.append(found_at[found_at >= 0])
        row, *within = np.ix_(*places)
        where = (*(column[row] for column in ends.T), *within)
        old = merged[where]
        new = _texts(values) if text else values
        if (clash := ~_agree(old, new)).any():
            at = tuple(np.argwhere(clash)[0])
            place = {
                dim: int(np.broadcast_to(index, clash.shape)[at])
                for dim, index in zip(dims, where, strict=True)
            }
            parts = [union.title(place), *(f"{dim}={labels[dim][place[dim]]}" for dim in inner)]
            what = " at ".join(filter(None, [name, ", ".join(filter(None, parts))]))
            advice = (
                "; run one again with the other's estimate_optimum" if name in ESTIMATED else ""
            )
            raise ValueError(
                f"cannot merge {source.name}: its {what} is {new[at]}, but an earlier study has "
                f"{old[at]}{advice}"
            )
        merged[where] = np.where(pd.isna(old), new, old)

    # What is said of a learner holds wherever it runs, but it was tuned only where that is said.
    fill_gaps = "agent" in needed and name not in ("setting", "trials")
    for dim in cases:
        is_spare = dim in spare or (dim == "env" and not union.has_env_dimension)
        if is_spare and (common := _common(merged, dims.index(dim), fill_gaps)) is not None:
            merged = common
            dims.remove(dim)
    if text:
        merged = np.where(pd.isna(merged), "", merged).astype(str)
    elif not np.isnan(merged).any():
        merged = merged.astype(np.result_type(*kinds), copy=False)
    return xr.Variable(dims, merged, next(iter(found.values())).attrs)


def _case_dimensions(
    union: Union, name: str, found: Mapping[Source, xr.Variable]
) -> tuple[set[str], set[str]]:
    """Those that it has for certain, and those that it has only if it turns out to vary there."""
    had = {str(dim) for variable in found.values() for dim in variable.dims}
    if "seed" in had and any(name in source.results.data_vars for source in found):
        return {*union.sizes}, set()
    if name in (*_FACTS, *STAGE_FACTS):
        return {*union.env_dims}, set()
    selected = {dim for source in found for dim in source.sizes if dim not in source.results.dims}
    return had & union.sizes.keys(), {*union.env_dims, *selected} - had


def _inner_dimensions(name: str, found: Mapping[Source, xr.Variable]) -> list[str]:
    inner = {s: [str(dim) for dim in found[s].dims if dim not in s.sizes] for s in found}
    first, dims = next(iter(inner.items()))
    for source, other in inner.items():
        if {*other} != {*dims}:
            reason = f"{name!r} runs over {dims} in one and over {other} in the other"
            raise conflict(first, source, reason)
    return sorted(dims, key=lambda dim: dim != "seed")


def _texts(values: np.ndarray) -> np.ndarray:
    """As objects, with NaN for what is missing."""
    texts = values.astype(str)
    return np.where(pd.isna(values) | (texts == ""), np.nan, texts.astype(object))


def _agree(old: Any, new: Any) -> np.ndarray:
    # Sums of floats may be rounded differently on another machine.
    same = old == new if old.dtype == object else np.isclose(old, new, rtol=1e-8, atol=1e-6)
    return same | pd.isna(old) | pd.isna(new)


def _common(values: np.ndarray, axis: int, fill_gaps: bool) -> np.ndarray | None:
    """The values without that axis, if they are the same all along it."""
    missing = pd.isna(values)
    first = np.take_along_axis(values, (~missing).argmax(axis, keepdims=True), axis)
    same = (values == first) | (missing & (fill_gaps | pd.isna(first)))
    return first.squeeze(axis) if same.all() else None

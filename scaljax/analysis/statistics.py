"""Summaries, comparisons and fitted exponents, each with its interval.

`over` names the independent units. With "seed", an interval speaks of one MDP. With "env_seed",
whole MDP draws are resampled with all their seeds, and it speaks of the family.
Runs that are NaN are left out, and a single unit yields no interval.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from scaljax.analysis import selection
from scaljax.analysis.selection import finite_mean
from scaljax.core.checks import Confidence, Count, checked, unknown, warn


def summary(
    results: xr.Dataset,
    variable: str | None = None,
    *,
    time: float | None = None,
    over: str = "seed",
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """The mean and the interquartile mean at `time`, with bootstrap intervals, for each cell."""
    array = selection.at_time(selection.variable_of(results, variable), time)
    rows = []
    for labels, cell in selection.cells(array, selection.cell_dimensions(array, over)):
        units = selection.replicates(cell, over)
        units = units[~np.isnan(units).all(1)]
        row = {**labels, "variable": array.name, "time": cell["time"].item(), "n": len(units)}
        for prefix, name, statistic in (("", "mean", _mean), ("iqm_", "iqm", _interquartile_mean)):
            estimate = _bootstrap(units, statistic, confidence, resamples, seed)
            row |= dict(zip((name, f"{prefix}low", f"{prefix}high"), estimate, strict=True))
        rows.append(row)
    return pd.DataFrame(rows)


def compare(
    results: xr.Dataset,
    first: str,
    second: str,
    variable: str | None = None,
    *,
    time: float | None = None,
    over: str = "seed",
    confidence: float = 0.95,
) -> pd.DataFrame:
    """first − second, paired by seed, with Student's interval and p-value, for each cell.

    `different` says whether the interval leaves out zero. A bootstrap would say so too often
    with few seeds.
    """
    confidence = checked("confidence", confidence, Confidence)
    array = selection.at_time(selection.variable_of(results, variable), time)
    known = [str(label) for label in array["agent"].to_numpy()]
    for label in (first, second):
        if label not in known:
            raise unknown("agent", label, known)
    gaps = array.sel(agent=first, drop=True) - array.sel(agent=second, drop=True)
    rows = []
    for labels, cell in selection.cells(gaps, selection.cell_dimensions(gaps, over)):
        units = finite_mean(selection.replicates(cell, over), 1)
        units = units[~np.isnan(units)]
        mean, error = finite_mean(units, 0), standard_error(units)
        margin = stats.t.ppf((1 + confidence) / 2, len(units) - 1) * error
        with np.errstate(divide="ignore", invalid="ignore"):
            score = 0.0 if mean == 0 and error == 0 else abs(mean) / error
        row = {"n": len(units), "difference": mean, "low": mean - margin, "high": mean + margin}
        row |= {"p_value": 2 * stats.t.sf(score, len(units) - 1), "different": abs(mean) > margin}
        rows.append(labels | {"variable": array.name} | row)
    return pd.DataFrame(rows)


def exponent(
    results: xr.Dataset,
    along: str = "time",
    variable: str | None = None,
    *,
    between: tuple[float, float] | None = None,
    time: float | None = None,
    over: str = "seed",
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """The least-squares slope of log mean `variable` on log `along`, with a bootstrap interval.

    `along` is "time", fitted over its last decade, or a grid key, fitted at `time`. `between`
    sets the range instead. Each unit is resampled with its whole curve.
    """
    array = selection.variable_of(results, variable)
    dim = selection.dimension_of(array, along)
    if dim != "time":
        array = selection.at_time(array, time)
    x = array[along].to_numpy()
    if x.dtype.kind not in "iuf" or x.min() <= 0:
        raise ValueError(f"along: a power law needs positive numbers, and {along} is {x.tolist()}")
    least, most = between or (x.max() / 10 if dim == "time" else 0, np.inf)
    inside = (x >= least) & (x <= most)
    if len(set(x[inside])) < 2:
        raise ValueError(f"along: fewer than two values of {along} lie in [{least:g}, {most:g}]")
    array, x = array.isel({dim: inside}), x[inside]

    rows = []
    for labels, cell in selection.cells(array, selection.cell_dimensions(array, over, dim)):
        curves = finite_mean(selection.replicates(cell, over), 1)
        present = ~np.isnan(curves).all(0)
        curves = curves[:, present]
        curves = curves[~np.isnan(curves).any(1)] if len(set(x[present])) > 1 else curves[:0]
        fit = _bootstrap(curves, _slope_on(x[present]), confidence, resamples, seed)
        if len(curves) > 1 and np.isnan(fit).any():
            hint = "; try gap_regret" * (array.name == "regret" and "gap_regret" in results)
            warn(f"{labels}: the mean {array.name} is not clearly positive{hint}")
        row = {"variable": array.name, "along": along, "n": len(curves)}
        rows.append(labels | row | dict(zip(("exponent", "low", "high"), fit, strict=True)))
    return pd.DataFrame(rows)


def standard_error(units: np.ndarray) -> Any:
    """Of the mean along the first axis, ignoring NaN. NaN for fewer than two units."""
    n = (~np.isnan(units)).sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = finite_mean((units - finite_mean(units, 0)) ** 2, 0)
        return np.where(n > 1, np.sqrt(variance / (n - 1)), np.nan)[()]


def _mean(units: np.ndarray) -> np.ndarray:
    return finite_mean(units, -1).mean(-1)


def _interquartile_mean(units: np.ndarray) -> np.ndarray:
    """The mean of the middle half, as `scipy.stats.trim_mean(…, 0.25)` but ignoring NaN."""
    ordered = np.sort(units.reshape(*units.shape[:-2], -1))
    n, rank = (~np.isnan(ordered)).sum(-1, keepdims=True), np.arange(ordered.shape[-1])
    return finite_mean(np.where((rank >= n // 4) & (rank < n - n // 4), ordered, np.nan), -1)


def _slope_on(x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    def slope(curves: np.ndarray) -> np.ndarray:
        centred, mean = np.log(x) - np.log(x).mean(), curves.mean(-2)
        return np.log(np.where(mean > 0, mean, np.nan)) @ centred / (centred @ centred)

    return slope


def _bootstrap(
    units: np.ndarray,
    statistic: Callable[[np.ndarray], np.ndarray],
    confidence: float,
    resamples: int,
    seed: int,
) -> tuple[float, float, float]:
    """A statistic of the rows of `units`, and its expanded percentile interval.

    Plain percentiles are too narrow for few units, so the level is widened until it would match
    Student's interval on normal data.
    """
    confidence, n = checked("confidence", confidence, Confidence), len(units)
    resamples = checked("resamples", resamples, Count)
    if n < 2:
        return float(statistic(units)) if n else np.nan, np.nan, np.nan
    reach = np.sqrt(n / (n - 1)) * stats.t.ppf((1 + confidence) / 2, n - 1)
    with np.errstate(invalid="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", stats.DegenerateDataWarning)  # `exponent` explains it.
        low, high = stats.bootstrap(
            (np.arange(n),),
            lambda rows, axis: statistic(units[rows]),
            n_resamples=resamples,
            batch=max(1, 10**7 // units.size),
            vectorized=True,
            confidence_level=min(1 - 2 * stats.norm.sf(reach), 1 - 1e-12),
            method="percentile",
            rng=np.random.default_rng(seed),
        ).confidence_interval
    return float(statistic(units)), float(low), float(high)

"""Estimates with Student's intervals, for all cells at once. NaN marks a run that is missing."""

from typing import NamedTuple

import numpy as np
from scipy import special  # scipy.stats takes far longer to import.


class Estimate(NamedTuple):
    """For each cell a value, its standard error, that error's degrees of freedom, and the units."""

    value: np.ndarray
    error: np.ndarray
    freedom: np.ndarray
    n: np.ndarray

    def margin(self, confidence: float) -> np.ndarray:
        """Half the width of the interval. NaN for fewer than two units."""
        return -special.stdtrit(self.freedom, (1 - confidence) / 2) * self.error

    def interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper end."""
        margin = self.margin(confidence)
        return self.value - margin, self.value + margin

    @np.errstate(invalid="ignore", divide="ignore")
    def p_value(self) -> np.ndarray:
        """Two-sided, against a true value of zero."""
        score = np.where(self.value == 0, 0, abs(self.value) / self.error)
        return 2 * special.stdtr(self.freedom, -score)


def count(values: np.ndarray) -> np.ndarray:
    """How many along the last axis are not NaN."""
    return (~np.isnan(values)).sum(-1)


@np.errstate(invalid="ignore")
def finite_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis of what is not NaN, and quietly NaN where nothing is."""
    return np.nansum(values, -1) / count(values)


@np.errstate(invalid="ignore")
def _squares(values: np.ndarray) -> np.ndarray:
    """Σ (x − x̄)² along the last axis."""
    return np.where(np.isnan(values), 0, (values - finite_mean(values)[..., None]) ** 2).sum(-1)


@np.errstate(invalid="ignore", divide="ignore")
def mean(runs: np.ndarray) -> Estimate:
    """The mean of the units' means, from runs [..., unit, run within a unit]."""
    units = finite_mean(runs)
    n = count(units)
    return Estimate(finite_mean(units), np.sqrt(_squares(units) / (n * (n - 1))), n - 1, n)


@np.errstate(invalid="ignore", divide="ignore")
def difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The mean of all runs in `first` less that of all in `second`, as `mean` takes them.

    It is paired by unit where both have the same units. Elsewhere the error is Welch's,
    √(e₁² + e₂²), with (e₁² + e₂²)² / (e₁⁴/ν₁ + e₂⁴/ν₂) degrees of freedom.
    """
    x, y, a, b = finite_mean(first), finite_mean(second), mean(first), mean(second)
    variance, n = a.error**2 + b.error**2, np.minimum(a.n, b.n)
    freedom = variance**2 / (a.error**4 / a.freedom + b.error**4 / b.freedom)
    apart = a.value - b.value, np.sqrt(variance), np.where(variance > 0, freedom, n - 1), n
    same, paired = (np.isnan(x) == np.isnan(y)).all(-1), mean((x - y)[..., None])
    return Estimate(*(np.where(same, one, other) for one, other in zip(paired, apart, strict=True)))


@np.errstate(invalid="ignore", divide="ignore")
def interquartile_mean(runs: np.ndarray) -> Estimate:
    """The mean of the middle half of all runs [..., unit, run within a unit].

    With a run to a unit the error is Yuen's, √(Σ (w − w̄)² / h(h − 1)), where h runs are kept and w
    are all runs clipped to the range of those. Runs that share a unit are not independent, so
    then it is the jackknife's over units. Only units with a run in the middle half lend it a degree
    of freedom, or it would be too sure where they lie far apart.
    """
    middle = _middle_half(runs)
    low, high = (end.reduce(middle, -1)[..., None, None] for end in (np.fmin, np.fmax))
    h, n = count(middle), count(finite_mean(runs))
    error, freedom = np.sqrt(_squares(_pooled(runs.clip(low, high))) / (h * (h - 1))), h - 1
    if (shared := count(_pooled(runs)) > n).any():
        rests = (_middle_half(np.delete(runs, unit, -2)) for unit in range(runs.shape[-2]))
        others = np.where(count(runs) > 0, np.stack([*map(finite_mean, rests)], -1), np.nan)
        inside = ((runs >= low) & (runs <= high)).any(-1).sum(-1)
        error = np.where(shared, np.sqrt(_squares(others) * (n - 1) / n), error)
        freedom = np.where(shared, np.maximum(inside, np.minimum(n, 3)) - 1, freedom)
    return Estimate(finite_mean(middle), error, freedom, n)


def _pooled(runs: np.ndarray) -> np.ndarray:
    return runs.reshape(*runs.shape[:-2], runs.shape[-2] * runs.shape[-1])


def _middle_half(runs: np.ndarray) -> np.ndarray:
    """The runs in order, with NaN for the ⌊n/4⌋ at each end, as `scipy.stats.trim_mean` cuts."""
    ordered = np.sort(_pooled(runs))
    n, rank = count(ordered)[..., None], np.arange(ordered.shape[-1])
    return np.where((rank >= n // 4) & (rank < n - n // 4), ordered, np.nan)


@np.errstate(invalid="ignore", divide="ignore")
def power(x: np.ndarray, runs: np.ndarray, confidence: float) -> Estimate:
    """The least-squares slope of log mean on log x, from runs [..., x, unit, run within a unit].

    It uses the x that some unit has, and the units that have all of those. The error is the
    jackknife's over whole curves, and NaN where the mean is not clearly positive.
    """
    curves = finite_mean(runs)
    present = count(curves) > 0
    logs = np.where(present, np.log(x), np.nan)
    centred = logs - finite_mean(logs)[..., None]
    weights = centred / _squares(logs)[..., None]
    fits = np.fmax.reduce(logs, -1) > np.fmin.reduce(logs, -1)
    whole = ~(np.isnan(curves) & present[..., None]).any(-2) & fits[..., None]
    curves, n = np.where(whole[..., None, :], curves, np.nan), whole.sum(-1)

    def slopes(means: np.ndarray) -> np.ndarray:
        terms = weights[..., None] * np.log(np.where(means > 0, means, np.nan))
        return np.where(present[..., None], terms, 0).sum(-2)

    level = mean(curves[..., None])
    others = slopes((np.nansum(curves, -1, keepdims=True) - curves) / (n - 1)[..., None, None])
    doubtful = ((curves <= 0).any(-1) & (level.interval(confidence)[0] <= 0)).any(-1)
    sound = (count(others) == n) & (n > 1) & ~doubtful
    error = np.where(sound, np.sqrt(_squares(others) * (n - 1) / n), np.nan)
    return Estimate(
        np.where(n > 0, slopes(level.value[..., None])[..., 0], np.nan), error, n - 1, n
    )

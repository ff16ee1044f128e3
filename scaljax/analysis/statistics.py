"""Summaries, comparisons and fitted exponents, each with its interval.

`over` names the independent units. With "seed", an interval speaks of one MDP. With "env_seed",
a unit is an MDP draw with all its seeds, and it speaks of the family.
Runs that are NaN are left out, and a single unit yields no interval.
"""

import numpy as np
import pandas as pd
import xarray as xr

from scaljax.analysis import intervals, selection
from scaljax.core.checks import Confidence, checked, unknown, warn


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
    """The mean and the interquartile mean at `time`, each with its interval, for each cell.

    `resamples` and `seed` have no effect, since no interval is random.

    >>> agents = [sj.agents.SCALPlus(7.0), sj.agents.UCRL2()]
    >>> results = sj.run(agents, sj.envs.RiverSwim(), horizon=1e4, seeds=5)
    >>> sj.analysis.summary(results)[["agent", "variable", "n"]]
          agent variable  n
    0  SCALPlus   regret  5
    1     UCRL2   regret  5
    """
    confidence = checked("confidence", confidence, Confidence)
    array = selection.at_time(selection.variable_of(results, variable, over), time)
    dims = selection.cell_dimensions(array, over)
    runs = selection.replicates(array, over, dims)
    mean, iqm = intervals.mean(runs), intervals.interquartile_mean(runs)
    return selection.rows_of(array, dims).assign(
        variable=array.name,
        time=array["time"].item(),
        n=mean.n,
        **_columns(mean, confidence, "mean"),
        **_columns(iqm, confidence, "iqm", "iqm_"),
    )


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

    `different` says whether the interval leaves out zero.

    >>> agents = [sj.agents.SCALPlus(7.0), sj.agents.UCRL2()]
    >>> results = sj.run(agents, sj.envs.RiverSwim(), horizon=1e4, seeds=5)
    >>> list(sj.analysis.compare(results, "SCALPlus", "UCRL2"))
    ['variable', 'n', 'difference', 'low', 'high', 'p_value', 'different']
    """
    confidence = checked("confidence", confidence, Confidence)
    array = selection.at_time(selection.variable_of(results, variable, over), time)
    known = [str(label) for label in array["agent"].to_numpy()]
    for label in (first, second):
        if label not in known:
            raise unknown("agent", label, known)
        if known.count(label) > 1:
            raise ValueError(f"agent {label!r} appears more than once; give each its own label")
    one, other = (array.sel(agent=label, drop=True) for label in (first, second))
    gaps, dims = one - other, selection.cell_dimensions(one, over)
    gap, *own = (intervals.mean(selection.replicates(x, over, dims)) for x in (gaps, one, other))
    if (gap.n < np.minimum(own[0].n, own[1].n)).any():
        warn(
            f"{first} and {second} each have runs that the other lacks, and only the n that they "
            f"share are compared; run both on the same seeds"
        )
    return selection.labels_of(gaps, dims).assign(
        variable=array.name,
        n=gap.n,
        **_columns(gap, confidence, "difference"),
        p_value=gap.p_value(),
        different=abs(gap.value) > gap.margin(confidence),
    )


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
    """The least-squares slope of log mean `variable` on log `along`, with its interval.

    `along` is "time", fitted over its last decade, or a grid key, fitted at `time`. `between`
    sets the range instead. `resamples` and `seed` have no effect, since no interval is random.

    >>> agents = [sj.agents.SCALPlus(7.0), sj.agents.UCRL2()]
    >>> results = sj.run(agents, sj.envs.RiverSwim(), horizon=1e4, seeds=5)
    >>> fits = sj.analysis.exponent(results, "time", "gap_regret")
    >>> bool(((fits["low"] <= fits["exponent"]) & (fits["exponent"] <= fits["high"])).all())
    True
    """
    confidence = checked("confidence", confidence, Confidence)
    array = selection.variable_of(results, variable, over)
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

    if dim in selection.unit_dimensions(array, over):
        raise ValueError(f"along: {along} names the units that are averaged; choose another key")
    dims = selection.cell_dimensions(array, over, dim)
    fit = intervals.power(x, selection.replicates(array, over, dims), confidence)
    labels = selection.labels_of(array, dims)
    if len(doubtful := labels[(fit.n > 1) & np.isnan(fit.error)]):
        others = f" and {len(doubtful) - 1} more" * (len(doubtful) > 1)
        hint = "; try gap_regret" * (array.name == "regret" and "gap_regret" in results)
        first = doubtful.to_dict("records")[0]
        warn(f"{first}{others}: the mean {array.name} is not clearly positive{hint}")
    return selection.rows_of(array, dims).assign(
        variable=array.name, along=along, n=fit.n, **_columns(fit, confidence, "exponent")
    )


def _columns(
    estimate: intervals.Estimate, confidence: float, name: str, prefix: str = ""
) -> dict[str, np.ndarray]:
    low, high = estimate.interval(confidence)
    return {name: estimate.value, f"{prefix}low": low, f"{prefix}high": high}

"""`import_runs`: the curves of another program, as results that merge with ours."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scaljax.core.checks import warn
from scaljax.core.parameters import is_builtin
from scaljax.envs.base import Environment
from scaljax.envs.model import model_of
from scaljax.envs.readers.columns import Columns, heading_key, read_columns
from scaljax.envs.readers.fields import numbers
from scaljax.envs.tables.noise import Normal
from scaljax.results.dataset import with_regret
from scaljax.results.outline import env_facts
from scaljax.results.stages import stage_facts
from scaljax.simulators.base import VERSIONS
from scaljax.store.identity import describe
from scaljax.store.manifest import UNLABELLED, Manifest
from scaljax.store.netcdf import FORMAT_VERSION
from scaljax.study.jobs import env_code

IMPORTED = "imported"
"""In a manifest, the method, the class and the start of the job of an imported learner."""

_KEYS = ["agent", "seed", "time"]
_COLUMNS = Columns((*_KEYS, "reward"), numeric=("seed", "time", "reward"), optional=("gap_regret",))
_ROUNDING = 1e-4
"""How far a printed sum may be off, relative to its size."""


def import_runs(table: pd.DataFrame | str | os.PathLike[str], env: Environment) -> xr.Dataset:
    """The runs that another program made on `env`, as results to plot, tabulate and `merge`.

    They share no random numbers with other runs, so they are never compared as pairs.

    Args:
        table: a DataFrame or a CSV file, with a row for each run at each time. Its columns are
            `agent`, `seed`, `time`, which counts the steps played, and `reward`, which is their
            total. It may also have the total `gap_regret`. Other columns are ignored.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"agent": "mine", "seed": 0, "time": [10, 20], "reward": [4, 11]})
    >>> sj.import_runs(table, sj.envs.TwoState(0.1, 0.05))["regret"].round(6).values.tolist()
    [[[2.0, 1.0]]]
    """
    if not isinstance(env, Environment):
        raise ValueError(f"env must be one Environment object, not {env!r}")
    if not isinstance(table, pd.DataFrame | str | os.PathLike):
        raise ValueError(f"table must be a DataFrame or a file, not a {type(table).__name__}")
    try:
        runs = _runs(_of_frame(table) if isinstance(table, pd.DataFrame) else _of_file(table))
        _require_sums(runs, env)
    except ValueError as error:
        source = "table" if isinstance(table, pd.DataFrame) else os.fspath(table)
        raise ValueError(f"{source}: {error}") from None
    return _results(runs, env)


def is_imported(manifest: Manifest, label: str) -> bool:
    """Whether a learner's runs were imported, or might have been, if the user has renamed it."""
    return IMPORTED in manifest.method_of(label)


def _of_file(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The rows, indexed by their lines."""
    if not (file := Path(path).expanduser()).is_file():
        raise ValueError("no such file")
    delimiter, columns = read_columns(file, _COLUMNS)
    lines, labels = zip(*columns.pop("agent"), strict=True)
    rows = pd.DataFrame(dict(zip(columns, numbers(delimiter, *columns.values()), strict=True)))
    # A seed may need all of its 63 bits, and a float has 53.
    seeds = zip(columns["seed"], rows["seed"], strict=True)
    exact = pd.Series([int(x.text) if x.text.isdecimal() else y for x, y in seeds], dtype=object)
    return rows.assign(agent=labels, seed=exact).set_axis(pd.Index(lines, name="line"))


def _of_frame(table: pd.DataFrame) -> pd.DataFrame:
    """The rows, indexed by their positions. A named index counts as columns."""
    levels = [name for name in table.index.names if name and name not in table.columns]
    table = table.reset_index(levels) if levels else table
    keys = [heading_key(str(heading)) for heading in table.columns]
    rows = {}
    for name in (*_COLUMNS.required, *_COLUMNS.optional):
        if (count := keys.count(heading_key(name))) == 1:
            rows[name] = table.iloc[:, keys.index(heading_key(name))].to_numpy()
        elif count > 1:
            raise ValueError(f"two columns are named {name}")
        elif name in _COLUMNS.required:
            raise ValueError(f"it has no column {name}, only {list(table.columns)}")
    return pd.DataFrame(rows).rename_axis("row")


def _runs(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each learner and seed, in order, and a column for each total and time."""

    def refuse(wrong: pd.Series, name: str, wanted: str) -> None:
        if wrong.any():
            place, value = wrong.idxmax(), rows[name][wrong].tolist()[0]
            raise ValueError(f"{rows.index.name} {place}: {name} must be {wanted}, not {value!r}")

    labels = rows["agent"].astype(str).str.strip()
    refuse(rows["agent"].isna() | (labels == ""), "agent", "a label")
    if len(twins := labels.groupby(labels.str.casefold()).unique().loc[lambda x: x.map(len) > 1]):
        first, second = twins.iloc[0][:2]
        raise ValueError(f"the agents {first!r} and {second!r} differ only in letter case")
    clean = {"agent": labels}
    for name in rows.columns.drop("agent"):
        values = pd.to_numeric(rows[name], errors="coerce").astype(float)
        refuse(~np.isfinite(values) | (rows[name].dtype.kind in "bmM"), name, "a number")
        if name in _KEYS:
            is_whole = (values % 1 == 0) & (values >= 0) & (values < 2**63)
            refuse(~is_whole, name, "a whole number from 0 to 2⁶³")
            values = rows[name].map(lambda x: int(pd.to_numeric(x))).astype(np.int64)
        clean[name] = values
    rows = pd.DataFrame(clean)
    refuse((rows["time"] == 0) & (rows["reward"] != 0), "time", "the steps played, counted from 1")
    if (rows := rows[rows["time"] > 0]).empty:
        raise ValueError("it has no row with a time above 0")

    if len(repeats := rows[rows.duplicated(_KEYS, keep=False)].sort_values(_KEYS, kind="stable")):
        label, seed, time = repeats[_KEYS].iloc[0]
        raise ValueError(
            f"{rows.index.name}s {repeats.index[0]} and {repeats.index[1]} repeat {label!r}, seed "
            f"{seed}, time {time}; keep one, or import each environment and setting apart"
        )
    times = np.unique(rows["time"])
    for (label, seed), own in rows.groupby(["agent", "seed"])["time"]:
        if len(own) < len(times):
            time = np.setdiff1d(times, own)[0]
            other = rows[rows["time"] == time].iloc[0]
            raise ValueError(
                f"{label!r}, seed {seed} is missing time {time}, which {other['agent']!r}, seed "
                f"{other['seed']} has; keep only the times that all runs have"
            )
    return rows.set_index(_KEYS).unstack("time").sort_index().sort_index(axis=1)


def _require_sums(runs: pd.DataFrame, env: Environment) -> None:
    """Refuse totals that the steps of `env` cannot add up to, and doubt any that never grow."""
    model, r_max = model_of(env), float(env.r_max)
    least, most = 0.0 - model.reward_shift, r_max - model.reward_shift
    limits = {"gap_regret": (0.0, np.inf)} if "gap_regret" in runs else {}
    limits |= {"reward": (least, most)} if env.bounded_rewards else {}
    times = runs["reward"].columns.to_numpy()
    steps = np.diff(times, prepend=0) + 1  # With a step to spare, for sums that were rounded.
    for name, (low, high) in limits.items():
        totals = runs[name].to_numpy()
        changes, slack = np.diff(totals, prepend=0), _ROUNDING * abs(totals)
        too_low, too_high = changes < low * steps - slack, changes > high * steps + slack
        for run, place in np.argwhere(too_low | too_high)[:1]:
            label, seed = runs.index[run]
            advice = "give it in the environment's unit, with time in steps"
            if too_low[run, place]:
                advice = "give the sum since the first step, not each step's value or a mean"
            raise ValueError(
                f"the {name} of {label!r}, seed {seed} changes by {changes[run, place]:g} between "
                f"the times {times[place - 1] if place else 0} and {times[place]}, but a step adds "
                f"from {low:g} to {high:g}; {advice}"
            )

    noise = model.table.noise if model.table else None
    one_step = r_max if env.bounded_rewards else 10 * r_max
    one_step = r_max + 7 * noise.std.max() if isinstance(noise, Normal) else one_step
    for label, largest in runs["reward"].abs().max(axis=1).groupby("agent").max().items():
        if 0 < largest <= one_step and times[-1] >= 1000:
            warn(
                f"in {times[-1]:,} steps, the reward of {label!r} never exceeds what one step can "
                f"pay; it must be the sum since the first step, not each step's value or a mean"
            )


def _results(runs: pd.DataFrame, env: Environment) -> xr.Dataset:
    labels, seeds = (runs.index.unique(key).sort_values().tolist() for key in ("agent", "seed"))
    times = runs["reward"].columns.to_numpy()
    every = runs.reindex(pd.MultiIndex.from_product([labels, seeds]))
    shape = len(labels), len(seeds), len(times)
    curves = {name: every[name].to_numpy(float).reshape(shape) for name in runs.columns.unique(0)}
    # All results have these curves, even if none of their learners plans.
    curves |= {
        name: np.full(shape, np.nan) for name in ("episodes", "planned_gain", "planned_span")
    }
    code = [] if is_builtin(env) else env_code(env)
    job = " ".join([IMPORTED, *code[:1]])
    manifest = Manifest(
        horizon=int(times[-1]),
        agents={label: {"name": IMPORTED} for label in labels},
        envs={UNLABELLED: describe(env)},
        method=IMPORTED,
        jobs=[job] * len(labels),
        env_codes={job: code} if code else {},
        agent_corrections={label: [] for label in labels},
        env_corrections={UNLABELLED: {way: sorted(env._corrections(way)) for way in VERSIONS}},
    )
    facts = env_facts([env], {}, store=None, estimate=False)
    facts.pop("reward_shift", None)  # The table has the rewards as the environment pays them.
    variables: dict[str, Any] = {name: (_KEYS, curve) for name, curve in curves.items()}
    attrs = {"format_version": FORMAT_VERSION, "complete": int(len(runs) == len(every))}
    coords = {"agent": labels, "seed": seeds, "time": times}
    variables = facts | stage_facts([env], {}) | variables
    return with_regret(xr.Dataset(variables, coords, attrs | manifest.attrs()))

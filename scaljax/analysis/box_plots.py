"""Where a learner goes, and what it believes, with a panel for each case."""

from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from scaljax.analysis import selection, states
from scaljax.analysis.maps import Axis, chosen_axes
from scaljax.analysis.panels import Options, Page
from scaljax.analysis.state_plots import panels_of
from scaljax.analysis.text import join, short
from scaljax.core.checks import unknown

_JUMP = 0.25  # Of the extent of a path. A longer step is a restart, or an angle that wraps around.


class PlaneOptions(Options, total=False):
    x: Axis
    y: Axis


def trajectory(
    results: xr.Dataset, *, seed: int | None = None, **options: Unpack[PlaneOptions]
) -> Figure:
    """The true positions of one seed, by default the first, coloured by their steps.

    The results need a `window`. `x` and `y` choose two axes, by name or number, and no line joins
    the ends of a jump. A position on one axis, or a finite MDP's state, is drawn against the step.

    >>> env = sj.envs.MountainCar(cells=4)
    >>> results = sj.run(sj.agents.RVIQ(), env, horizon=300, seeds=2, window=(0, 300))
    >>> sj.plot.trajectory(results, seed=1).axes[0].get_ylabel()
    'velocity'
    """
    page = Page(results, options, PlaneOptions)
    if "step_state" not in results or "step" not in results.dims:
        raise ValueError(
            "these results hold no trajectory; run the study with window=(start, stop)"
        )
    run = results.drop_dims(["time", "state", "action"], errors="ignore")
    for dim in ("seed", "agent"):
        run = run if dim in run.dims else run.expand_dims(dim)
    seeds = run["seed"].to_numpy().tolist()
    if seed is not None and seed not in seeds:
        raise unknown("seed", seed, map(str, seeds))
    run = run.isel(seed=[0 if seed is None else seeds.index(seed)])
    dims = selection.case_dimensions(run["step_state"], "seed", "step")
    paths = []
    for labels, case in selection.cases(run, dims):
        if case["step_state"].notnull().any():
            title = join(page.title(labels), f", seed {case['seed'].item()}")
            paths.append((title, *_path(case.isel(seed=0))))
    if not paths:
        raise ValueError("there is nothing to draw: this seed played no step of the window")
    x, y, steps = options.get("x"), options.get("y"), run["step"].to_numpy()
    if (x, y) != (None, None) and all(len(names) < 2 for _, names, _ in paths):
        raise ValueError("x and y choose two axes of a position, and these results have only one")
    colours = {"cmap": page.colormap(), "norm": Normalize(steps.min(), steps.max())}
    dots = None
    with page.panels(len(paths)):
        for ax, (title, names, points) in zip(page.axes, paths, strict=True):
            if len(names) < 2:
                ax.plot(steps, points[:, 0], linewidth=0.8, drawstyle="steps-post")
                ax.xaxis.set_major_formatter(short)
                if names[0] == "state":
                    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
                page.dress(ax, page.name("step"), page.name(names[0]), title)
            else:
                across, up = chosen_axes(names, x, y)
                dots = _draw_path(ax, points[:, [across, up]], steps, colours)
                page.dress(ax, page.name(names[across]), page.name(names[up]), title)
        if dots:
            page.colorbar(dots, page.name("step"))
    return page.figure


def _path(case: xr.Dataset) -> tuple[dict[int, str], np.ndarray]:
    """The names of the axes, and the points [step, axis] of one run."""
    if "step_position" not in case or case["step_position"].isnull().all():
        return {0: "state"}, case["step_state"].to_numpy()[:, None]
    points = case["step_position"].dropna("coordinate", how="all").transpose("step", ...).to_numpy()
    own, of_box = (np.ravel(case.get(key, [])).tolist() for key in ("position_name", "axis_name"))
    given = [*filter(None, own)] or [*filter(None, of_box)]
    count = points.shape[1]
    names = given if len(given) == count else [f"axis {axis}" for axis in range(count)]
    return dict(enumerate(names)), points


def _draw_path(ax: Axes, points: np.ndarray, steps: np.ndarray, colours: dict[str, Any]) -> Any:
    extent = np.nanmax(points, 0) - np.nanmin(points, 0)
    joined = (abs(np.diff(points, axis=0)) <= _JUMP * extent).all(1)
    segments: Any = np.stack([points[:-1], points[1:]], 1)[joined]
    ax.add_collection(LineCollection(segments, array=steps[1:][joined], linewidths=0.6, **colours))
    return ax.scatter(points[:, 0], points[:, 1], s=4, c=steps, linewidths=0, **colours)


def values(results: xr.Dataset, **options: Unpack[PlaneOptions]) -> Figure:
    """Each learner's final value of each state, less the lowest, as a mean over the seeds.

    The results need `keep="values"`. Rooms and grids of two or more axes are drawn as maps, each
    with its own scale. `x` and `y` choose two axes, and the others are averaged over.

    >>> env = sj.envs.MountainCar(cells=4)
    >>> results = sj.run(sj.agents.RVIQ(), env, horizon=300, seeds=2, keep="values")
    >>> sj.plot.values(results, x="velocity").axes[0].get_ylabel()
    'position'
    """
    page = Page(results, options, PlaneOptions)
    if "values" not in results:
        raise ValueError('these results hold no values; run the study with keep="values"')
    # Values are defined only up to a constant, which differs between seeds and between learners.
    table = results["values"] - results["values"].min("state")
    alone = results.drop_dims("action", errors="ignore").assign(values=table.expand_dims("action"))
    array = states.snapshots(alone, "values", None, page.survivors)
    array = selection.with_unit(array, results).rename("value")
    panels = panels_of(page, array, options.get("x"), options.get("y"))
    with page.panels(len(panels)):
        for ax, (title, measure, layout, means, chart, totals) in zip(
            page.axes, panels, strict=True
        ):
            if not layout.states:
                page.dress(ax, "", "", title, grid=False)
                ax.set(xticks=[], yticks=[])
            elif chart is None:
                ax.stairs(means[:, 0], layout.edges(0), baseline=None, linewidth=1.5)
                if not layout.axes:
                    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
                page.dress(ax, page.name(layout.axes.get(0, "state")), measure, title)
            else:
                known = chart.total(1.0 - np.isnan(means[:, 0]))
                image = chart.paint(
                    ax, totals / np.where(known, known, np.nan), cmap=page.colormap()
                )
                chart.dress(page, ax, title)
                page.colorbar(image, measure, beside=ax)
    return page.figure

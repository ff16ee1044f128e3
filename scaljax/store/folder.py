"""A study's folder. docs/storage.md describes the format."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import filelock
import numpy as np

from scaljax.core.checks import warn
from scaljax.core.deferred import xr
from scaljax.engine.recording.runs import Runs
from scaljax.store import netcdf, work
from scaljax.store.manifest import Manifest
from scaljax.store.netcdf import Damaged

Folder = str | os.PathLike[str]

OUTLINE, RESULTS = "study.nc", "results.nc"
ESTIMATES = "estimates.json"
TRIALS = "trials"
"""The subfolder in which a tuning keeps the study of its trials."""
RESERVED = (TRIALS, "work", "earlier")
"""The subfolders that a study may make."""
FIGURES = (
    "regret",
    "gap_regret",
    "reward",
    "planner",
    "final",
    "heatmap",
    "sensitivity",
    "standings",
)
_DERIVED = (
    RESULTS,
    "summary.csv",
    "summary.tex",
    "choices.csv",
    *(f"{name}.{suffix}" for name in FIGURES for suffix in ("png", "pdf", "svg", "eps")),
)


def notify(message: str) -> None:
    """Tell the user of something that is no fault. Unless they set up logging, it goes to stderr.

    A warning would stop programs that treat warnings as errors.
    """
    logging.getLogger("scaljax").warning(message)


def read(path: Path) -> xr.Dataset:
    """One whole file."""
    return netcdf.decode(path.read_bytes(), path)


def _same_study(old: xr.Dataset, new: xr.Dataset) -> bool:
    """Whether two outlines ask for the same results, whichever releases described them."""
    # What is said of each state follows from the cases, and earlier releases did not say it.
    old, new = (o.drop_dims(["state", "action", "grid_axis"], errors="ignore") for o in (old, new))
    # So does the unit of the rewards.
    old, new = (o.drop_vars(["reward_offset", "reward_scale"], errors="ignore") for o in (old, new))
    return (
        Manifest.read(old).asks_the_same_as(Manifest.read(new))
        and old.coords.equals(new.coords)
        and old.data_vars.keys() == new.data_vars.keys()
        and all(np.allclose(old[name], new[name], 1e-9, 0, equal_nan=True) for name in new)
    )


class Store:
    """Reads and writes the files of one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._results: xr.Dataset | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system drops the lock if the process dies."""
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"out must be a folder, but {self.folder} is a file")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(
                f"out: another process is writing to {self.folder}; wait, or use another folder"
            ) from None
        with held:
            for pattern in (".*.nc.*", "work/*/.*.nc.*"):
                for leftover in self.folder.glob(pattern + netcdf.TEMPORARY):
                    leftover.unlink()
            yield

    def begin(self, outline: xr.Dataset) -> None:
        """Make `outline` the folder's study, and set aside what described any other."""
        old, self._results = self._intact(OUTLINE), self._intact(RESULTS)
        if old is None or not _same_study(old, outline):
            self._results = None
            self.set_aside()
        elif old.identical(outline):
            return
        netcdf.write_atomically(self.folder / OUTLINE, netcdf.encode(outline))

    def finished(self, outline: xr.Dataset, jobs: list[str]) -> xr.Dataset | None:
        """The results of just this outline, if this format holds them and their work is intact."""
        results = self._results
        if results is None or any(results.attrs.get(k) != v for k, v in outline.attrs.items()):
            return None
        files = (path for job in jobs for path in (self.folder / "work" / job).glob("*.nc"))
        intact = all(work.digest(path.read_bytes()) == path.stem for path in files)
        return results if intact and results.attrs["complete"] else None

    def holds(self, outline: xr.Dataset) -> bool:
        """Whether `outline` is the folder's study."""
        return (old := self._intact(OUTLINE)) is not None and _same_study(old, outline)

    def replace(self, results: xr.Dataset) -> None:
        """Make the folder hold results that were computed elsewhere."""
        if (old := self._intact(RESULTS)) is None or not old.identical(results):
            self.set_aside()
            self.finish(results)

    def set_aside(self, *companions: Path) -> None:
        """Move the study's outline, results, tables and figures to `earlier`, and say so.

        Files that only those results explain go with them.
        """
        # The outline goes last: until it does, the folder still opens as the earlier study.
        stale = [self.folder / n for n in (*_DERIVED, OUTLINE) if (self.folder / n).exists()]
        if stale:
            numbered = (self.folder / "earlier" / str(number) for number in count(1))
            attic = next(path for path in numbered if not path.exists())
            attic.mkdir(parents=True)
            for path in (*filter(Path.exists, companions), *stale):
                path.rename(attic / path.name)
            what = "results" if self.folder / RESULTS in stale else "files"
            notify(
                f"the study in {self.folder} has changed; its earlier {what} are now in {attic}, "
                f"and all stored work that still applies is reused"
            )

    def _intact(self, name: str) -> xr.Dataset | None:
        try:
            return read(self.folder / name)
        except FileNotFoundError:
            return None
        except Damaged as error:
            self._quarantine(self.folder / name, error)
            return None

    def finish(self, results: xr.Dataset) -> None:
        """Write the finished results."""
        netcdf.write_atomically(self.folder / RESULTS, netcdf.encode(results))

    def estimates(self) -> dict[str, list[float]]:
        """The gains and errors that were estimated for studies in this folder, by their digests."""
        path = self.folder / ESTIMATES
        try:
            entries = json.loads(path.read_bytes()).items()
            return {key: [float(gain), float(error)] for key, (gain, error) in entries}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError) as error:
            self._quarantine(path, Damaged(f"{path} is damaged: {error}"))
            return {}

    def save_estimates(self, estimates: dict[str, list[float]]) -> None:
        """Store them as text, since JSON has no infinity."""
        texts = {key: list(map(repr, numbers)) for key, numbers in estimates.items()}
        netcdf.write_atomically(self.folder / ESTIMATES, json.dumps(texts, indent=1).encode())

    def runs(self, job: str, checkpoint: bool, repair: bool) -> Iterator[Runs]:
        """A job's stored runs. Damaged files are named, and with `repair` set aside."""
        for path in sorted((self.folder / "work" / job).glob("*.nc")):
            try:
                yield work.read(path, checkpoint)
            except FileNotFoundError:  # A writer has just superseded it.
                continue
            except Damaged as error:
                if repair:
                    self._quarantine(path, error)
                else:
                    warn(f"{error}; run the study again to recompute it")

    def save(self, job: str, runs: Runs, description: dict[str, str]) -> Runs:
        """Store runs, and return them with their path."""
        data = work.encode(runs, description)
        path = self.folder / "work" / job / f"{work.digest(data)}.nc"
        path.parent.mkdir(parents=True, exist_ok=True)
        netcdf.write_atomically(path, data)
        return replace(runs, path=path)

    def _quarantine(self, path: Path, error: Damaged) -> None:
        warn(f"{error}; it is set aside as {path.name}.damaged and recomputed")
        path.replace(path.with_name(f"{path.name}.damaged"))


@contextmanager
def opened(out: Folder | None) -> Iterator[Store | None]:
    """The folder's store with this process as its writer, or None without a folder."""
    if out is None:
        yield None
        return
    store = Store(Path(out).expanduser())
    with store.locked():
        yield store

"""`load`: the results of a stored study, finished or not."""

from __future__ import annotations

from pathlib import Path

from scaljax.core import interrupts
from scaljax.core.checks import warn
from scaljax.core.deferred import xr
from scaljax.results.dataset import assemble
from scaljax.results.outline import request_of
from scaljax.results.reuse import slim
from scaljax.store.folder import OUTLINE, RESULTS, TRIALS, Folder, Store, read
from scaljax.store.manifest import Manifest
from scaljax.store.netcdf import Damaged


@interrupts.heeding
def load(path: Folder) -> xr.Dataset:
    """The results in a study's folder, or in a results file. What is unfinished is NaN.

    >>> results = sj.run(sj.agents.UCRL2(), sj.envs.RiverSwim(), horizon=1000, seeds=2, out="river")
    >>> sj.load("river").identical(results)
    True
    """
    folder = Path(path).expanduser()
    if folder.is_file():
        return read(folder)
    if (folder / RESULTS).exists():
        try:
            return read(folder / RESULTS)
        except Damaged as error:
            if not (folder / OUTLINE).exists():
                raise
            if not (rebuilt := _from_work(folder)).attrs["complete"]:
                raise Damaged(
                    f"{error}, and the stored work does not hold it all; run the study again"
                ) from None
            warn(f"{error}; rebuilding the results from the stored work")
            return rebuilt
    if not (folder / OUTLINE).exists():
        if (folder / TRIALS / OUTLINE).exists():
            raise ValueError(f"{folder} holds no results yet, only the trials in {folder / TRIALS}")
        raise ValueError(f"{folder} holds no study: it has neither {RESULTS} nor {OUTLINE}")
    return _from_work(folder)


def _from_work(folder: Path) -> xr.Dataset:
    outline = read(folder / OUTLINE)
    store, manifest = Store(folder), Manifest.read(outline)
    request = request_of(outline, manifest)
    runs = {
        job: [
            slim(some, request) for some in store.runs(job, "memory" in request.keep, repair=False)
        ]
        for job in dict.fromkeys(manifest.jobs)
        if job
    }
    return assemble(outline, runs)

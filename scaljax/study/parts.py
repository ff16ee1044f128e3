"""Deciding which stored or computed histories answer a request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scaljax.engine.runs import Runs
from scaljax.study.request import Request


@dataclass(frozen=True, eq=False)
class Part:
    """Histories from step 0, with the file that holds their checkpoint if they are stored."""

    runs: Runs
    path: Path | None = None

    def take(self, rows: np.ndarray) -> "Part":
        """Some of the seeds, by position."""
        return Part(self.runs.take(rows), self.path)

    @property
    def unfinished(self) -> bool:
        """Whether it stops short of the horizon that it was computed for."""
        return bool((self.runs.t < self.runs.times.max(initial=1)).any())

    def slim(self, request: Request) -> "Part":
        """Without the checkpoint, and without what was not asked for."""
        runs = self.runs
        finals = {name: array for name, array in runs.finals.items() if name in request.keep}
        episodes = runs.episodes if "episodes" in request.keep else runs.episodes[:, :0].copy()
        return Part(replace(runs, state={}, finals=finals, episodes=episodes), self.path)


def furthest(parts: Sequence[Part], request: Request) -> list[Part]:
    """For each seed the history that gets furthest, leaving out seeds that have none.

    A history counts if it recorded every requested time that it has passed.
    """
    reach = dict.fromkeys(request.seeds.tolist(), 0)
    source: dict[int, tuple[int, int]] = {}
    for number, part in enumerate(parts):
        runs = part.runs
        recorded = runs.at(request.all_times)[..., 0]
        # A fault may have left NaN in the records, and no time after it is reported anyway.
        sound = np.where(runs.faults[:, 0] > 0, np.minimum(runs.faults[:, 1], runs.t), runs.t)
        usable = ~(np.isnan(recorded) & (request.all_times <= sound[:, None])).any(1)
        if request.wants_finals:
            usable &= runs.t <= request.horizon
        for row in np.flatnonzero(usable).tolist():
            seed, t = int(runs.seeds[row]), min(int(runs.t[row]), request.horizon)
            if seed in reach and t > reach[seed]:
                reach[seed], source[seed] = t, (number, row)
    rows: dict[int, list[int]] = {}
    for number, row in source.values():
        rows.setdefault(number, []).append(row)
    return [parts[number].take(np.array(some)) for number, some in rows.items()]

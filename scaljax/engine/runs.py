"""The histories of some seeds, as plain arrays that can be stored or sent to a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scaljax.engine.reports import EPISODES, RECORDS

Arrays = dict[str, np.ndarray]
PROVENANCE = ("scaljax_version", "jax_version", "device")


@dataclass(frozen=True, eq=False)
class Runs:
    """Some seeds of one learner on one environment. Arrays have seeds on their first axis."""

    seeds: np.ndarray
    t: np.ndarray
    """The steps that each seed has played."""
    faults: np.ndarray
    """[seed, 2]: the first fault, and the steps played before it."""
    times: np.ndarray
    records: np.ndarray
    """[seed, time, field], and NaN at times that a seed has not recorded."""
    episodes: np.ndarray
    """[seed, episode, field], padded with NaN."""
    finals: Arrays = field(default_factory=dict)
    """The counts, policy and values after `t` steps."""
    state: Arrays = field(default_factory=dict)
    """The checkpoint after `t` steps."""
    provenance: dict[str, str] = field(default_factory=dict)

    @classmethod
    def unstarted(cls, seeds: np.ndarray) -> "Runs":
        """Seeds that have played no step."""
        n = len(seeds)
        records, episodes = np.empty((n, 0, len(RECORDS))), np.empty((n, 0, len(EPISODES)))
        return cls(
            seeds, np.zeros(n, int), np.zeros((n, 2), int), np.zeros(0, int), records, episodes
        )

    def take(self, rows: np.ndarray | slice) -> "Runs":
        """Some of the seeds, by position."""
        return replace(
            self,
            seeds=self.seeds[rows],
            t=self.t[rows],
            faults=self.faults[rows],
            records=self.records[rows],
            episodes=self.episodes[rows],
            finals={name: array[rows] for name, array in self.finals.items()},
            state={name: array[rows] for name, array in self.state.items()},
        )

    def at(self, times: np.ndarray) -> np.ndarray:
        """The records at these times, with NaN where there are none."""
        records = np.full((len(self.seeds), len(times), self.records.shape[2]), np.nan)
        _, wanted, held = np.intersect1d(times, self.times, assume_unique=True, return_indices=True)
        records[:, wanted] = self.records[:, held]
        return records


def join(parts: Sequence[Runs]) -> Runs:
    """The seeds of several parts that share their recording times."""

    def stack(name: str) -> Arrays:
        return {
            key: _concatenate([getattr(part, name)[key] for part in parts], 0)
            for key in getattr(parts[0], name)
        }

    return replace(
        parts[0],
        seeds=np.concatenate([part.seeds for part in parts]),
        t=np.concatenate([part.t for part in parts]),
        faults=np.concatenate([part.faults for part in parts]),
        records=np.concatenate([part.records for part in parts]),
        episodes=_concatenate([part.episodes for part in parts], np.nan),
        finals=stack("finals"),
        state=stack("state"),
    )


def pad(array: np.ndarray, shape: Sequence[int], fill: float) -> np.ndarray:
    """Extend the last axes of an array to `shape`."""
    missing = np.subtract(shape, array.shape[array.ndim - len(shape) :])
    if not missing.any():
        return array
    widths = [(0, 0)] * (array.ndim - len(shape)) + [(0, n) for n in missing]
    return np.pad(array, widths, constant_values=fill)


def _concatenate(arrays: Sequence[np.ndarray], fill: float) -> np.ndarray:
    shape = [max(sizes) for sizes in zip(*(array.shape[1:] for array in arrays), strict=True)]
    return np.concatenate([pad(array, shape, fill) for array in arrays])

"""Sampling a finite MDP in constant time a step, with Walker's alias method."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from scaljax.core import streams
from scaljax.core.kernels import padded_width, read
from scaljax.envs.base import Environment
from scaljax.envs.table import Table

_FULL = 2**32


def alias_columns(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row and column, a threshold out of 2³² and the column drawn at or above it.

    The arithmetic is in integers, so an entry of probability zero is never drawn.
    """
    count, width = probabilities.shape
    rows = np.arange(count)
    mass = np.rint(probabilities * (width * _FULL)).astype(np.int64)
    mass[rows, mass.argmax(1)] += width * _FULL - mass.sum(1)
    order = np.argsort(mass, axis=1, kind="stable")
    other = np.tile(np.arange(width), (count, 1))
    low, high = np.zeros(count, int), np.full(count, width - 1)
    for _ in range(width - 1):
        # Top up the smallest column from the largest, or the largest itself once it runs short.
        spent = mass[rows, order[rows, high]] < _FULL
        column = order[rows, np.where(spent, high, low)]
        low, high = low + ~spent, high - spent
        donor, lacking = order[rows, high], _FULL - mass[rows, column]
        other[rows, column] = np.where(lacking > 0, donor, column)
        mass[rows, donor] -= lacking
    return np.minimum(mass, _FULL - 1), other


@dataclass(frozen=True, eq=False)
class AliasSampler(Environment):
    """The simulator of a `Table`. Arrays are flat, with K slots for each pair."""

    shape: tuple[int, int, int]
    """S, A and K."""
    columns: np.ndarray
    """How many of the K slots are in use."""
    entries: np.ndarray
    """For each slot: the threshold, the successors below and above it, and the latter's slot."""
    successors: np.ndarray
    pair_rewards: np.ndarray
    slot_rewards: np.ndarray | None
    start_cdf: np.ndarray
    bernoulli: bool
    r_max: float

    @classmethod
    def of(cls, table: Table) -> "AliasSampler":
        """Build the alias tables."""
        rows, width = table.model.transitions, table.width
        slots = padded_width(width)
        used = np.arange(slots) < np.diff(rows.indptr)[:, None]

        def spread(values: np.ndarray) -> np.ndarray:
            padded = np.zeros(used.shape, values.dtype)
            padded[used] = values
            return padded

        successors = spread(rows.indices.astype(np.int32))
        threshold, other = alias_columns(spread(rows.data)[:, :width])
        other += slots * np.arange(len(other))[:, None]
        entries = np.zeros((*used.shape, 4), np.uint32)
        for i, part in enumerate((threshold, successors[:, :width], successors.flat[other], other)):
            entries[:, :width, i] = part
        cdf = np.cumsum(table.start)
        return cls(
            (*table.model.rewards.shape, slots),
            np.asarray(width, np.uint32),
            entries.ravel(),
            successors.ravel(),
            table.model.rewards.ravel(),
            None if table.outcome_rewards is None else spread(table.outcome_rewards).ravel(),
            cdf / cdf[-1],
            table.bernoulli,
            table.r_max,
        )

    @property
    def num_states(self) -> int:
        return self.shape[0]

    @property
    def num_actions(self) -> int:
        return self.shape[1]

    @property
    def fixed_rewards(self) -> bool:
        """Whether a pair always pays the same, so that its sum follows from its visits."""
        return self.slot_rewards is None and not self.bernoulli

    def reset(self, key: Array) -> Array:
        u = streams.uniform(streams.halves(streams.as_word(key))[0])
        return (u >= self.start_cdf).sum().astype(jnp.int32)

    def noise(self, key: Array) -> tuple[Array, Array | None]:
        word = streams.as_word(key)
        return word, streams.halves(streams.draw(word, 0))[0] if self.bernoulli else None

    def step(self, state: Array, action: Array, noise: Any) -> tuple[Array, Array]:
        return self.sample(state * self.num_actions + action, noise)[:2]

    def sample(self, pair: Array, noise: Any) -> tuple[Array, Array, Array]:
        """The next state, the reward, and the slot that holds that successor."""
        word, coin = noise
        high, low = streams.halves(word)
        entries = jnp.asarray(self.entries)
        own = pair.astype(jnp.uint32) * self.shape[2] + streams.below(high, self.columns)
        aliased = low >= read(entries, 4 * own)
        state = read(entries, 4 * own + 1 + aliased)
        slot = jnp.where(aliased, read(entries, 4 * own + 3), own)
        if self.slot_rewards is None:
            reward = read(jnp.asarray(self.pair_rewards), pair)
        else:
            reward = read(jnp.asarray(self.slot_rewards), slot)
        if self.bernoulli:
            reward = jnp.where(streams.uniform(coin) * self.r_max < reward, self.r_max, 0.0)
        return state.astype(jnp.int32), reward, slot

"""A uniform grid over a box, and environments that a learner sees through one."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from scaljax.core import memory
from scaljax.core.checks import Count, checked
from scaljax.envs.base import Environment

_BYTES_PER_PAIR = 64  # The least that any learner keeps.
# In cell widths. A boundary such as 0.36 is not a float, and rounding must not lift it a cell.
_ON_BOUNDARY = 1e-9


@dataclass(frozen=True)
class Grid:
    """Cuts each axis into `cells` intervals, closed on the right (Section 4.1).

    A point on a boundary belongs to the lower cell, and one outside the box to the nearest.
    Cells are numbered with the last axis running fastest.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    cells: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "cells", checked("Grid: cells", self.cells, Count))
        if len(self.low) != len(self.high) or not all(
            -math.inf < low < high < math.inf for low, high in zip(self.low, self.high, strict=True)
        ):
            raise ValueError(
                f"Grid: low must lie below high on each axis, not {self.low} and {self.high}"
            )

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.cells ** len(self.low)

    def index(self, point: Any) -> Array:
        """The cell of a point: one coordinate for each axis, or a number if there is one axis."""
        if not isinstance(point, tuple | list):
            point = jnp.atleast_1d(point)
        index = jnp.int32(0)
        for x, low, high in zip(point, self.low, self.high, strict=True):
            position = (x - low) * (self.cells / (high - low)) - _ON_BOUNDARY
            index = index * self.cells + jnp.clip(jnp.int32(position), 0, self.cells - 1)
        return index


@dataclass(frozen=True)
class BoxEnvironment(Environment):
    """An environment whose state is a point between the corners `low` and `high`.

    The true point is simulated, and the learner sees its cell.
    """

    low: ClassVar[tuple[float, ...]]
    high: ClassVar[tuple[float, ...]]
    cells: Count

    def __post_init__(self) -> None:
        super().__post_init__()
        memory.require(
            _BYTES_PER_PAIR * self.num_states * self.num_actions,
            f"{type(self).__name__}: cells = {self.cells} makes {self.num_states:,} states, which",
            "reduce cells",
        )

    @property
    def grid(self) -> Grid:
        """The partition of the box."""
        return Grid(self.low, self.high, self.cells)

    @property
    def num_states(self) -> int:
        return self.grid.size

    def observe(self, state: Any) -> Array:
        return self.grid.index(state)

    def cell_size(self) -> tuple[float, float]:
        return math.sqrt(len(self.low)) / self.cells, 1 / self.num_states

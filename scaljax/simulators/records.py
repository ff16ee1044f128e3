"""What is noted of a seed at a recording time."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from scaljax.simulators import sums
from scaljax.simulators.position import Position
from scaljax.simulators.world import World

Layout = tuple[tuple[str, tuple[int, ...]], ...]
_MAX_COORDINATES = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Record:
    """Named arrays, end to end along one last axis, since each output of a call has a cost.

    Float64 holds counts exactly up to 2⁵³.
    """

    values: Any
    layout: Layout = field(metadata={"static": True})

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Record":
        """Pack one seed's fields."""
        arrays = {name: jnp.asarray(value, float) for name, value in fields.items()}
        layout = tuple((name, array.shape) for name, array in arrays.items())
        return cls(jnp.concatenate([array.ravel() for array in arrays.values()]), layout)

    def named(self) -> dict[str, np.ndarray]:
        """The fields, each with the leading axes of `values`."""
        ends = list(accumulate(math.prod(shape) for _, shape in self.layout))
        columns = np.split(np.asarray(self.values), ends[:-1], axis=-1)
        return {
            name: column.reshape(column.shape[:-1] + shape)
            for (name, shape), column in zip(self.layout, columns, strict=True)
        }


def of_steps(world: World, position: Position, visits: Any, rewards: Any) -> dict[str, Any]:
    """The curves that every learner has, and the last step. In JAX, or in NumPy for many."""
    fields = {
        "reward": sums.total(sums.of_pairs(world, rewards, visits)),
        "step_state": position.pair // world.shape[1],
        "step_action": position.pair % world.shape[1],
        "step_reward": position.reward,
    }
    if world.gaps is not None:
        fields["gap_regret"] = (visits * world.gaps).sum(-1)
    point = [x.ravel() for x in jax.tree.leaves(position.env) if x.dtype.kind == "f"]
    if 0 < sum(x.size for x in point) <= _MAX_COORDINATES:
        fields["step_position"] = jnp.concatenate([x.astype(float) for x in point])
    return fields

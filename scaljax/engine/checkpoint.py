"""Between a state on the device and named arrays on the host.

The names are the paths of the state's fields. They are stored, so renaming a field takes a new
format version and a migration.
"""

from typing import Any

import jax
import numpy as np

from scaljax.engine.runs import Arrays

_BY_SLOT = {"walk.counts.transitions": np.int64, "walk.counts.successors": np.int32}
"""Their stored types. A run may count in fewer bits than a longer one that carries it on."""


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def to_arrays(state: Any, seeds: int, pairs: int) -> Arrays:
    """Copy the first lanes out. Slots get an axis of their own, so that padding adds empty ones."""
    arrays = {_name(path): np.array(x)[:seeds] for path, x in jax.tree.leaves_with_path(state)}
    for name in arrays.keys() & _BY_SLOT:
        arrays[name] = arrays[name].reshape(seeds, pairs, -1).astype(_BY_SLOT[name], copy=False)
    return arrays


def from_arrays(arrays: Arrays, fresh: Any, rows: np.ndarray) -> Any:
    """A state with these rows of the arrays in its lanes.

    A field that an older format lacks keeps its value in `fresh`, the same seeds at step 0.
    """

    def leaf(path: Any, first: Any) -> Any:
        if _name(path) not in arrays:
            return first
        array = arrays[_name(path)][rows].astype(first.dtype)
        return array.reshape(len(array), -1) if _name(path) in _BY_SLOT else array

    return jax.tree.map_with_path(leaf, fresh)

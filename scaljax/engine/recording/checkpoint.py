"""Between a state on the device and named arrays on the host.

The names are the paths of the state's fields. They are stored, so renaming a field takes a new
format version and a migration.
"""

from typing import Any

import jax
import numpy as np

from scaljax.engine.recording.runs import Arrays

_BY_SLOT = {
    "walk.counts.transitions": np.int64,
    "walk.counts.successors": np.int32,
    "phase.before.transitions": np.int64,
}
"""Their stored types. A run may count in fewer bits than a longer one that carries it on."""


def by_name(tree: Any) -> dict[str, Any]:
    """Each leaf, in order, under its path.

    Two paths may read alike, as in {"a": {"b": 0}, "a.b": 1}. The earlier then gains an underscore.
    """
    leaves = {}
    for path, leaf in reversed(jax.tree.leaves_with_path(tree)):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        while name in leaves:
            name += "_"
        leaves[name] = leaf
    return dict(reversed(leaves.items()))


def to_arrays(state: Any, seeds: int, pairs: int) -> Arrays:
    """Copy the first lanes out. Slots get an axis of their own, so that padding adds empty ones."""
    arrays = {name: np.array(x)[:seeds] for name, x in by_name(state).items()}
    for name in arrays.keys() & _BY_SLOT:
        arrays[name] = arrays[name].reshape(seeds, pairs, -1).astype(_BY_SLOT[name], copy=False)
    return arrays


def from_arrays(arrays: Arrays, fresh: Any, rows: np.ndarray) -> Any:
    """A state with these rows of the arrays in its lanes. `fresh` is the same seeds at step 0.

    Seeds that have not begun have no arrays, and stay as they are.
    """
    if not arrays:
        return fresh
    leaves = by_name(fresh)
    if lacking := [name for name in leaves if name not in arrays]:
        raise ValueError(
            f"out: a stored checkpoint lacks {', '.join(lacking)}, so its run cannot carry on; "
            f"use another folder, or delete this one's work/ to compute the study again"
        )

    def leaf(name: str, first: Any) -> Any:
        array = arrays[name][rows].astype(first.dtype)
        return array.reshape(len(array), -1) if name in _BY_SLOT else array

    return jax.tree.unflatten(jax.tree.structure(fresh), map(leaf, leaves, leaves.values()))

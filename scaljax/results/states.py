"""What the results say of each state and action: gaps, names, and where a state lies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from scaljax.core.deferred import xr
from scaljax.core.parameters import is_builtin
from scaljax.envs.base import Environment
from scaljax.envs.grid import BoxEnvironment, Grid, in_dict, is_position, state_shapes
from scaljax.envs.model import model_of

_Facts = dict[str, tuple[tuple[str, ...], np.ndarray]]


def state_facts(envs: Sequence[Environment | None], sizes: Mapping[str, int]) -> xr.Dataset:
    """The facts of environments that fill the dimensions `sizes`, padded with NaN or with ""."""
    facts = [{} if env is None else _facts(env) for env in envs]
    dims = {name: own for some in facts for name, (own, _) in some.items()}
    lengths = {
        "state": max(env.num_states for env in envs if env is not None),
        "action": max(env.num_actions for env in envs if env is not None),
        "grid_axis": sum(name.startswith("centre_") for name in dims),
    }
    variables: dict[str, Any] = {}
    for name, own in dims.items():
        shape, text = [lengths[dim] for dim in own], name.endswith("_name")
        array = np.full((len(envs), *shape), "" if text else np.nan, object if text else float)
        for row, some in zip(array, facts, strict=True):
            if name in some:
                row[*map(slice, some[name][1].shape)] = some[name][1]
        array = array.reshape(*sizes.values(), *shape)
        variables[name] = (*sizes, *own), array.astype(str) if text else array
    return xr.Dataset(variables).set_coords([name for name in dims if name != "true_gap"])


def _facts(env: Environment) -> _Facts:
    facts: _Facts = {}
    if (gaps := model_of(env).gaps) is not None:
        facts["true_gap"] = ("state", "action"), gaps
    for dim, count in (("state", env.num_states), ("action", env.num_actions)):
        # No index, under which sel(state=slice(a, b)) would come to include b.
        facts[f"{dim}_number"] = (dim,), np.arange(count)
        names = model_of(env).names(dim, count)
        if names and names != list(map(str, range(count))):
            facts[f"{dim}_name"] = (dim,), np.array(names, object)
    if (tiles := model_of(env).tiles) is not None:
        facts["room_row"], facts["room_column"] = ((("state",), x) for x in tiles.T)
    if (
        isinstance(env, BoxEnvironment)
        and type(env.grid) is Grid
        and env.grid.size == env.num_states
    ):
        centres = env.grid.centres.T
        facts |= {f"centre_{axis}": (("state",), x) for axis, x in enumerate(centres)}
        if env.grid.edges:  # Then the centres do not tell where a cell ends.
            widths = enumerate(env.grid.widths.T)
            facts |= {f"cell_width_{axis}": (("state",), x) for axis, x in widths}
        names = model_of(env).names("axis", len(centres))
        names = names or [f"axis {axis}" for axis in range(len(centres))]
        facts["axis_name"] = ("grid_axis",), np.array(names, object)
        if len(keys := _keys_of_position(env)) == len(names):
            facts["position_name"] = ("grid_axis",), np.array(keys, object)
    return facts


def _keys_of_position(env: BoxEnvironment) -> list[str]:
    """The names of a dict's floats, which a trajectory holds in JAX's order and not the box's."""
    if is_builtin(env) or is_position(state := state_shapes(env), len(env.low)):
        return []
    leaves = jax.tree.leaves_with_path(state)
    floats = [(path, x) for path, x in leaves if x.dtype.kind == "f"]
    if not any(in_dict(path) for path, _ in floats):
        return []
    names = ((jax.tree_util.keystr(path, simple=True, separator="."), x.size) for path, x in floats)
    return [f"{name}[{i}]" if size > 1 else name for name, size in names for i in range(size)]

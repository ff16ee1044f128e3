"""Each pair's sum of rewards, free of drift.

A sum and what rounding has dropped from it (Kahan, 1965) are the real and the imaginary part of
one entry, so that a step updates one table in place.
"""

from typing import Any

import numpy as np
from jax import Array, lax

from scaljax.core.xla import update
from scaljax.simulators.world import World


def empty(world: World) -> Any:
    """A sum for each pair, or None where it follows from the visits."""
    fixed = world.sampler is not None and world.sampler.fixed_rewards
    return None if fixed else np.zeros(world.num_pairs, complex)


def plus(sums: Any, values: Any) -> tuple[Any, Any]:
    """The two parts of `sums + values`, in NumPy or in JAX."""
    values = values + sums.imag
    total = sums.real + values
    return total, values - (total - sums.real)


def add(sums: Array | None, value: Array, pair: Array) -> Array | None:
    """One pair's sum, with a value added."""
    return (
        None if sums is None else update(sums, lambda *both: lax.complex(*plus(*both)), value, pair)
    )


def of_pairs(world: World, sums: Any, visits: Any, power: int = 1) -> Any:
    """Σ reward^power for each pair."""
    if sums is None:
        assert world.sampler is not None
        return visits * world.sampler.pair_rewards**power
    return sums.real + sums.imag


def total(terms: Any) -> Any:
    """Their sum, rounded once: whole parts add up exactly, to 2⁵³."""
    whole = terms.round()
    return whole.sum(-1) + (terms - whole).sum(-1)

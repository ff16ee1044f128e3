"""Sparse rows of transition weights, and the sums over them that backups are made of."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, Shaped

from scaljax.core.xla import add, fusing, kernel_loop, read, write


class Rows(NamedTuple):
    """K slots for each pair. A slot of weight 0 is unused, and its successor means nothing."""

    successors: Int[Array, "*pairs K"]
    """[S, A, K], or just [K] where all pairs have the same."""
    weights: Shaped[Array, "S A K"]

    def at_successors(self, values: Shaped[Array, " S"]) -> Shaped[Array, "*pairs K"]:
        """values[s′] in each slot."""
        return values.at[self.successors].get(mode="clip", wrap_negative_indices=False)

    def dot(self, values: Float[Array, " S"]) -> Float[Array, "S A"]:
        """Σ_s′ weight(s, a, s′) · values[s′]."""
        return (self.weights * self.at_successors(values)).sum(-1)

    def dot_for_sweeps(self) -> Callable[[Float[Array, " S"]], Float[Array, "S A"]]:
        """`dot`, prepared to be called many times.

        K is set by the widest row. If few rows use their second half, as in a continuous
        environment, a CPU reads the first half of all rows and the second half of those few.
        """
        half = self.weights.shape[-1] // 2
        if not fusing.value or self.successors.ndim == 1 or half < 8 or self.weights.size < 2**15:
            return self.dot
        successors, weights = (x.reshape(-1, x.shape[-1]) for x in self)
        wide, count = _listed((weights[:, half:] != 0).any(1))

        def by_halves(values: Array) -> Array:
            def add_rest(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                i, sums = carry
                pair = read(wide, i)
                rest = Rows(read(successors, pair)[half:], read(weights, pair)[half:])
                return i + 1, add(sums, rest.dot(values), pair)

            first = jnp.uint32(0), Rows(successors[:, :half], weights[:, :half]).dot(values)
            sums = kernel_loop(lambda carry: carry[0] < count, add_rest, first)[1]
            return sums.reshape(self.weights.shape[:2])

        return lambda values: lax.cond(4 * count < len(wide), by_halves, self.dot, values)

    def dense(self) -> Shaped[Array, "S A S"]:
        """The weights as a full array."""
        states, actions, _ = self.weights.shape
        s, a, _ = jnp.ogrid[:states, :actions, :1]
        empty = jnp.zeros((states, actions, states), self.weights.dtype)
        return empty.at[s, a, self.successors].add(self.weights)

    def fill(
        self, values: Float[Array, " S"], mass: Float[Array, "S A"], everywhere: Array | None = None
    ) -> Float[Array, "S A"]:
        """The most that `mass` can be worth when each state holds its weight plus `everywhere`.

        Filling the best states first gives min_θ [mass·θ + Σ_s′ room(s′)·(values[s′] − θ)⁺],
        where θ is the value of the last state reached. A short row tries each of its successors.
        Otherwise bisection on that state's rank needs one sort of the values, where filling
        would need one for each pair.
        """
        if everywhere is None and self.weights.shape[-1] <= 16:
            seen = self.at_successors(values)
            above = jnp.maximum(seen[..., None, :] - seen[..., :, None], 0)
            return (mass[..., None] * seen + (self.weights[..., None, :] * above).sum(-1)).min(-1)
        states, spread = values.shape[0], 0 if everywhere is None else everywhere
        order = jnp.argsort(-values)
        descending = values[order]
        ranks = self.at_successors(
            jnp.zeros(states, jnp.int32).at[order].set(jnp.arange(states, dtype=jnp.int32))
        )
        bits = (states - 1).bit_length()

        def halve(i: Array, full: Array) -> Array:
            trial = full + (1 << (bits - 1 - i)).astype(jnp.int32)
            room = jnp.where(ranks < trial[..., None], self.weights, 0).sum(-1) + spread * trial
            return jnp.where((room < mass) & (trial < states), trial, full)

        full = lax.fori_loop(0, bits, halve, jnp.zeros(mass.shape, jnp.int32))
        level = descending[full]
        above = jnp.maximum(self.at_successors(values) - level[..., None], 0)
        all_above = jnp.cumsum(descending)[full] - (full + 1) * level
        return mass * level + (self.weights * above).sum(-1) + spread * all_above


def _listed(marked: Bool[Array, " n"]) -> tuple[Array, Array]:
    """The marked indices at the front of an array, and their number. `jnp.nonzero` is slower."""

    def visit(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        i, found, count = carry
        return i + 1, write(found, i, count), count + read(marked, i)

    first = jnp.uint32(0), jnp.zeros(len(marked), jnp.uint32), jnp.uint32(0)
    return kernel_loop(lambda carry: carry[0] < len(marked), visit, first)[1:]

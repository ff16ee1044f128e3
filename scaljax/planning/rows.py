"""Sparse rows of transition weights, and the sums over them that backups are made of."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, Shaped

from scaljax import lanes
from scaljax.core.xla import add, fusing, once, read, write

_RUN = 4
"""Slots that are read together, or skipped together."""
_FEW_PAIRS = 128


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

    def top(self, values: Float[Array, " S"]) -> Float[Array, "S A"]:
        """The largest values[s′] among each pair's used slots."""
        return jnp.where(self.weights, self.at_successors(values), -jnp.inf).max(-1)

    def dot_for_sweeps(self) -> Callable[[Float[Array, " S"]], Float[Array, "S A"]]:
        """`dot`, prepared to be called many times.

        The sum is arranged for a CPU, where reading `values` at each slot is most of a sweep.
        """
        *pairs, slots = self.weights.shape
        if not fusing.value or self.successors.ndim == 1:
            return self.dot
        if slots >= 4 * _RUN and slots % _RUN == 0 and self.weights.size >= 2**15:
            return self._over_used_slots()
        if slots > 4 * _RUN or math.prod(pairs) > _FEW_PAIRS:
            return self.dot
        # With the slots on the first axis, XLA's vectors run over the pairs.
        columns = once(
            lambda: [jnp.moveaxis(x, -1, 0) for x in (self.successors, 1.0 * self.weights)]
        )

        def dot(values: Array) -> Array:
            first, *rest = (
                weights * Rows(successors, weights).at_successors(values)
                for successors, weights in zip(*columns, strict=True)
            )
            return sum(rest, start=first)

        return dot

    def _over_used_slots(self) -> Callable[[Float[Array, " S"]], Float[Array, "S A"]]:
        """K is set by the widest row, so most are far from full. Only runs in use are read."""
        successors = self.successors.reshape(-1, _RUN)
        weights = self.weights.reshape(-1, _RUN) * 1.0
        runs = len(weights)
        *pairs, _ = self.weights.shape

        def list_run(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            run, used, count = carry
            bits = lax.bitcast_convert_type(read(weights, run), jnp.uint64)  # Quicker to test.
            return run + 1, write(used, run, count), count + (bits != 0).any()

        first = jnp.uint32(0), jnp.zeros(runs, jnp.uint32), jnp.uint32(0)
        _, used, count = lanes.while_loop(lambda carry: carry[0] < runs, list_run, first)

        def dot(values: Array) -> Array:
            def add_run(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                done, sums = carry
                run = read(used, done)
                terms = zip(read(weights, run), read(successors, run), strict=True)
                total = sum(weight * read(values, successor) for weight, successor in terms)
                pair = lax.div(run, np.uint32(runs // math.prod(pairs)))
                return done + 1, add(sums, total, pair)

            first = jnp.uint32(0), jnp.zeros(math.prod(pairs))
            _, sums = lanes.while_loop(lambda carry: carry[0] < count, add_run, first)
            return sums.reshape(pairs)

        return dot

    def dense(self) -> Shaped[Array, "S A S"]:
        """The weights as a full array."""
        states, actions, _ = self.weights.shape
        s, a, _ = jnp.ogrid[:states, :actions, :1]
        empty = jnp.zeros((states, actions, states), self.weights.dtype)
        entries = empty.at[s, a, self.successors]
        return entries.max(self.weights) if empty.dtype == bool else entries.add(self.weights)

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
        states = len(values)
        spread = 0 if everywhere is None else everywhere
        order = jnp.argsort(-values)
        descending = values[order]
        ranks = self.at_successors(
            jnp.zeros(states, jnp.int32).at[order].set(jnp.arange(states, dtype=jnp.int32))
        )
        bits = (states - 1).bit_length()

        def halve(i: Array, full: Array) -> Array:
            trial = full + jnp.int32(1 << (bits - 1 - i))
            room = jnp.where(ranks < trial[..., None], self.weights, 0).sum(-1) + spread * trial
            return jnp.where((room < mass) & (trial < states), trial, full)

        full = lax.fori_loop(0, bits, halve, jnp.zeros(mass.shape, jnp.int32))
        level = descending[full]
        above = jnp.maximum(self.at_successors(values) - level[..., None], 0)
        all_above = jnp.cumsum(descending)[full] - (full + 1) * level
        return mass * level + (self.weights * above).sum(-1) + spread * all_above

"""The states of a block of steps, found in several stretches at once.

A step waits for a read whose address the last step gave, so a core is mostly idle. But each step's
noise is known ahead, and two walks that meet the same noise stay together once they have met. So
the stretches start from a guess, side by side, and the start of each is then played again from the
true state until it meets the guess. The path is exactly that of playing in order.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from scaljax.core.xla import read, write
from scaljax.simulators.world import World

STRETCHES = 8


def pays(world: World) -> bool:
    """Whether walks soon meet, and a policy's rows of the table outgrow the nearest cache.

    In a dense table, a draw picks the same column whatever the state, and often keeps it.
    """
    return world.sampler is not None and world.sampler.successors is None and world.shape[0] >= 64


def path_of(
    following: Callable[[Array, Array], Array], state: Array, steps: Array, block: int
) -> Array:
    """The state after each of `steps` steps, where `following(state, i)` plays step i."""
    length = (steps + STRETCHES - 1) // STRETCHES

    def guess(i: Array, carry: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        states, path = carry
        states = [following(s, k * length + i) for k, s in enumerate(states)]
        for k, s in enumerate(states):
            path = write(path, s, k * length + i)
        return states, path

    def mend(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        i, path = carry
        true = following(read(path, i - 1), i)
        met = true == read(path, i)
        return jnp.where(met, (i // length + 1) * length, i + 1), write(path, true, i)

    path = jnp.zeros(block + STRETCHES, state.dtype)
    _, path = lax.fori_loop(jnp.uint32(0), length, guess, ([state] * STRETCHES, path))
    return lax.while_loop(lambda carry: carry[0] < steps, mend, (length, path))[1]

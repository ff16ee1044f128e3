"""An environment of your own: a shop that restocks under random demand."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import scaljax as sj


@dataclass(frozen=True)
class Inventory(sj.envs.Environment):
    capacity: int = 8
    demand: float = 0.4  # The chance that each of four customers buys.

    num_actions = 5  # Order 0 to 4 items.

    @property
    def num_states(self):
        return self.capacity + 1

    def reset(self, key):
        return jnp.int32(0)

    def noise(self, key):
        return (jax.random.uniform(key, (4,)) < self.demand).sum(dtype=jnp.int32)

    def step(self, stock, order, customers):
        stock = jnp.minimum(stock + order, self.capacity)
        sold = jnp.minimum(stock, customers)
        cost = 0.1 * (order > 0) + 0.1 * stock / self.capacity
        return stock - sold, 0.2 + 0.2 * sold - cost

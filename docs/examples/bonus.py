"""A new bonus for SCAL⁺."""

import jax.numpy as jnp

import scaljax as sj


class LogLogBonus(sj.agents.SCALPlus):
    def bonus(self, problem, stats):
        level = jnp.log(problem.num_pairs * jnp.log(jnp.e * stats.n) / self.delta)
        return (self.span + problem.r_max) * jnp.sqrt(level / (4 * stats.n))

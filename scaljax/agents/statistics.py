"""What an episodic learner has seen before an episode."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from scaljax.planning.rows import Rows


class Statistics(NamedTuple):
    """Counts and sums over all earlier episodes."""

    t: Float[Array, ""]
    """t_k: the steps played so far, plus 1."""
    visits: Int[Array, "S A"]
    """N."""
    counts: Rows
    """N(s, a, s′), stored sparsely: `counts.dot(v)` sums over it, `counts.dense()` expands it."""
    reward_sums: Float[Array, "S A"]
    reward_squares: Float[Array, "S A"] | None
    r_max: Float[Array, ""] | float

    @property
    def n(self) -> Float[Array, "S A"]:
        """N⁺ = max(1, N)."""
        return jnp.maximum(self.visits, 1).astype(float)

    @property
    def mean_rewards(self) -> Float[Array, "S A"]:
        """r̄, which is r_max for a pair never visited."""
        return jnp.where(self.visits > 0, self.reward_sums / self.n, self.r_max)

    @property
    def reward_variances(self) -> Float[Array, "S A"]:
        """The population variance of each pair's rewards."""
        if self.reward_squares is None:
            raise ValueError("reward_variances needs `needs_reward_variances = True` on the agent")
        return jnp.maximum(self.reward_squares / self.n - (self.reward_sums / self.n) ** 2, 0)


def harmonised_width(pairs: int, n: Array, t: Array) -> Array:
    """Section 5's w = sqrt(ln(S·A/δ_k) / (4 N⁺)), with δ_k = 1/sqrt(t)."""
    return jnp.sqrt(jnp.log(pairs * jnp.sqrt(t)) / (4 * n))

"""An episodic learner of your own: trust the estimates, and sometimes act at random."""

from dataclasses import dataclass

import jax.numpy as jnp

import scaljax as sj


@dataclass(frozen=True)
class CertaintyEquivalence(sj.agents.EpisodicAgent):
    exploration: float = 5.0

    def plan(self, problem, stats, values, key):
        def next_value(v):
            # One imagined move to a uniform state keeps the estimated MDP connected.
            return (stats.counts.dot(v) + v.mean()) / (stats.visits + 1)

        tol = problem.r_max / jnp.sqrt(stats.t)
        plan = problem.solve(stats.mean_rewards, next_value, values, key, tol=tol)

        allowed = jnp.ones(problem.shape) if problem.allowed is None else problem.allowed
        uniform = allowed / allowed.sum(1, keepdims=True)
        epsilon = jnp.minimum(1, self.exploration / jnp.sqrt(stats.n.sum(1, keepdims=True)))
        return plan._replace(policy=(1 - epsilon) * plan.policy + epsilon * uniform)

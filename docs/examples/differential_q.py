"""A per-step learner of your own: Q-learning that also tracks the gain."""

from dataclasses import dataclass

import jax.numpy as jnp

import scaljax as sj


@dataclass(frozen=True)
class DifferentialQ(sj.agents.StepAgent):
    step_size: float = 0.05
    epsilon: float = 0.1

    def init(self, problem):
        return {"q": jnp.zeros(problem.shape), "gain": jnp.zeros(())}

    def act(self, problem, memory, state, key):
        return problem.greedy(memory["q"], state, key, self.epsilon)

    def update(self, problem, memory, step):
        q, gain = memory["q"], memory["gain"]
        target = step.reward - gain + problem.best_value(q, step.next_state)
        change = self.step_size * (target - q[step.state, step.action])
        return {"q": q.at[step.state, step.action].add(change), "gain": gain + 0.1 * change}

    def action_values(self, memory):
        return memory["q"]

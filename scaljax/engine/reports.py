"""What the device tells the host about a seed."""

import jax
import jax.numpy as jnp
from jax import Array

from scaljax.engine import episodic, stepwise
from scaljax.engine.course import reward_sums
from scaljax.engine.setup import Setup
from scaljax.planning.iteration import TIE

State = episodic.State | stepwise.State

CURVES = (
    "reward",
    "gap_regret",
    "episodes",
    "planned_gain",
    "planned_span",
    "unconverged_plans",
)
STEPS = ("step_state", "step_action", "step_reward")
RECORDS = CURVES + STEPS
"""The fields kept at each recording time. The coordinates of a continuous state follow them."""
EPISODES = ("episode_start", "episode_gain", "episode_sweeps")
"""The fields kept for each episode."""
_MAX_COORDINATES = 8


def row(setup: Setup, state: State) -> Array:
    """The time, then `EPISODES`, then `RECORDS`. Float64 holds counts exactly up to 2⁵³."""
    course, nan = state.course, jnp.nan
    if isinstance(state, episodic.State):
        visits, sums, now = episodic.visits(setup, state), state.tally.sums, state.episode
        episode = [now.began, now.gain, now.sweeps]
        plans = [now.number, now.gain, now.span, now.unconverged]
    else:
        visits, sums = stepwise.visits(setup, state), state.sums
        episode, plans = [nan] * 3, [nan] * 4  # type: ignore[list-item]
    reward = reward_sums(setup, sums, visits).sum()
    gap = nan if setup.gaps is None else (visits * setup.gaps).sum()
    step = [*jnp.divmod(course.pair, setup.problem.num_actions), course.reward]
    point = [x for x in jax.tree.leaves(course.env) if jnp.issubdtype(x.dtype, jnp.floating)]
    if sum(x.size for x in point) > _MAX_COORDINATES:
        point = []
    fields = [course.t, *episode, reward, gap, *plans, *step, *point]
    return jnp.concatenate([jnp.asarray(field, float).ravel() for field in fields])


def finals(setup: Setup, state: State) -> dict[str, Array]:
    """The visit counts, and the policy and values of a learner that has them."""
    if isinstance(state, episodic.State):
        now = state.episode
        return {"counts": episodic.visits(setup, state), "policy": now.policy, "values": now.values}
    counts, q = stepwise.visits(setup, state), setup.agent.action_values(state.memory)
    if q is None:
        return {"counts": counts}
    if setup.problem.allowed is not None:
        q = jnp.where(setup.problem.allowed, q, -jnp.inf)
    best = (q >= q.max(1, keepdims=True) - TIE * setup.problem.r_max).astype(float)
    return {"counts": counts, "policy": best / best.sum(1, keepdims=True), "values": q.max(1)}

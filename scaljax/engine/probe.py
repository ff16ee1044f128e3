"""Tracing a user's class once, to find faults of shape and type and to fingerprint its code."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from scaljax.agents.base import Agent, EpisodicAgent, Problem, StepAgent, Transition
from scaljax.agents.statistics import Statistics
from scaljax.core import streams
from scaljax.core.checks import Count, Positive, checked
from scaljax.engine.course import firm
from scaljax.envs.base import Environment
from scaljax.planning.iteration import Plan
from scaljax.planning.rows import Rows


def check_declarations(env: Environment) -> None:
    """Check what an environment says of itself."""
    name = type(env).__name__
    for attribute, hint in (("num_states", Count), ("num_actions", Count), ("r_max", Positive)):
        if not hasattr(env, attribute):
            raise ValueError(f"{name} must have an attribute or property `{attribute}`")
        checked(f"{name}: {attribute}", getattr(env, attribute), hint)
    mask, shape = env.allowed_actions(), (env.num_states, env.num_actions)
    if mask is not None and (np.shape(mask) != shape or not np.any(mask, axis=1).all()):
        raise ValueError(
            f"{name}.allowed_actions must give a mask of shape {shape}, true somewhere in each row"
        )


def probe_env(env: Environment) -> str:
    """A digest of the environment's computation, or a ValueError that names its mistake."""
    name = type(env).__name__

    def once(env: Environment, word: Array, action: Array) -> Any:
        first = _arrays(f"{name}.reset", env.reset(streams.as_key(word)))
        outcome = env.step(first, action, env.noise(streams.as_key(word + 1)))
        if not isinstance(outcome, tuple) or len(outcome) != 2:
            raise ValueError(f"{name}.step must return the pair (state, reward)")
        state, reward = _arrays(f"{name}.step", outcome)
        _same_form(f"{name}.step", "state", first, state)
        _scalar(f"{name}.step: the reward", reward, integer=False)
        _scalar(f"{name}.observe: the observation", env.observe(state), integer=True)
        return first, state, reward, env.observe(state)

    return _fingerprint(name, once, env, np.uint64(0), np.int32(0))


def probe_agent(agent: Agent, problem: Problem) -> str:
    """A digest of the learner's computation, or a ValueError that names its mistake."""
    name = type(agent).__name__

    def plan(agent: EpisodicAgent, problem: Problem, word: Array, x: Array) -> Plan:
        table, slots = jnp.full(problem.shape, x), jnp.full((*problem.shape, 4), x, int)
        squares = table if agent.needs_reward_variances else None
        counts = Rows(slots.astype(jnp.int32), slots)
        stats = Statistics(x, table.astype(int), counts, table, squares, problem.r_max)
        made = agent.plan(problem, stats, table[:, 0], streams.as_key(word))
        if not isinstance(made, Plan):
            raise ValueError(f"{name}.plan must return a Plan, not {type(made).__name__}")
        for field, shape in (("policy", problem.shape), ("bias", problem.shape[:1]), ("gain", ())):
            if (found := jnp.shape(getattr(made, field))) != shape:
                raise ValueError(f"{name}.plan: the {field} must have shape {shape}, not {found}")
        return made

    def step(agent: StepAgent, problem: Problem, word: Array, x: Array) -> Any:
        first = _arrays(f"{name}.init", agent.init(problem))
        action = agent.act(problem, first, problem.start, streams.as_key(word))
        _scalar(f"{name}.act: the action", action, integer=True)
        seen = Transition(problem.start, jnp.int32(action), x, jnp.int32(x), x.astype(int))
        memory = _arrays(f"{name}.update", agent.update(problem, first, seen))
        _same_form(f"{name}.update", "memory", first, memory)
        q = agent.action_values(memory)
        if q is not None and q.shape != problem.shape:
            raise ValueError(f"{name}.action_values must have shape {problem.shape}, not {q.shape}")
        return first, action, memory, q

    if not isinstance(agent, EpisodicAgent | StepAgent):
        raise ValueError(f"{name} must subclass EpisodicAgent or StepAgent")
    once = plan if isinstance(agent, EpisodicAgent) else step
    problem = problem.replace(start=np.int32(0))
    return _fingerprint(name, once, agent, problem, np.uint64(0), np.float64(1))


def _fingerprint(name: str, function: Callable[..., Any], *arguments: Any) -> str:
    """The traced program takes in helper functions and globals, as the source text would not."""
    try:
        with jax.enable_x64(True):
            traced = jax.jit(function).trace(*arguments)
            digest = hashlib.sha256(traced.lower(lowering_platforms=("cpu",)).as_text().encode())
    except (
        jax.errors.ConcretizationTypeError,
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
    ) as error:
        raise ValueError(
            f"{name} uses a traced value in plain Python or NumPy. States, actions and float "
            f"fields are traced, so use jax.numpy, and jnp.where in place of `if`: "
            f"{str(error).splitlines()[0]}"
        ) from error
    for leaf in (*traced.jaxpr.consts, *jax.tree.leaves(arguments[0])):
        digest.update(np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf).tobytes())
    return digest.hexdigest()


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _arrays(source: str, tree: Any) -> Any:
    if any(map(_is_key, jax.tree.leaves(tree))):
        raise ValueError(f"{source} must not keep a random key; every step is given a fresh one")
    return firm(tree)


def _same_form(source: str, what: str, before: Any, after: Any) -> None:
    if jax.tree.structure(before) != jax.tree.structure(after):  # type: ignore[operator]
        raise ValueError(
            f"{source} changes the structure of the {what} from {jax.tree.structure(before)} "
            f"to {jax.tree.structure(after)}"
        )
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        for aspect in ("shape", "dtype"):
            if getattr(old, aspect) != getattr(new, aspect):
                raise ValueError(
                    f"{source} changes the {aspect} of the {what}{jax.tree_util.keystr(path)} "
                    f"from {getattr(old, aspect)} to {getattr(new, aspect)}"
                )


def _scalar(what: str, value: Any, integer: bool) -> None:
    array = jnp.asarray(value)
    if array.shape != () or (integer and not jnp.issubdtype(array.dtype, jnp.integer)):
        raise ValueError(
            f"{what} must be a single {'integer' if integer else 'number'}, not {array.dtype} of "
            f"shape {array.shape}"
        )

"""Tracing a user's class once, to find faults of shape and type and to learn what it computes."""

import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from scaljax import lanes
from scaljax.agents.base import Agent, EpisodicAgent, StepAgent, Transition
from scaljax.agents.known import asked_by, require_knowable
from scaljax.agents.positions import point_for, require_position
from scaljax.agents.problem import Problem, unseeded
from scaljax.agents.restarted import learner_in
from scaljax.agents.statistics import Statistics
from scaljax.agents.stopping import Stop, stop_of
from scaljax.core import programs, streams
from scaljax.core.checks import Count, Positive, checked
from scaljax.core.parameters import is_builtin
from scaljax.engine.checks.digest import digest, opaque_calls
from scaljax.engine.checks.signatures import arrays, call, check_signatures, kind, shaped, unchanged
from scaljax.engine.recording.recorders import reserved_names
from scaljax.envs.base import Environment
from scaljax.envs.model import model_of
from scaljax.planning.iteration import Plan
from scaljax.planning.rows import Rows
from scaljax.simulators.faults import has_nan
from scaljax.simulators.position import as_arrays

_ENV_METHODS = {
    "reset": "key",
    "noise": "key",
    "step": "state action noise",
    "observe": "state",
    "optimum": "",
    "allowed_actions": "",
}
_AGENT_METHODS = {"prepare": "env", "init": "problem", "diagnostics": "problem memory"}
_EPISODIC_METHODS = {
    "plan": "problem stats values key",
    "begin_episode": "problem stats memory key",
}
_STEP_METHODS = {
    "act": "problem memory state key",
    "update": "problem memory step",
    "action_values": "memory",
}


class Trace(NamedTuple):
    """What tracing a class has shown. It is empty for a class that ships with scaljax."""

    code: str = ""
    """A digest of the computation, without the values of traced fields. If there are `calls`, a
    word follows that is never the same twice, since the function called may have changed."""
    calls: tuple[str, ...] = ()
    """The calls out of JAX, which the digest cannot cover."""
    diagnostics: tuple[str, ...] = ()
    obstacles: str = ""
    """What keeps its steps out of a CPU's vector lanes, if anything does."""
    groups: bool = False
    """Whether its `Stop` has groups."""


def check_declarations(env: Environment) -> None:
    """Check what an environment says of itself."""
    name = type(env).__name__
    if not is_builtin(env):
        check_signatures(env, _ENV_METHODS)
    for attribute, hint in (("num_states", Count), ("num_actions", Count), ("r_max", Positive)):
        if not hasattr(env, attribute):
            raise ValueError(f"{name} must have an attribute or property `{attribute}`")
        if attribute != "r_max" or not isinstance(env.r_max, jax.core.Tracer):
            checked(f"{name}: {attribute}", getattr(env, attribute), hint)
    mask, shape = env.allowed_actions(), (env.num_states, env.num_actions)
    if mask is not None and (np.shape(mask) != shape or not np.any(mask, axis=1).all()):
        raise ValueError(
            f"{name}.allowed_actions must give a mask of shape {shape}, true somewhere in each row"
        )


def prepared(agent: Agent, env: Environment) -> Agent:
    """What `prepare` makes of a learner."""
    given = learner_in(agent)
    name = type(given).__name__
    if not is_builtin(given):
        check_signatures(given, _AGENT_METHODS)
    ready = agent.prepare(model_of(env).visible)
    if not isinstance(ready, Agent):
        raise ValueError(f"{name}.prepare must return the learner to run, not {kind(ready)}")
    learner = learner_in(ready)
    if type(learner) is not type(given) and not is_builtin(learner):
        check_signatures(learner, _AGENT_METHODS)
    if not isinstance(learner, EpisodicAgent | StepAgent):
        raise ValueError(f"{name} must subclass EpisodicAgent or StepAgent")
    require_position(learner, env)
    require_knowable(name, asked_by(learner), env)
    return ready


def pair_up(agent: Agent, env: Environment) -> tuple[Agent, Environment]:
    """The learner and the environment as they will run."""
    for name, thing, base in (("agent", agent, Agent), ("env", env, Environment)):
        if not isinstance(thing, base):
            hint = "; call it to make one" if isinstance(thing, type) else ""
            raise ValueError(f"{name} must be an {base.__name__} object, not {thing!r}{hint}")
    check_declarations(env)
    return prepared(agent, env), model_of(env).visible


def probe(agent: Agent, env: Environment) -> tuple[Trace, Trace]:
    """The traces of such a pair, or a ValueError that names a mistake."""
    agent = learner_in(agent)
    return probe_agent(agent, unseeded(env, agent), point_for(agent, env)), probe_env(env)


def probe_env(env: Environment) -> Trace:
    """The environment's trace, or a ValueError that names its mistake."""
    name = type(env).__name__
    obstacles: list[str] = []

    def once(env: Environment, word: Array, x: Array) -> Any:
        first = arrays(f"{name}.reset", call(env, "reset", streams.as_key(word)))
        noise = call(env, "noise", streams.as_key(word + 1))
        outcome = call(env, "step", first, x.astype(jnp.int32), noise)
        if not isinstance(outcome, tuple) or len(outcome) != 2:
            raise ValueError(
                f"{name}.step must return the pair (state, reward), not {kind(outcome)}"
            )
        state, reward = arrays(f"{name}.step", outcome)
        unchanged(f"{name}.step", "state", first, state)
        shaped(f"{name}.step: the reward", reward, ())
        seen = call(env, "observe", state)
        shaped(f"{name}.observe: the observation", seen, (), integer=True)
        action = x.astype(jnp.int32)

        def moved(carry: Any) -> Any:
            state, reward = as_arrays(env.step(carry[0], action, noise))
            return state, reward, has_nan(state)

        obstacles.extend(_obstacle(env, "noise", lambda _: env.noise(streams.as_key(word)), noise))
        obstacles.extend(_obstacle(env, "step", moved, (first, reward, np.False_)))
        obstacles.extend(_obstacle(env, "observe", lambda _: env.observe(state), seen))
        return (first, state, reward, seen), {}

    if is_builtin(env) or model_of(env).has_table:
        return Trace()
    return _trace(once, env)._replace(obstacles=" and ".join(obstacles))


def _obstacle(thing: object, method: str, body: Callable[[Any], Any], carry: Any) -> list[str]:
    """What keeps a method out of vector lanes, given a step of a loop that calls it."""
    found: list[str | None] = []
    # In a trace of its own, so that nothing of it enters the digest of the class.
    jax.eval_shape(lambda: found.append(lanes.obstacle(lambda c: _as_jax(body(c)), _as_jax(carry))))
    return [f"{found[0]} in {type(thing).__name__}.{method}"] if found[0] else []


_as_jax = partial(jax.tree.map, jnp.asarray)


def probe_agent(agent: Any, problem: Problem, point: np.ndarray | None = None) -> Trace:
    """A prepared learner's trace, or a ValueError that names its mistake.

    A learner that observes the position is given some of the shape of `point`.
    """
    if is_builtin(agent) and not any(map(callable, vars(agent).values())):
        return Trace()
    episodic, name = isinstance(agent, EpisodicAgent), type(agent).__name__
    check_signatures(agent, _EPISODIC_METHODS if episodic else _STEP_METHODS)
    obstacles: list[str] = []
    grouped: list[bool] = []

    def once(pair: tuple[Any, Problem], word: Array, x: Array) -> Any:
        agent, problem = pair
        problem = problem.replace(start=x.astype(jnp.int32), key=streams.as_key(word + 1))
        first = arrays(f"{name}.init", call(agent, "init", problem))
        step = partial(_step, point=point, obstacles=obstacles)
        advance: Callable[..., Any] = _episode if episodic else step
        memory, rest = advance(agent, problem, first, streams.as_key(word), x)
        grouped.append(episodic and rest[1].groups is not None)
        return (first, memory, rest), _diagnostics(agent, problem, memory)

    try:
        trace = _trace(once, (agent, problem))
    except (IndexError, TypeError, ValueError) as error:
        if point is None:
            raise
        note = f"{name} observes the position, which here is a float array of shape {point.shape}"
        raise ValueError(f"{error} ({note})") from error
    return trace._replace(obstacles=" and ".join(obstacles), groups=any(grouped))


def _episode(
    agent: EpisodicAgent, problem: Problem, first: Any, key: Array, x: Array
) -> tuple[Any, Any]:
    width = problem.support.weights.shape[-1] if problem.support else 4  # Counts share its slots.
    table, slots = jnp.full(problem.shape, x), jnp.full((*problem.shape, width), x + 1, int)
    squares = table + 2 if agent.needs_reward_variances else None
    counts = Rows(slots.astype(jnp.int32), slots)
    stats = Statistics(x + 3, table.astype(int), counts, table, squares, problem.r_max)
    name = type(agent).__name__
    if type(agent).begin_episode is EpisodicAgent.begin_episode:
        shaped(f"{name}.init: without begin_episode, the memory", first, problem.shape[:1])
        plan = _plan(f"{name}.plan", call(agent, "plan", problem, stats, first, key), problem)
        unchanged(f"{name}.plan", "memory", first, plan.bias.astype(float))
        return plan.bias, (plan, stop_of(agent, stats), squares)

    source, made = f"{name}.begin_episode", call(agent, "begin_episode", problem, stats, first, key)
    if type(made) is not tuple or len(made) != 3 or not isinstance(made[-1], Stop):
        raise ValueError(f"{source} must return (memory, Plan, Stop), not {kind(made)}")
    memory, plan, stop = made
    memory = arrays(f"{source}: the memory", memory)
    unchanged(source, "memory", first, memory)
    if stop.allowance is not None:
        shaped(f"{source}: the Stop's allowance", stop.allowance, problem.shape, ())
    if stop.steps is not None:
        shaped(f"{source}: the Stop's steps", stop.steps, ())
    if stop.groups is not None:
        shaped(f"{source}: the Stop's groups", stop.groups, problem.shape, integer=True)
    shaped(f"{source}: the Stop's after", stop.after, ())
    return memory, (_plan(source, plan, problem), stop, squares)


def _plan(source: str, plan: Any, problem: Problem) -> Plan:
    if not isinstance(plan, Plan):
        raise ValueError(f"{source} must return a Plan, not {kind(plan)}")
    shapes = {"policy": problem.shape, "bias": problem.shape[:1]}
    for field in ("policy", "bias", "gain", "iterations", "converged"):
        shaped(f"{source}: the {field}", getattr(plan, field), shapes.get(field, ()))
    return plan


def _step(
    agent: StepAgent,
    problem: Problem,
    first: Any,
    key: Array,
    x: Array,
    point: np.ndarray | None,
    obstacles: list[str],
) -> tuple[Any, Any]:
    def observed(state: Array) -> Array:
        return state if point is None else state + point

    name = type(agent).__name__
    action = call(agent, "act", problem, first, observed(problem.start + 1), key)
    shaped(f"{name}.act: the action", action, (), integer=True)
    seen = Transition(
        observed(problem.start + 1), jnp.int32(action), x, observed(jnp.int32(x)), x.astype(int)
    )
    memory = arrays(f"{name}.update", call(agent, "update", problem, first, seen))
    unchanged(f"{name}.update", "memory", first, memory)
    if (q := call(agent, "action_values", memory)) is not None:
        shaped(f"{name}.action_values", q, problem.shape)
    obstacles += _obstacle(
        agent, "act", lambda _: agent.act(problem, first, seen.state, key), action
    )
    obstacles += _obstacle(agent, "update", lambda old: agent.update(problem, old, seen), first)
    return memory, (action, q)


def _diagnostics(agent: Agent, problem: Problem, memory: Any) -> dict[str, Array]:
    source = f"{type(agent).__name__}.diagnostics"
    found = call(agent, "diagnostics", problem, memory)
    if not isinstance(found, Mapping):
        raise ValueError(f"{source} must return a dict of numbers or arrays, not {kind(found)}")
    for name, value in found.items():
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"{source}: {name!r} cannot name a variable; use a plain word")
        if name in reserved_names() or name.partition("_")[0] == "memory":
            raise ValueError(f"{source}: the results use the name {name!r} already; choose another")
        if not isinstance(arrays(f"{source}[{name!r}]", value), jax.Array):
            raise ValueError(f"{source}[{name!r}] must be a number or an array, not {kind(value)}")
    return dict(found)


def _trace(function: Callable[..., Any], thing: Any) -> Trace:
    with programs.settings():
        trace = jax.make_jaxpr(function, return_shape=True)
        traced, (results, diagnostics) = trace(thing, np.uint64(0), np.float64(1))
    if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
        return Trace()  # Inside a user's own program, which needs no digest.
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(results)]
    code, calls = digest(traced, names, list(diagnostics)), tuple(opaque_calls(traced))
    return Trace(f"{code} {uuid.uuid4()}" if calls else code, calls, tuple(diagnostics))

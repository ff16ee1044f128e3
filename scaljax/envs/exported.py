"""The class that `to_gymnasium` returns. It is apart because Gymnasium is optional."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from scaljax.core import programs, streams
from scaljax.core.checks import warn
from scaljax.envs.base import Environment
from scaljax.envs.grid import BoxEnvironment, is_position, state_shapes, wrong_position
from scaljax.envs.model import Model, model_of
from scaljax.envs.tables.alias import AliasSampler

_AHEAD = 64
"""How many outcomes of a table's pair are drawn at once, since a call to JAX takes 0.1 ms."""


class Exported(gymnasium.Env[Any, int]):
    """`env` behind Gymnasium's interface. It calls the code that the engine steps."""

    def __init__(self, env: Environment, observes_position: bool) -> None:
        self.env = env
        visible = model_of(env).visible
        self._shift = model_of(env).reward_shift
        self._model = model_of(visible)
        self._enter(self._model.in_force(1))
        self._t = 0
        self._allowed = visible.allowed_actions()
        self._num_states = int(visible.num_states)
        self._state: Any = None
        self._seen: int | None = None
        self.action_space = Discrete(int(visible.num_actions))
        self.observation_space = _box(env) if observes_position else Discrete(self._num_states)

    def _enter(self, mdp: Model) -> None:
        """Put an MDP in force."""
        self._mdp, self._gaps = mdp, mdp.gaps
        self._drawn: dict[tuple[int, int], list[tuple[Any, Any, float]]] = {}
        """For the pairs of a table, independent outcomes that are not yet played."""
        vars(self).pop("_programs", None)

    @cached_property
    def _programs(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The reset and the step. A table is an argument, or it would be compiled into them."""
        if self._mdp.table is None:
            return jax.jit(partial(_reset, self.env)), jax.jit(partial(_step, self.env))
        sampler = jax.device_put(AliasSampler.of(self._mdp.table, self._model.support))
        return partial(jax.jit(_reset), sampler), partial(jax.jit(_steps), sampler)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_programs"}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._drawn.clear()
        self._move_clock(0)
        with programs.settings():
            self._arrive(*jax.device_get(self._programs[0](self._words())))
        return self._observation(), self._mask()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if (before := self._seen) is None:
            raise gymnasium.error.ResetNeeded("call reset before the first step")
        if not self.action_space.contains(action):
            raise ValueError(f"the action must lie in {self.action_space}, not {action!r}")
        action = int(action)
        self._move_clock(self._t + 1)
        if self._allowed is not None and not self._allowed[before][action]:
            # It cannot be an error, since Gymnasium's checker and wrappers sample any action.
            warn("an action outside info['action_mask'] stays put, and pays the least reward")
            gap = {} if self._gaps is None else {"gap": np.nan}
            return self._observation(), 0.0 - self._shift, False, False, gap | self._mask()
        if self._model.has_table:
            if not (drawn := self._drawn.setdefault((before, action), [])):
                drawn += zip(*(x.tolist() for x in self._play(action, _AHEAD)), strict=True)
            state, seen, reward = drawn.pop()
        else:
            state, seen, reward = self._play(action)
        self._arrive(state, seen)
        gap = {} if self._gaps is None else {"gap": float(self._gaps[before, action])}
        return self._observation(), float(reward) - self._shift, False, False, gap | self._mask()

    def _move_clock(self, t: int) -> None:
        self._t = t
        if len(self._model.changes) and (mdp := self._model.in_force(t)) is not self._mdp:
            self._enter(mdp)

    def _play(self, action: int, *shape: int) -> Any:
        state = np.int32(self._state) if self._model.has_table else self._state
        with programs.settings():
            return jax.device_get(self._programs[1](state, np.int32(action), self._words(*shape)))

    def _words(self, *shape: int) -> np.ndarray:
        return self.np_random.integers(2**64, size=shape, dtype=np.uint64)

    def _arrive(self, state: Any, seen: Any) -> None:
        if not 0 <= seen < self._num_states:
            name = type(self.env).__name__
            raise ValueError(f"{name}.observe gave {seen}, outside 0 … {self._num_states - 1}")
        self._state, self._seen = state, int(seen)

    def _observation(self) -> Any:
        if not isinstance(box := self.observation_space, Box):
            return self._seen
        point = np.concatenate([np.ravel(x) for x in jax.tree.leaves(self._state)])
        return np.clip(point.astype(float), box.low, box.high)

    def _mask(self) -> dict[str, Any]:
        if self._allowed is None or self._seen is None:
            return {}
        return {"action_mask": np.array(self._allowed[self._seen], np.int8)}


def _box(env: Environment) -> Box:
    name = type(env).__name__
    if not isinstance(env, BoxEnvironment):
        raise ValueError(f'observes="position" needs a BoxEnvironment, and {name} is none')
    if not is_position(state := state_shapes(env), len(env.low)):
        reason = wrong_position(state, len(env.low))
        raise ValueError(f'observes="position" needs {name}\'s state to be its position: {reason}')
    return Box(np.array(env.low, float), np.array(env.high, float), dtype=np.float64)


def _reset(env: Environment, word: Array) -> tuple[Any, Array]:
    state = jax.tree.map(jnp.asarray, env.reset(streams.as_key(word)))
    return state, env.observe(state)


def _step(env: Environment, state: Any, action: Array, word: Array) -> tuple[Any, Array, Any]:
    state, reward = env.step(state, action, env.noise(streams.as_key(word)))
    state = jax.tree.map(jnp.asarray, state)
    return state, env.observe(state), reward


_steps = jax.vmap(_step, (None, None, None, 0))

"""gymnax's classic control tasks as continuing tasks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from scaljax.core.checks import Count, checked, unknown
from scaljax.envs.grid import BoxEnvironment, Cells, Grid, Static

Reward = Literal["goal", "survival"]


class _Task(NamedTuple):
    """What gymnax does not say of a task."""

    axes: dict[str, tuple[float, float]]
    """The fields of its state that make up the position, with the limits of each."""
    actions: tuple[str, ...]
    least: float | None
    """The least of its own rewards, whose most is 0, or None if they are all the same."""
    instead: Reward | None = None
    """What to pay then."""


_TURN = -math.pi, math.pi
_TASKS = {
    "MountainCar-v0": _Task(
        {"position": (-1.2, 0.6), "velocity": (-0.07, 0.07)},
        ("left", "coast", "right"),
        None,
        "goal",
    ),
    "CartPole-v1": _Task(
        {
            "x": (-2.4, 2.4),
            "x_dot": (-3.5, 3.5),
            "theta": (-math.pi / 15, math.pi / 15),
            "theta_dot": (-3.5, 3.5),
        },
        ("left", "right"),
        None,
        "survival",
    ),
    "Pendulum-v1": _Task({"theta": _TURN, "theta_dot": (-8.0, 8.0)}, (), -(math.pi**2 + 6.404)),
    "Acrobot-v1": _Task(
        {
            "joint_angle1": _TURN,
            "joint_angle2": _TURN,
            "velocity_1": (-4 * math.pi, 4 * math.pi),
            "velocity_2": (-9 * math.pi, 9 * math.pi),
        },
        ("−1", "0", "1"),
        -1.0,
    ),
}
_TORQUES = -2.0, 2.0  # Pendulum's.


@cache
def _made(task: str) -> tuple[Any, Any]:
    """gymnax's environment and its parameters."""
    try:
        import gymnax
    except ImportError as error:
        raise ValueError(f"from_gymnax needs the extra scaljax[gymnax]: {error}") from error
    with jax.ensure_compile_time_eval():
        return gymnax.make(task)


@dataclass(frozen=True)
class Gymnax(BoxEnvironment):
    """What `from_gymnax` returns. It holds that function's arguments, with the name as `task`."""

    _: KW_ONLY
    task: str
    low: Any = None  # type: ignore[misc]
    high: Any = None  # type: ignore[misc]
    reward: Reward | None = None
    actions: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.task, str) or self.task not in _TASKS:
            raise unknown("gymnax task", self.task, _TASKS)
        known = _TASKS[self.task]
        lowest, highest = zip(*known.axes.values(), strict=True)
        for name, corner in (("low", lowest), ("high", highest)):
            if (given := getattr(self, name)) is not None:
                corner = checked(f"{self.task}: {name}", given, tuple[float, ...])
            if len(corner) != len(known.axes):
                axes = ", ".join(known.axes)
                raise ValueError(f"{self.task}: {name} needs a number for each of {axes}")
            object.__setattr__(self, name, Static(corner))
        object.__setattr__(self, "actions", self._checked_actions())
        super().__post_init__()
        _made(self.task)
        self._check_reward()

    def _checked_actions(self) -> Grid | None:
        if _TASKS[self.task].actions:
            if self.actions is not None:
                raise ValueError(f"{self.task} has discrete actions, so it takes no `actions`")
            return None
        given = 5 if self.actions is None else self.actions
        actions = checked(f"{self.task}: actions", given, Count | Grid)
        grid = actions if isinstance(actions, Grid) else Grid(_TORQUES[:1], _TORQUES[1:], actions)
        if len(grid.shape) != 1:
            raise ValueError(f"{self.task}: actions must have one axis, the torque, not {grid}")
        return grid

    def _check_reward(self) -> None:
        """Refuse rewards under which there is nothing to learn."""
        known, same = _TASKS[self.task], "so every policy has the same gain"
        if self.reward is None and known.instead:
            raise ValueError(
                f"{self.task} pays the same on every step, {same} once it restarts; pass "
                f'reward="{known.instead}"'
            )
        if self.reward is not None and self.task == "Pendulum-v1":
            raise ValueError(f"{self.task} never ends, {same}; pass reward=None for its own")

    @property
    def num_actions(self) -> int:
        return self.actions.size if self.actions else len(_TASKS[self.task].actions)

    @property
    def action_names(self) -> tuple[str, ...]:
        """For plots."""
        return _TASKS[self.task].actions or self.actions.names

    @property
    def axis_names(self) -> tuple[str, ...]:
        """gymnax's names for the coordinates of the position."""
        return tuple(_TASKS[self.task].axes)

    def _corrections(self, method: str) -> Iterator[str]:
        """No description shows the dynamics, which another release of gymnax may change."""
        yield from super()._corrections(method)
        yield f"gymnax {version('gymnax')}"

    def reset(self, key: Array) -> tuple[Array, ...]:
        env, parameters = _made(self.task)
        return self._position(env.reset_env(key, parameters)[1])

    def step(self, state: Any, action: Array, noise: Array) -> tuple[tuple[Array, ...], Array]:
        env, parameters = _made(self.task)
        # These tasks use their key only to restart, and the step counter only to truncate.
        first = env.reset_env(noise, parameters)[1]
        now = first.replace(**dict(zip(self.axis_names, state, strict=True)))
        _, after, paid, ended, _ = env.step_env(noise, now, action, parameters)
        landed, restart = self._position(after), self._position(first)
        following = tuple(jnp.where(ended, *pair) for pair in zip(restart, landed, strict=True))
        return following, jnp.asarray(self._pay(state, action, landed, ended, paid), float)

    def _position(self, state: Any) -> tuple[Array, ...]:
        point = [jnp.asarray(getattr(state, name), float) for name in self.axis_names]
        if self.task == "Pendulum-v1":  # gymnax lets this angle wind up.
            point[0] -= math.tau * jnp.round(point[0] / math.tau)
        return tuple(point)

    def _pay(self, state: Any, action: Array, landed: Any, ended: Array, paid: Array) -> Any:
        if self.reward is None:
            return jnp.clip(1 - paid / _TASKS[self.task].least, 0, 1)  # type: ignore[operator]
        return ended if self.reward == "goal" else ~ended


def from_gymnax(
    name: str,
    *,
    low: Any = None,
    high: Any = None,
    cells: Cells | None = None,
    reward: Reward | Callable[..., Any] | None = None,
    actions: int | Grid | None = None,
    **options: Any,
) -> Gymnax:
    """A gymnax task that restarts when it terminates, and has no time limit.

    The position holds the angles themselves, and not their sines and cosines.

    Args:
        name: "MountainCar-v0", "CartPole-v1", "Pendulum-v1" or "Acrobot-v1".
        low: the grid's lower corner. By default the task's limits, and −3.5 for CartPole's speeds.
        high: its upper corner, likewise.
        cells: the number of intervals on each axis, or one for each.
        reward: by default gymnax's own, mapped linearly onto [0, 1]. "goal" pays 1 on a step that
            terminates, and "survival" on all others. A function `(position, action, next_position,
            terminated)` written with JAX may pay anything in [0, 1].
        actions: for Pendulum, a `Grid` over the torque or its number of cells, by default 5.
        options: the other fields of a `BoxEnvironment`, such as `edges`.

    >>> car = sj.envs.from_gymnax("MountainCar-v0", cells=8, reward="goal")
    >>> car.num_states, car.num_actions
    (64, 3)
    """
    cls = _paying(reward) if callable(reward) else Gymnax
    named = None if callable(reward) else reward
    return cls(cells, task=name, low=low, high=high, reward=named, actions=actions, **options)


def _paying(reward: Callable[..., Any]) -> type[Gymnax]:
    """A class that counts as the user's, so that its rewards are checked and name stored work."""

    class Paying(Gymnax):
        __module__, __qualname__ = "__main__", "Gymnax"

        def _pay(self, state: Any, action: Array, landed: Any, ended: Array, paid: Array) -> Any:
            return reward(state, action, landed, ended)

        def _check_reward(self) -> None:
            if self.reward is not None:
                raise ValueError(f"{self.task}: this environment's reward is a function")
            random, count = np.random.default_rng(0), 2**14
            points = random.uniform(self.low, self.high, (count, len(self.low)))
            played = random.integers(self.num_actions, size=count)
            keys = jax.random.split(jax.random.key(0), count)
            with jax.enable_x64(True):
                paid = np.asarray(jax.jit(jax.vmap(self.step))(tuple(points.T), played, keys)[1])
            if np.ptp(paid) == 0:
                instead = _TASKS[self.task].instead
                raise ValueError(
                    f"{self.task}: the reward is {paid[0]:g} all over the box, so every policy has "
                    f"the same gain; pass reward={instead!r}, or another function"
                )

    Paying.__name__ = "Gymnax"
    return Paying

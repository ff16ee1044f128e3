"""Turning a user's function into a class of finite MDPs."""

import inspect
from collections.abc import Callable
from dataclasses import Field, dataclass, field, make_dataclass
from typing import Any, ClassVar

import numpy as np

from scaljax.envs.finite import FiniteMDP
from scaljax.envs.tables.table import Table

_FACTS = ("num_states", "num_actions", "r_max", "branching")
"""What the engine asks of an environment, and an argument may be called if it is that fact."""


@dataclass(frozen=True, eq=False, repr=False)
class Family(FiniteMDP):
    """The base of the classes that `family` makes. A member plays the MDP of its fields.

    Those classes belong to the user's module, so their stored work is named by a digest of the
    table. That covers the function, and all that it calls or reads.
    """

    _function: ClassVar[Callable[..., Any]]
    _arguments: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            mdp = type(self)._function(**{name: getattr(self, name) for name in self._arguments})
        except ValueError as error:
            raise ValueError(f"{self!r}: {error}") from error
        if not isinstance(mdp, FiniteMDP):
            returned = "None" if mdp is None else f"a {type(mdp).__name__}"
            raise ValueError(
                f"{self!r}: a family must return a finite MDP, such as "
                f"sj.TabularMDP(transitions, rewards), and this returned {returned}"
            )
        for name in filter(self._arguments.__contains__, _FACTS):
            given, true = getattr(self, name), getattr(mdp, name)
            is_bound = name == "branching" and isinstance(given, int) and given >= true
            if not is_bound and not np.array_equal(given, true):
                raise ValueError(
                    f"{self!r}: learners would be told that {name} is {given!r}, but the MDP's is "
                    f"{true}; rename that argument"
                )
        if self.reward_noise is not None and "reward_noise" not in self._arguments:
            mdp = mdp.replace(reward_noise=self.reward_noise)
        vars(self)["_mdp"] = mdp

    @property
    def mdp(self) -> FiniteMDP:
        """What the function returned."""
        return vars(self)["_mdp"]

    def tabulate(self) -> Table:
        return self.mdp.table

    @property
    def table(self) -> Table:
        return self.mdp.table

    @property
    def r_max(self) -> float:  # type: ignore[override]
        return self.mdp.r_max

    @property
    def branching(self) -> int:
        return self.mdp.branching

    @property
    def shown_states(self) -> np.ndarray | None:
        return self.mdp.shown_states

    @property
    def _keeps_unit(self) -> bool:
        return self.mdp._keeps_unit

    @property
    def _original(self) -> FiniteMDP:
        return self.mdp._original


def family(function: Callable[..., FiniteMDP]) -> Callable[..., Family]:
    """Turn a function that returns a finite MDP into a class, with a field for each argument.

    The fields sweep, and an experiment file names the class as "module:name". Annotated arguments
    are checked, and `reward_noise` is added. `function` is called once for each member, and `.mdp`
    is what it returned.

    >>> @sj.envs.family
    ... def Switch(rate: float = 0.1):
    ...     moves = [[[1 - rate, rate]], [[0.5, 0.5]]]
    ...     return sj.TabularMDP(moves, rewards=[[0], [1]])
    >>> Switch(rate=0.5), round(sj.solve(Switch(rate=0.5)).gain, 9)
    (Switch(rate=0.5), 0.5)
    """
    if not inspect.isfunction(inspect.unwrap(function)):
        raise ValueError(f"family needs a function that returns a finite MDP, not {function!r}")
    name, parameters = function.__name__, inspect.signature(function).parameters
    cls = make_dataclass(
        name,
        [_field(name, parameter) for parameter in parameters.values()],
        bases=(Family,),
        namespace={
            "__module__": function.__module__ or "__main__",
            "__doc__": function.__doc__,
            "_function": staticmethod(function),
            "_arguments": tuple(parameters),
        },
        frozen=True,
        eq=False,
        repr=False,
    )
    cls.__module__ = function.__module__ or "__main__"  # Python 3.12 overwrites the namespace's.
    for fact in (parameters.keys() & _FACTS) - vars(cls).keys():
        setattr(cls, fact, None)  # The inherited property would refuse the field's value.
    return cls


def _field(owner: str, parameter: inspect.Parameter) -> tuple[str, Any, Field[Any]]:
    name, default = parameter.name, parameter.default
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise ValueError(f"{owner}: each argument must be set by its name, unlike {parameter}")
    taken = {*dir(Family), "outcomes", "_mdp", "_function", "_arguments"}
    if name in taken - {*_FACTS, "reward_noise"}:
        raise ValueError(f"{owner}: every finite MDP has a `{name}`; rename that argument")
    options: dict[str, Any] = {"kw_only": parameter.kind is parameter.KEYWORD_ONLY}
    if type(default).__hash__ is None:  # A dataclass takes a list or an array only in this way.
        options["default_factory"] = lambda: default
    elif default is not parameter.empty:
        options["default"] = default
    if name == "reward_noise":  # It keeps its inherited place, which is ahead of all others.
        options["kw_only"] = True
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    return name, hint, field(**options)

"""The base of the built-in learners that estimate an MDP, and can be told a part of it."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csgraph

from scaljax.agents.base import Agent, EpisodicAgent
from scaljax.agents.known import PARTS, Known, asked_by
from scaljax.agents.problem import Problem
from scaljax.core.parameters import UNSAID_AT_DEFAULT
from scaljax.envs.base import Environment
from scaljax.envs.model import model_of


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelBased(EpisodicAgent):
    """A learner with the field `known`."""

    uses_support: ClassVar[bool] = True
    """Whether known supports change what it does. If not, it refuses them."""

    known: Known = field(default=(), repr=False, metadata={UNSAID_AT_DEFAULT: True})

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__repr__ is ModelBased.__repr__:  # `dataclass` replaces one that is only inherited.
            cls.__repr__ = ModelBased.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        """It may be the label of stored results, so it shows `known` only if that is set."""
        shown = [f.name for f in fields(self) if f.repr]
        if asked_by(self) and "known" not in shown:
            shown.append("known")
        settings = (f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__qualname__}({', '.join(settings)})"

    def __post_init__(self) -> None:
        super().__post_init__()
        if "support" in asked_by(self) and not self.uses_support:
            raise ValueError(
                f"{type(self).__name__}: known cannot hold 'support', since this learner has no "
                f"use for it; it can be told the 'rewards'"
            )

    def prepare(self, env: Environment) -> Agent:
        if "support" in asked_by(self) and (table := model_of(env).in_force(1).table) is not None:
            # Within the true supports, a model can stay for ever wherever a state can recur.
            graph = table.model.graph(table.model.allowed).tocoo()
            _, part = csgraph.connected_components(graph, connection="strong")
            recurring = np.unique(graph.row[part[graph.row] == part[graph.col]])
            if len(apart := recurring[part[recurring] != part[recurring[0]]]):
                names = model_of(env).names("state", env.num_states) or range(env.num_states)
                raise ValueError(
                    f"{type(self).__name__}: with known supports, its plans need states that can "
                    f"reach one another, and {names[recurring[0]]!r} and {names[apart[0]]!r} "
                    f"cannot. If one cannot be reached at all, use TabularMDP(…, "
                    f"hide_unreachable=True)"
                )
        return super().prepare(env)

    def _as_told(self, problem: Problem) -> Problem:
        """The problem with just the parts in `known`, also if another learner has called."""
        asked = asked_by(self)
        if any(getattr(problem, part) is None for part in asked):
            raise ValueError(
                f"{type(self).__name__} has known={asked!r}, which its problem lacks; give the "
                f"same `known` to the learner that calls it, or to Problem.of"
            )
        return problem.replace(**{part: None for part in PARTS if part not in asked})

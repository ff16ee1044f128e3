"""A finite MDP that the user supplies."""

import os
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from scaljax.core.checks import Index, Positive, checked, unknown
from scaljax.envs.finite import FiniteMDP
from scaljax.envs.readers.arrays import numbers, outcomes_of, outcomes_of_pairs, require_one_reading
from scaljax.envs.readers.files import read_mdp
from scaljax.envs.tables.laws import Discrete, Gaussian
from scaljax.envs.tables.table import Outcomes, Rescale, Table, tabulate

_Tolerance = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, init=False, eq=False, repr=False)
class TabularMDP(FiniteMDP):
    """A finite MDP from arrays. They are copied, checked at once and stored sparsely.

    Args:
        transitions: p(s′|s, a) as [S, A, S], or a list of one scipy.sparse matrix for each action.
        rewards: [S, A], [S], or for each transition in either form of `transitions`. A reward of
            −inf forbids the action.
        axes: the order of the axes of three-dimensional arrays, if it is not "SAS": "ASS" as in
            pymdptoolbox, "SSA" as in MATLAB, or a list of "state", "action" and "next_state".
            When S = A it must be given, unless all valid orders give the same MDP.
        s_indices, a_indices: QuantEcon's list of L allowed pairs, for which `transitions` is
            [L, S] and `rewards` is [L].
        sum_tolerance: renormalise rows whose sums are this close to 1. Sums within 10⁻⁶ always
            pass, and so do those of numbers rounded to six decimals, up to a miss of 10⁻⁴.
        start: a state, its name in a file, or a distribution over states.
        r_max: rewards lie in [0, r_max].
        reward_noise: the law of the rewards, of which `rewards` are the means. See `scaljax.envs`.
        allowed: a mask [S, A] of the actions that may be played. Other rows are ignored.
        rescale: map rewards that leave [0, r_max] onto it, and record the map in the results.
            "shift" adds a constant for the learner alone, and leaves results in your own unit.
        hide_unreachable: hide from learners the states that no policy reaches from the start.
            `shown_states` lists the visible ones, and results keep your numbering.
        as_written: false pays the mean of the rewards with which one successor of a pair is
            listed. Otherwise each is paid with its own probability.
        outcomes: internal; how `dataclasses.replace` carries the sparse arrays over.
    """

    outcomes: Outcomes
    start: Any
    r_max: Positive
    reward_noise: Any = field()  # Without a default, so that stored work keeps its identity.
    allowed: Any
    rescale: Rescale
    hide_unreachable: bool = False
    as_written: bool | None = False  # Stored work leaves out false; see `_fields_in_effect`.

    def __init__(
        self,
        transitions: Any = None,
        rewards: Any = None,
        *,
        axes: Any = None,
        s_indices: Any = None,
        a_indices: Any = None,
        sum_tolerance: float | None = None,
        start: Any = 0,
        r_max: float = 1.0,
        reward_noise: Any = None,
        allowed: Any = None,
        rescale: Rescale = False,
        hide_unreachable: bool = False,
        as_written: bool | None = None,
        outcomes: Outcomes | None = None,
    ) -> None:
        by_pair = s_indices is not None or a_indices is not None
        playable = None
        if transitions is None or rewards is None:
            if outcomes is None or transitions is not None or rewards is not None:
                raise ValueError("TabularMDP needs both transitions and rewards")
            if by_pair or axes is not None:
                raise ValueError("axes, s_indices and a_indices apply only to arrays")
        elif not by_pair:
            outcomes, playable = outcomes_of(transitions, rewards, axes)
        elif s_indices is None or a_indices is None or axes is not None:
            raise ValueError("give s_indices and a_indices together, and without axes")
        else:
            outcomes, playable = outcomes_of_pairs(transitions, rewards, s_indices, a_indices)
        tolerance = checked("sum_tolerance", sum_tolerance, _Tolerance | None) or 0.0
        if transitions is not None and not by_pair and axes is None:
            mask = _mask(allowed, None, outcomes.shape)
            require_one_reading(transitions, rewards, mask, tolerance)
        if tolerance:
            outcomes = outcomes.renormalised(tolerance)
        vars(self).update(
            outcomes=outcomes,
            start=_start(start, outcomes),
            r_max=r_max,
            reward_noise=reward_noise,
            allowed=_mask(allowed, playable, outcomes.shape),
            rescale=rescale,
            hide_unreachable=hide_unreachable,
            as_written=as_written,
        )
        self.__post_init__()
        if self.as_written and self.reward_noise is not None:
            raise ValueError(
                "as_written and reward_noise each give the rewards a law; set only one"
            )
        _ = self.table  # Faults surface here, and not in the middle of a study.
        if isinstance(self._law, Gaussian):
            self._require_room_for_noise()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> "TabularMDP":
        """Read the .npz or CSV file at `path`. `options` are the constructor's, and override it."""
        try:
            by_digits = options.get("sum_tolerance") is None
            return cls(**{**read_mdp(path, by_digits), **options})
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None

    @property
    def state_names(self) -> tuple[str, ...]:
        """The states as their file calls them, or their numbers."""
        return self.outcomes.state_names or tuple(map(str, range(self.num_states)))

    @property
    def action_names(self) -> tuple[str, ...]:
        """The actions as their file calls them, or their numbers."""
        return self.outcomes.action_names or tuple(map(str, range(self.num_actions)))

    @property
    def shown_states(self) -> np.ndarray | None:
        if not self.hide_unreachable or self.table.reachable.all():
            return None
        return np.flatnonzero(self.table.reachable)

    def tabulate(self) -> Table:
        law = self._law
        allowed = np.ones(self.outcomes.shape, bool) if self.allowed is None else self.allowed
        return tabulate(
            self.outcomes,
            start=self.start,
            allowed=allowed,
            r_max=self.r_max,
            rescale=self.rescale,
            prizes=law.prizes(allowed)[1] if isinstance(law, Discrete) else (),
            as_written=self.as_written is not False and law is None,
        )

    @property
    def _keeps_unit(self) -> bool:
        return self.rescale == "shift"

    def _fields_in_effect(self) -> dict[str, Any]:
        """Settings that give the same runs share their stored work, and no others do."""
        fields: dict[str, Any] = {}
        if self.as_written is None:
            fields["as_written"] = self._law is None and self.table.noise is not None
        if self._keeps_unit and self.table.reward_map is None:
            fields["rescale"] = True
        return fields

    def _require_room_for_noise(self) -> None:
        outcomes = self.outcomes
        averaged = outcomes.averaged(self.table.model.allowed & self.table.reachable[:, None])
        if len(averaged) and self.as_written is not False:
            one, other = averaged[0]
            raise ValueError(
                f"reward_noise: {outcomes.pair_name(outcomes.pairs[one])} leads to state "
                f"{outcomes.state_name(outcomes.successors[one])} with the rewards "
                f"{outcomes.rewards[one]:.9g} and {outcomes.rewards[other]:.9g}, and Gaussian "
                f"noise can only be added to their mean; set as_written to false to play that"
            )

    def __repr__(self) -> str:
        return f"<TabularMDP with {self.num_states} states and {self.num_actions} actions>"


def _start(start: Any, outcomes: Outcomes) -> int | np.ndarray:
    if isinstance(start, str):
        names = outcomes.state_names or tuple(map(str, range(outcomes.shape[0])))
        if start not in names:
            raise unknown("start state", start, names)
        return names.index(start)
    if numbers("start", start).ndim:
        return numbers("start", start)
    return checked("start", start, Index)


def _mask(allowed: Any, playable: np.ndarray | None, shape: tuple[int, int]) -> np.ndarray | None:
    """The pairs that both the user's mask and the arrays themselves allow."""
    mask = np.ones(shape) if allowed is None else numbers("allowed", allowed)
    if mask.shape != shape:
        raise ValueError(f"allowed must have shape [S, A] = {shape}, not {mask.shape}")
    if not (valid := np.isin(mask, (0, 1))).all():
        raise ValueError(f"allowed must hold only true and false, not {mask[~valid][0]}")
    mask = mask if playable is None else mask * playable
    return None if mask.all() else mask.astype(bool)

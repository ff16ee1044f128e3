"""A family of MDPs in which Γ changes and nothing else does."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from scaljax.core.checks import Count, Index
from scaljax.envs.finite import BuiltOnAnother, FiniteMDP, require_room
from scaljax.envs.tables.laws import Gaussian
from scaljax.envs.tables.table import Table
from scaljax.planning.model import SparseMDP


@dataclass(frozen=True)
class Cloned(BuiltOnAnother):
    """`copies` clones of each state of a finite MDP, with each move spread over `spread` of them.

    Clone i of state s is state s·copies + i. `shift_seed` draws a d for each (s, a, s′), and

        p((s′, i + d + j mod copies) | (s, i), a) = p(s′|s, a)/spread   for j < spread.

    So Γ is `spread` times that of `env`, while the gain, the bias and the gaps are those of `env`.
    A run begins in clone 0. Rewards follow the law of `env`, unless `reward_noise` replaces it.

    >>> river = sj.envs.Cloned(sj.envs.RiverSwim(), copies=10, spread=4)
    >>> river.num_states, river.branching
    (60, 12)
    """

    env: Any
    copies: Count
    spread: Count
    _: KW_ONLY
    shift_seed: Index = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.env, FiniteMDP):
            raise ValueError(
                f"Cloned: env must be a finite MDP that does not change, not {self.env!r}"
            )
        if self.spread > self.copies:
            raise ValueError(
                f"Cloned: spread must be at most copies = {self.copies}, not {self.spread}"
            )
        if isinstance(self._law, Gaussian):
            self._require_room_for_noise()
        outcomes = self.env.for_learner().table.model.transitions.nnz * self.copies * self.spread
        require_room(outcomes, f"Cloned with {self.copies} copies", "reduce copies or spread")

    def _require_room_for_noise(self) -> None:
        self.env._original._require_room_for_noise()

    def tabulate(self) -> Table:
        copies = self.copies
        table = self.env.for_learner().table
        rows = table.model.transitions.tocoo()
        states, actions = table.model.rewards.shape
        state, action = np.divmod(rows.row.astype(int), actions)
        # Raw bits, since NumPy's distributions may change between its releases.
        bits = np.random.PCG64(self.shift_seed).random_raw(rows.nnz)
        shift = (bits % np.uint64(copies)).astype(int)
        move, clone, j = np.indices((rows.nnz, copies, self.spread)).reshape(3, -1)
        # An action that is not allowed stays put.
        moves = table.model.allowed[state, action][move]
        pairs = (state[move] * copies + clone) * actions + action[move]
        landing = np.where(moves, (clone + shift[move] + j) % copies, clone)
        targets = rows.col[move].astype(int) * copies + landing
        order = np.lexsort((targets, pairs))
        order = order[(moves | (j == 0))[order]]
        p = rows.data[move] / np.where(moves, self.spread, 1)
        shape = states * copies * actions, states * copies
        model = SparseMDP(
            sparse.csr_array((p[order], (pairs[order], targets[order])), shape),
            table.model.rewards.repeat(copies, 0),
            table.model.allowed.repeat(copies, 0),
        )
        originals = np.arange(states * actions).reshape(states, actions).repeat(copies, 0).ravel()
        start = np.kron(table.start, np.arange(copies) == 0)
        return replace(table.paying_as(model, originals, move[order]), start=start, state_names=())

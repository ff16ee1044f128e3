"""A known finite MDP in sparse form, and the graph questions that solvers ask of it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.sparse import csgraph


class Model(NamedTuple):
    """Row s·A + a of `transitions` is p(·|s, a). It stores no zeros."""

    transitions: sparse.csr_array
    rewards: Float[np.ndarray, "S A"]
    allowed: Bool[np.ndarray, "S A"]

    def graph(self, pairs: Bool[np.ndarray, "S A"]) -> sparse.csr_array:
        """The edges s → s′ that these pairs can take."""
        states, actions = self.rewards.shape
        edges = self.transitions.tocoo()
        used = pairs.ravel()[edges.row]
        ends = (edges.row[used] // actions, edges.col[used])
        return sparse.csr_array((np.ones(used.sum()), ends), shape=(states, states))

    def reachable(self, start: Float[np.ndarray, " S"]) -> Bool[np.ndarray, " S"]:
        """The states that some policy can reach from the start distribution."""
        hops = csgraph.dijkstra(
            self.graph(self.allowed), indices=np.flatnonzero(start), unweighted=True, min_only=True
        )
        return np.isfinite(hops)

    def within(self, states: Bool[np.ndarray, " S"]) -> "Model":
        """The MDP on a set of states that no allowed action leaves."""
        pairs = np.repeat(states, self.rewards.shape[1])
        return Model(self.transitions[pairs][:, states], self.rewards[states], self.allowed[states])

    def end_components(self) -> int:
        """The number of maximal end components: sets that a policy can roam for ever."""
        edges = self.transitions.tocoo()
        origins = edges.row // self.rewards.shape[1]
        staying = self.allowed.copy()
        while True:
            _, component = csgraph.connected_components(self.graph(staying), connection="strong")
            leaving = edges.row[component[origins] != component[edges.col]]
            if not staying.flat[leaving].any():
                return len(np.unique(component[staying.any(1)]))
            staying.flat[leaving] = False

    def next_values(self, values: Float[np.ndarray, " S"]) -> Float[np.ndarray, "S A"]:
        """Σ_s′ p(s′|s, a) · values[s′]."""
        return (self.transitions @ values).reshape(self.rewards.shape)

    def chain(self, policy: np.ndarray) -> sparse.csr_array:
        """The transition matrix of a deterministic policy."""
        return self.transitions[np.arange(len(policy)) * self.rewards.shape[1] + policy]

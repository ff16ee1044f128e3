"""The diameter of a known MDP."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import bicgstab, spsolve

from scaljax.planning.model import Model


def longest_journey(model: Model) -> float:
    """D = max over s ≠ s′ of the least expected number of steps from s to s′."""
    backwards = model.graph(model.allowed).T.tocsr()
    if csgraph.connected_components(backwards, connection="strong")[0] > 1:
        return math.inf
    return max(
        _hitting_times(model, csgraph.dijkstra(backwards, indices=target, unweighted=True)).max()
        for target in range(len(model.rewards))
    ).item()


def _hitting_times(model: Model, hops: np.ndarray) -> np.ndarray:
    """Policy iteration for the shortest stochastic path to the state that is 0 hops away."""
    states, away = np.arange(len(hops)), hops > 0
    rows = model.transitions
    nearest = np.minimum.reduceat(hops[rows.indices], rows.indptr[:-1]).reshape(model.rewards.shape)
    # A policy that can always get closer arrives for certain, as policy iteration requires.
    closer = model.allowed & (nearest < hops[:, None])
    policy = np.where(closer, model.next_values(hops), np.inf).argmin(1)
    while True:
        system = sparse.eye_array(len(hops)) - sparse.diags_array(away * 1.0) @ model.chain(policy)
        times = _solve(system, away * 1.0)
        q = np.where(model.allowed, model.next_values(times), np.inf)
        better = away & (q.min(1) < q[states, policy] - 1e-10 * np.abs(times).max())
        if not better.any():
            return times
        policy = np.where(better, q.argmin(1), policy)


def _solve(system: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    # Factors of a large well-mixing chain fill in, and that is where iteration is quick.
    if len(right) > 150:
        with np.errstate(all="ignore"):
            solution, _ = bicgstab(system, right, rtol=1e-12, maxiter=60)
            if np.abs(system @ solution - right).max() < 1e-10:
                return solution
    return spsolve(system.tocsc(), right)

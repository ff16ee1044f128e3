"""The cost of leaping, against stepping in the same run."""

import time
import warnings
from typing import Any

import numpy as np
from timing import Timing, against, header, row, time_case, two_cores
from workloads import RIVER, SCAL_PLUS, UCRL2, garnet


def _leap(
    agent: dict[str, Any], env: dict[str, Any], horizon: float, seeds: int, **more: Any
) -> Timing:
    return time_case(agent, env, horizon, seeds, method="leap", record="log", **more)


def leaping() -> None:
    header("work", "seconds a seed", "target", "measured")
    for name, agent, env, seeds, worth in (
        ("UCRL2, RiverSwim(6)", UCRL2, RIVER, 16, 3e7),
        ("SCAL⁺, Garnet(200, 3, 5)", SCAL_PLUS, garnet(5, draws=41), 8, 1e8),
        ("SCAL⁺, Garnet(200, 3, 144)", SCAL_PLUS, garnet(144, draws=41), 4, 2e8),
    ):
        stepped = time_case(agent, env, worth, 2, record="log")
        far = _leap(agent, env, 1e12, seeds)
        each = far.seconds * far.workers / seeds
        ratio = against(each / (stepped.nanoseconds * worth / 1e9), 1)
        row(f"{name}, 10¹² steps", f"{each:.2f}", f"{worth:,.0f} stepped", ratio)
        if env is not RIVER:
            near, short = _leap(agent, env, 1e9, seeds), _leap(agent, env, 1e7, 16)
            row("… against 10⁹ steps", "", "2.5×", against(far.seconds / near.seconds, 2.5))
            ratio = against(short.seconds / time_case(agent, env, 1e7, 16, record="log").seconds, 2)
            row("… 10⁷ steps, against stepped", "", "2×", ratio)
    large = _leap(SCAL_PLUS | {"span": "true"}, garnet(states=2000), 1e12, 1)
    memory = against(large.bytes / 1e9, 1, " GB")
    row("SCAL⁺, Garnet(2000, 3, 5), 10¹² steps", f"{large.seconds:.0f}", "1 GB", memory)
    gain = two_cores(lambda n: _leap(SCAL_PLUS, garnet(5, draws=41), 1e12, 6, cores=n))
    ratio = against(gain, 1.8, at_least=True)
    row("two cores against one, median of 3", "", "1.8×", ratio)


def _ring(wells: int, leak: float) -> np.ndarray:
    """Wells of two states, each left for a neighbour with probability `leak` a step."""
    around = np.roll(np.eye(wells), 1, 1) + np.roll(np.eye(wells), -1, 1)
    return np.kron((1 - leak) * np.eye(wells) + leak * around / 2, np.full((2, 2), 0.5))


def slowest() -> None:
    """Chains built to be hard: wells that change about every √T steps, and a long fair walk."""
    import scaljax as sj

    line = (np.eye(1000, k=1) + np.eye(1000, k=-1)) / 2
    chains = [
        ("a fair walk on 1,000 states", line + np.diag(1 - line.sum(1)), 1e12),
        ("a ring of 8 wells, each left every 10⁶ steps", _ring(8, 1e-6), 1e12),
        ("a ring of 20 such wells", _ring(20, 1e-6), 1e10),
    ]
    warnings.simplefilter("ignore")
    header("`Uniform`, with one recording time", "steps", "CPU seconds")
    for name, p, steps in chains:
        env = sj.TabularMDP(p[:, None], np.linspace(0, 1, len(p)))
        for horizon in (1e3, steps):  # The first compiles.
            began = time.process_time()
            study = {"seeds": 1, "record": 1, "method": "leap", "progress": False}
            sj.run(sj.agents.Uniform(), env, horizon=horizon, **study)
        row(name, f"{steps:.0e}", f"{time.process_time() - began:.1f}")

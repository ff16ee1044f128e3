"""One timing in a process of its own, so that its compilation and its memory are its alone.

Takes the case as JSON, and prints the result as JSON.
"""

import json
import os
import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any


def measure(
    agent: dict[str, Any],
    env: dict[str, Any],
    horizon: int,
    seeds: int,
    cores: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    if cores:  # Before JAX starts its threads.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import jax

    import scaljax as sj

    learner = getattr(sj.agents, agent.pop("name"))(**agent)
    problem = getattr(sj.envs, env.pop("name"))(**env)
    compiling: list[float] = []

    def listen(event: str, seconds: float, **_: Any) -> None:
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            compiling.append(seconds)

    # Only names that the first release has, since it runs this file too.
    execution = sj.Tuning(**{name: options.pop(name) for name in options.keys() & {"device"}})
    workers = min(seeds, execution.num_workers)
    if hasattr(
        execution, "inline_plans"
    ):  # As a long run chooses, so that a short one warms it up.
        execution = execution.replace(inline_plans=True)

    def run(learner: Any, horizon: int, seeds: int) -> tuple[float, Any]:
        study = {"horizon": horizon, "seeds": seeds, "progress": False, "tuning": execution}
        began = time.perf_counter()
        results = sj.run(learner, problem, **study, **options)
        return time.perf_counter() - began, results

    warnings.simplefilter("ignore")
    jax.monitoring.register_event_duration_secs_listener(listen)
    # Long enough to reach the number of successor slots, and so the programs, that the run needs.
    warm_up = 10**4 if hasattr(problem, "table") else 2 * 10**6
    # Other numbers, so that the run shows whether new ones cost a compilation.
    span = learner.settings().get("span")
    other = learner.replace(span=span * 1.001) if isinstance(span, float) else learner
    run(other, warm_up, seeds if execution.is_batched else 1)
    compiling.clear()
    seconds, results = run(learner, horizon, seeds)
    # Not `ru_maxrss`, which starts from the memory of the process that launched this one.
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return {
        "seconds": seconds,
        "steps": horizon * seeds,
        "workers": workers,
        "recompiled": len(compiling),
        "bytes": 1024 * int(peak),
        "device": f"{results.attrs['device']}, jax {jax.__version__}",
    }


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))))

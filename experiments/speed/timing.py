"""Running a case between two runs of the plain C loop."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build" / "speed"


def output(*command: Any) -> str:
    # A persistent cache would hide the time that compilation takes.
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    return subprocess.check_output([str(part) for part in command], text=True, env=env)


@cache
def _floor_program() -> Path:
    BUILD.mkdir(parents=True, exist_ok=True)
    output("cc", "-O3", "-march=native", HERE / "step_floor.c", "-o", BUILD / "step_floor")
    return BUILD / "step_floor"


def floor() -> float:
    """F, in nanoseconds a step."""
    return float(output(_floor_program()))


class Timing(NamedTuple):
    seconds: float
    steps: int
    workers: int
    compilation: float
    recompiled: int
    bytes: int
    device: str
    floor: float

    @property
    def nanoseconds(self) -> float:
        """Wall time × cores ÷ steps."""
        return 1e9 * self.seconds * self.workers / self.steps

    @property
    def cost(self) -> float:
        """The same in units of F."""
        return self.nanoseconds / self.floor

    @property
    def rate(self) -> float:
        """Steps a second, of all workers together."""
        return self.steps / self.seconds


def time_case(
    agent: dict[str, Any], env: dict[str, Any], horizon: float, seeds: int = 50, **more: Any
) -> Timing:
    case = {"agent": agent, "env": env, "horizon": int(horizon), "seeds": seeds, **more}
    before = floor()
    result = json.loads(output(sys.executable, HERE / "case.py", json.dumps(case)))
    return Timing(**result, floor=(before + floor()) / 2)

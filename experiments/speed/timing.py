"""Running cases in processes of their own, beside the plain C loop and the first release."""

import io
import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build" / "speed"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def against(figure: float, target: float, unit: str = "×", at_least: bool = False) -> str:
    missed = figure < target if at_least else figure > target
    return f"{figure:.2f}{unit}" + " **missed**" * missed


def output(*command: Any, release: bool = False, cached: bool = False) -> str:
    # A persistent cache would hide the time that compilation takes.
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "MPLBACKEND": "Agg"}
    if cached:
        env["JAX_ENABLE_COMPILATION_CACHE"] = "true"
        env["JAX_COMPILATION_CACHE_DIR"] = str(BUILD / "programs")
        env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    env["PYTHONPATH"] = str(_release() if release else ROOT)
    return subprocess.check_output([str(part) for part in command], text=True, env=env, cwd=HERE)


def install(folder: Path, *packages: str) -> None:
    options = "--quiet", "--disable-pip-version-check", "--no-deps", "--target", folder
    output(sys.executable, "-m", "pip", "install", *options, *packages)


@cache
def _release() -> Path:
    """A folder with release f833767, and the packages that it alone needs."""
    if not (folder := BUILD / "f833767").exists():
        archive = subprocess.check_output(["git", "archive", "f833767", "scaljax"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        install(folder, "chex", "toolz")
    output(sys.executable, "-m", "compileall", "-q", folder, ROOT / "scaljax")
    return folder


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
    agent: dict[str, Any],
    env: dict[str, Any],
    horizon: float,
    seeds: int = 50,
    release: bool = False,
    **more: Any,
) -> Timing:
    case = {"agent": agent, "env": env, "horizon": int(horizon), "seeds": seeds, **more}
    before = floor()
    result = json.loads(
        output(sys.executable, HERE / "case.py", json.dumps(case), release=release, cached=True)
    )
    return Timing(**result, floor=(before + floor()) / 2)


def two_cores(case: Callable[[int], Timing]) -> float:
    """How much faster `case(cores)` is on two than on one, as a median of three rounds."""
    return median(case(1).seconds / case(2).seconds for _ in range(3))

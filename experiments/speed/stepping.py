"""The cost of a step, and how it grows."""

import json
import sys
import time
import venv
from statistics import median

from timing import BUILD, HERE, against, header, output, row, time_case, two_cores
from workloads import RIVER, SCAL, SCAL_PLUS, SCCAL_PLUS, SHIP, UCRL2, garnet

CONTINUOUS_RIVER = SCCAL_PLUS | {"span": 30.0, "lipschitz": 1.0}, {"name": "ContinuousRiverSwim"}
COSTS = [
    *(
        (f"{name}, Garnet(200, 3, {branching})", agent, garnet(branching, draws=41), 1e7, 8, most)
        for name, agent, targets in (
            ("SCAL⁺", SCAL_PLUS, (2.5, 2.5)),
            ("UCRL2", UCRL2, (3.5, 3)),
            ("SCAL", SCAL, (3.5, 3)),
        )
        for branching, most in zip((5, 144), targets, strict=True)
    ),
    ("SCAL⁺, RiverSwim(6)", SCAL_PLUS | {"span": 7.0}, RIVER, 1e7, 8, 2),
    ("SCCAL⁺, continuous RiverSwim", *CONTINUOUS_RIVER, 4e6, 4, 15),
    ("SCCAL⁺, ShipSteering", SCCAL_PLUS, SHIP, 2e7, 2, 12),
    ("RVIQ, ShipSteering", {"name": "RVIQ"}, SHIP, 2e7, 2, 10),
    (
        "RVIQ-UCB, ShipSteering",
        {"name": "RVIQUCB", "span": 1.5, "lipschitz": 5.0},
        SHIP,
        2e7,
        2,
        10,
    ),
]


def costs() -> None:
    """Each figure is a median of three rounds, since one can be off by half on a shared machine."""
    header("work", "target", "cost", "ns a step", "F, ns", "against f833767", "memory")
    for name, agent, env, horizon, seeds, target in COSTS:
        rounds, recompiled = [], False
        for _ in range(3):
            old, t = (time_case(agent, env, horizon, seeds, release=r) for r in (True, False))
            rounds.append((t.cost, t.nanoseconds, t.floor, t.seconds / old.seconds, t.bytes / 1e9))
            recompiled |= t.recompiled > 0
        cost, step, floor, ratio, memory = map(median, zip(*rounds, strict=True))
        figures = f"{step:.0f}", f"{floor:.1f}", against(ratio, 1.1), f"{memory:.2f} GB"
        name += " (compiled again)" * recompiled
        row(name, f"{target} F", against(cost, target, " F"), *figures)
    print(f"\n{t.workers} workers on {t.device}")


def schedule() -> None:
    cycle = {"name": "linear_onecycle_schedule", "transition_steps": 10**6, "peak_value": 0.5}
    constant, scheduled = (
        time_case({"name": "RVIQ", "step_size": rate}, RIVER, 1e7, 4) for rate in (0.1, cycle)
    )
    header("work", "target", "measured")
    ratio = against(scheduled.seconds / constant.seconds, 1.5)
    row("RVIQ with `linear_onecycle_schedule`, against a constant rate", "1.5×", ratio)


def scaling() -> None:
    header("check", "target", "measured")
    gain = two_cores(lambda n: time_case(SCAL_PLUS, garnet(), 1e7, 16, cores=n))
    row("two cores against one, median of 3", "1.8×", f"{gain:.2f}×")
    began = time.perf_counter()
    output(sys.executable, "-m", "scaljax", "--help")
    row("`scaljax --help`", "0.5 s", f"{time.perf_counter() - began:.2f} s")


def growth() -> None:
    header("work", "seeds", "steps", "time", "against the first row", "memory")
    first = None
    for name, agent, states, horizon, seeds in [
        ("SCAL⁺", SCAL_PLUS, 200, 1e7, 50),
        ("SCAL⁺", SCAL_PLUS, 200, 1e8, 50),
        ("SCAL⁺", SCAL_PLUS, 200, 1e7, 500),
        ("SCAL⁺", SCAL_PLUS, 2000, 1e7, 50),
        ("UCRL2", UCRL2, 2000, 1e7, 50),
        ("SCAL⁺", SCAL_PLUS, 20_000, 1e7, 4),
    ]:
        t = time_case(agent, garnet(states=states), horizon, seeds)
        first = first or t
        figures = f"{t.seconds:.1f} s", f"{t.seconds / first.seconds:.1f}×"
        work = f"{name}, Garnet({states}, 3, 5)"
        row(work, seeds, f"{horizon:,.0f}", *figures, f"{t.bytes / 1e9:.2f} GB")


def peer() -> None:
    import scaljax as sj

    # The package pins an old NumPy, so it gets an environment of its own.
    python, river = BUILD / "peer" / "bin" / "python", sj.envs.RiverSwim()
    venv.create(BUILD / "peer", with_pip=True)
    output(python, "-m", "pip", "install", "--quiet", "statisticalrl-learners==2.2507")
    problem = json.dumps([river.transitions.tolist(), river.rewards.tolist(), 10**7])
    theirs = float(output(python, HERE / "peer.py", problem))
    ours = time_case({"name": "UCRL2"}, RIVER, 1e7)
    header("UCRL2 on RiverSwim(6), 10⁷ steps", "steps a second a core")
    row("statisticalrl-learners 2.2507", f"{theirs:,.0f}")
    row("scaljax", f"{ours.rate / ours.workers:,.0f}")


def throughput() -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(1, 2, figsize=(8.4, 3.2), sharey=True, layout="constrained")
    seeds, states = [1, 2, 10, 50], [20, 200, 1000, 5000]
    for label, agent, colour in (("SCAL⁺", SCAL_PLUS, "#0072B2"), ("UCRL2", UCRL2, "#009E73")):
        by_seeds = [time_case(agent, garnet(), 1e7, n).rate for n in seeds]
        by_states = [time_case(agent, garnet(states=n), 1e7, 4).rate for n in states]
        for ax, x, rates in zip(axes, (seeds, states), (by_seeds, by_states), strict=True):
            ax.loglog(x, rates, "o-", color=colour, label=label)
    axes[0].set(xlabel="seeds, at S = 200", ylabel="steps a second")
    axes[1].set(xlabel="S, with 4 seeds")
    for ax in axes:
        ax.grid(alpha=0.25, which="both")
    axes[0].legend(frameon=False)
    figure.savefig(BUILD / "throughput.png", dpi=130)
    print("\nWrote build/speed/throughput.png")


def gpu() -> None:
    header("SCAL⁺, Garnet(200, 3, 5), 10⁶ steps", "steps a second", "device")
    for seeds in (50, 1000, 10_000):
        t = time_case(SCAL_PLUS, garnet(), 1e6, seeds, device="gpu")
        row(f"{seeds:,} seeds", f"{t.rate:,.0f}", t.device)

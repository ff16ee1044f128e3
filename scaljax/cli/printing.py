"""What the command line prints."""

import inspect
import math
import tomllib

import numpy as np
import pandas as pd

from scaljax.analysis.text import number
from scaljax.core import memory
from scaljax.core.checks import counted
from scaljax.envs import Environment
from scaljax.envs.finite import solve
from scaljax.envs.hardness import Hardness, hardness
from scaljax.envs.model import model_of
from scaljax.envs.tables.laws import LAWS
from scaljax.experiments.catalogue import bundled_experiments
from scaljax.planning.errors import Unsolved
from scaljax.planning.estimate import action_values
from scaljax.planning.exact import Solved
from scaljax.planning.howard import ACCURACY
from scaljax.planning.model import SparseMDP
from scaljax.study.classes import builtin_classes
from scaljax.study.design import Design


def _columns(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def subject(table: pd.DataFrame) -> str:
    """The variable of a table of `analysis.summary`, and when it was taken."""
    when = f"after {table['time'][0]:,} steps" if table["time"].nunique() == 1 else "at the horizon"
    return f"{table['variable'][0]} {when}"


def summary(table: pd.DataFrame) -> str:
    """The table of `analysis.summary`."""
    heading = f"{subject(table)}, with 95% intervals"
    if (table["n"] == 1).any():
        heading += " where there are two seeds or more"
    shown = table.drop(columns=["variable", "time", "iqm_low", "iqm_high", "failed", "dominated"])
    remarks = []
    if table["failed"].any():
        shown["failed"] = table["failed"]
        remarks.append("A case with failed seeds has no mean.")
    if table["dominated"].any():
        shown[" "] = np.where(table["dominated"], "†", "")
        remarks.append("† A few runs hold most of the total, so the interval may be too short.")
    rows = shown.to_string(index=False, float_format=number, na_rep="-")
    return "\n".join([heading, rows, *remarks])


def plan(design: Design) -> str:
    """The cases of a study, its steps and its memory."""
    seeds = len(design.request.seeds)
    rows = [["case", "steps", "working memory"]]
    seen = set()
    for (_, title, job, reason), horizon in zip(design.cases, design.horizons, strict=True):
        if job is None:
            rows.append([title, "0", f"skipped: {reason}"])
        elif (job.name, horizon) in seen:
            rows.append([title, "0", "shared with a case above"])
        else:
            seen.add((job.name, horizon))
            peak = job.footprint.peak(design.execution, seeds)
            rows.append([title, f"{seeds * horizon:,}", memory.size(peak)])
    steps = seeds * sum(horizon for _, horizon in seen)
    return (
        f"{_columns(rows)}\n\n{counted(len(design.cases), 'case')} of {counted(seeds, 'seed')}, "
        f"{steps:,} steps in all, about {memory.size(design.memory)} of memory "
        f"besides JAX's own"
    )


def catalogue() -> str:
    """The bundled experiments and classes."""
    experiments = [
        [f"  {name}", tomllib.loads(path.read_text(encoding="utf-8")).get("description", "")]
        for name, path in bundled_experiments().items()
    ]
    sections = [f"Experiments\n{_columns(experiments)}"]
    for heading, classes in (
        ("Environments", builtin_classes(on_env=True)),
        ("Reward laws, for reward_noise", LAWS),
        ("Learners", builtin_classes(on_env=False)),
    ):
        rows = []
        for name, cls in sorted(classes.items()):
            fields = [field for field in inspect.signature(cls).parameters if field != "outcomes"]
            rows.append([f"  {name}", ", ".join(fields)])
        sections.append(f"{heading}\n{_columns(rows)}")
    return "\n\n".join(sections)


def _uncertainty(model: SparseMDP, solved: Solved) -> float:
    """How far the gain may be off: it lies between min(Lh − h) and max(Lh − h), and was proved."""
    reached = ~np.isnan(solved.bias)
    gains = (action_values(model, np.nan_to_num(solved.bias)).max(1) - solved.bias)[reached]
    scale = model.within(reached).reward_scale
    rounding = 4 * np.finfo(float).eps * (scale + solved.span)
    return min(float(abs(gains - solved.gain).max() + rounding), ACCURACY * scale)


def _known(value: float, uncertainty: float, digits: int = 9) -> str:
    """The value without the digits that are smaller than its uncertainty."""
    if uncertainty > 0:
        value = round(float(value), -math.ceil(math.log10(2 * uncertainty)))
    return f"{value:z.{digits}g}"


def _hardness(measures: Hardness, of_bias: float, scale: float, slow: bool) -> list[list[str]]:
    gap = "none: every action is optimal"
    if math.isfinite(measures.min_gap):
        is_known = measures.min_gap > 10 * of_bias
        gap = _known(measures.min_gap, of_bias, 6) if is_known else f"under {11 * of_bias:.2g}"
    deviation = math.sqrt(measures.bias_variance)
    of_variance = of_bias * (2 * deviation + of_bias)
    facts = [
        ["ΣΓ(s, a)", str(measures.total_branching)],
        ["least gap", gap],
        ["largest bias variance", _known(measures.bias_variance, of_variance, 6)],
    ]
    if slow:
        reason = measures.why_no_log_constant
        constant = f"none: {reason}" if reason else f"{measures.log_constant:.6g}"
        facts.append(["K(M), Bernoulli rewards", constant])
        facts.append(["reciprocal gaps", f"{measures.reciprocal_gaps:.6g}"])
        facts.append(["value norm", _known(measures.value_norm, ACCURACY * scale, 6)])
    return facts


def solution(env: Environment, with_diameter: bool) -> str:
    """The constants of a finite MDP, and its optimal action and bias in each state."""
    solved, measures = solve(env), hardness(env)
    model = model_of(env)
    assert model.table is not None
    of_gain = _uncertainty(model.table.model, model.table.solution)
    of_bias = max(of_gain, ACCURACY * solved.span / 10)
    facts = [["states", str(env.num_states)]]
    if model.visible_states is not None:
        facts.append(["visible to learners", str(len(model.visible_states))])
    facts.append(["actions", str(env.num_actions)])
    facts.append(["gain", _known(solved.gain, of_gain)])
    facts.append(["bias span", _known(solved.span, of_bias)])
    if with_diameter:
        try:
            facts.append(["diameter", f"{measures.diameter:.6g}"])
        except Unsolved as error:  # The gain was proved, and is still worth printing.
            facts.append(["diameter", f"unknown: {error}"])
    facts.append(["Γ", str(measures.branching)])
    facts += _hardness(measures, of_bias, model.table.model.reward_scale, with_diameter)
    if model.reward_map and model.reward_map != (0, 1):
        offset, scale = model.reward_map
        of_unscaled = scale * of_gain + np.finfo(float).eps * abs(offset)
        facts += [
            ["rescaled", f"given reward = {offset:.9g} + {scale:.9g} × reward"],
            ["unscaled gain", _known(solved.unscaled_gain, of_unscaled)],
            ["unscaled bias span", _known(solved.unscaled_span, scale * of_bias)],
        ]
    states = model.names("state", env.num_states) or range(env.num_states)
    actions = model.names("action", env.num_actions) or range(env.num_actions)
    policy = [["state", "optimal action", "bias"]]
    for state, action, bias in zip(states, solved.policy.argmax(1), solved.bias, strict=True):
        if np.isnan(bias):
            policy.append([str(state), "-", "unreachable"])
        else:
            policy.append([str(state), str(actions[action]), _known(bias, of_bias, 6)])
    return f"{_columns(facts)}\n\n{_columns(policy)}"

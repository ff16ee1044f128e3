"""Warnings, before a study runs, of what is likely a slip."""

from collections import defaultdict
from collections.abc import Iterator

import jax

from scaljax.agents.base import EpisodicAgent
from scaljax.agents.known import asked_by
from scaljax.agents.psrl import TSDE
from scaljax.agents.restarted import learner_in
from scaljax.agents.spans import multiple_of_true
from scaljax.agents.stopping import has_vanishing_rule
from scaljax.core import programs
from scaljax.core.checks import counted, warn
from scaljax.envs.model import model_of
from scaljax.study.design import Design
from scaljax.study.jobs import Job


def warn_of_assumptions(design: Design) -> None:
    """One warning of each kind, which names the first case that it concerns."""
    messages: dict[str, list[str]] = defaultdict(list)
    first_jobs: dict[str, Job] = {}
    for case, horizon in zip(design.cases, design.horizons, strict=True):
        if case.job is None:
            continue
        first_jobs.setdefault(case.label, case.job)
        for kind, message in _warnings(case.job, horizon):
            messages[kind].append(f"{case.title}: {message}")
        for name, reason in case.job.metrics.lacking.items():
            message = f"{case.title}: the metric {name!r} is NaN, since {reason}"
            messages[f"{name} {reason}"].append(message)
        for obstacles in (trace.obstacles for trace in case.job.traces):
            if obstacles and not design.execution.is_batched:
                messages[obstacles] = [
                    f"because of {obstacles}, the seeds cannot step in vector lanes, and are "
                    f"slower on a CPU; the results are the same"
                ]
    if any(key.name == key.field == "horizon" for axis in design.axes for key in axis.columns):
        warn(
            f"grid: 'horizon' sets only the field of that name, and every case runs for "
            f"{design.request.horizon:,} steps; leave out the study's horizon to give each case "
            f"its own, or put agent_ or env_ in front of the key"
        )
    for label, job in first_jobs.items():
        if lacking := [name for name in design.request.keep if name in _lacks(job)]:
            warn(f"{label}: this learner has no {' or '.join(lacking)} for `keep` to return")
    for first, *others in messages.values():
        warn(f"{first} (and {counted(len(others), 'more case')})" if others else first)


def _warnings(job: Job, horizon: int) -> Iterator[tuple[str, str]]:
    """The kind and the text of each."""
    agent = learner_in(job.agent)
    if job.leaps and horizon > 10**10 and has_many_episodes(job):
        message = (
            "this learner begins over √T episodes, and each takes a leap of milliseconds, so a "
            "seed may take hours"
        )
        yield "episodes", message
    for message in job.prepared._warnings(job.env):
        yield f"{type(agent)} {message.split()[0]}", message
    model, known = model_of(job.env), asked_by(job.prepared)
    needs_all_states = agent.needs_finite_diameter and "support" not in known
    if needs_all_states and len(lost := model.unreachable_states):
        names = model.names("state", job.env.num_states) or range(job.env.num_states)
        name = names[lost[0]]
        message = (
            f"{len(lost)} of the MDP's states cannot be reached, such as {name!r}. This learner "
            f"needs a finite diameter, so its regret may grow linearly; use a learner that does "
            f"not, or TabularMDP(…, hide_unreachable=True)"
        )
        yield "unreachable", message
    if agent.assumes_bounded_rewards and "rewards" not in known and not job.env.bounded_rewards:
        message = "this learner's guarantee assumes rewards in [0, r_max], and these are unbounded"
        yield f"{type(agent)} unbounded", message
    if reason := model.why_unsolved:
        yield "unsolved", f"{reason}; reporting reward without regret"
        return
    bound = agent.settings().get("span")
    if multiple_of_true(bound) is not None:
        bound = job.prepared.settings().get("span")
    if isinstance(bound, float) and bound < (span := model.optimum.span) * (1 - 1e-9) - 1e-12:
        true_span = f"the MDP's true bias span {span:.6g}"
        yield "span", f"span = {bound:g} is under {true_span}, so the regret may grow linearly"


def _lacks(job: Job) -> list[str]:
    """The names in `keep` that the learner cannot supply."""
    agent = job.prepared
    with programs.settings():
        memory = jax.eval_shape(agent.init, job.abstract_problem())
        lacks = [] if jax.tree.leaves(memory) else ["memory"]
        if isinstance(agent, EpisodicAgent):
            return lacks
        q = jax.eval_shape(agent.action_values, memory)  # type: ignore[attr-defined]
    lacks.append("episodes")
    return [*lacks, "policy", "values"] if q is None else lacks


def has_many_episodes(job: Job) -> bool:
    """Whether it is known to begin √T episodes or more."""
    return isinstance(job.prepared, TSDE) or has_vanishing_rule(job.prepared)

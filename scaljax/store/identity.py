"""Describing learners and environments as plain data, and naming work by its digest."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy import sparse

from scaljax.agents.base import Agent
from scaljax.agents.restarted import Restarted, learner_in
from scaljax.agents.schedules import Schedule
from scaljax.core.parameters import UNSAID_AT_DEFAULT, Parameters, ships
from scaljax.envs.base import Environment
from scaljax.simulators.base import VERSIONS


def describe(value: Any, *, defaults: bool = True, opaque: list[Any] | None = None) -> Any:
    """JSON data for a value. Arrays enter by their content's digest.

    Whatever has no such description, such as a function, is appended to `opaque`.
    """

    def inner(item: Any) -> Any:
        return describe(item, defaults=defaults, opaque=opaque)

    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        content = hashlib.sha256(array.dtype.str.encode() + array.tobytes()).hexdigest()
        return {"shape": list(array.shape), "sha256": content}
    if sparse.issparse(value):
        return inner([*value.tocoo().coords, value.tocoo().data])
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, Schedule):
        return {"name": value.name, **inner(dict(value.arguments))}
    if isinstance(value, Restarted):  # Side by side, as the keys of a grid see the fields.
        return inner(value.agent) | {"restarted": True, "at": list(value.at)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        given = [field for field in dataclasses.fields(value) if field.init]
        values = {field.name: getattr(value, field.name) for field in given}
        values |= value._fields_in_effect() if isinstance(value, Environment) else {}
        fields = {
            field.name: inner(values[field.name])
            for field in given
            if not _is_left_out(values[field.name], field, defaults)
        }
        return _named(value) | fields
    if isinstance(value, Parameters):
        return _named(value)
    if opaque is not None:
        opaque.append(value)
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def described_in_full(agent: Agent) -> dict[str, Any]:
    """A learner for a manifest, with the fields that no digest holds at their defaults.

    A merge must tell a learner that has such a field from one that lacks it.
    """
    learner: Any = learner_in(agent)
    fields = dataclasses.fields(learner) if dataclasses.is_dataclass(learner) else ()
    unsaid = [field.name for field in fields if field.metadata.get(UNSAID_AT_DEFAULT)]
    return describe(agent) | {name: describe(getattr(learner, name)) for name in unsaid}


def _named(thing: object) -> dict[str, Any]:
    """The name that an experiment file would use, and any version after the first."""
    cls = type(thing)
    name = cls.__name__ if ships(cls) else f"{cls.__module__}:{cls.__qualname__}"
    version = getattr(thing, "stream_version", 1)
    return {"name": name} | ({} if version == 1 else {"stream_version": version})


def _is_left_out(value: Any, field: dataclasses.Field[Any], defaults: bool) -> bool:
    if field.metadata.get(UNSAID_AT_DEFAULT):
        return type(value) is type(field.default) and value == field.default
    if defaults:
        return False
    plain = value is None or isinstance(value, int | float | str)
    return plain and isinstance(field.default, int | float | str | None) and value == field.default


def identity(
    agent: object, env: object, code: str, method: str, corrections: Sequence[str] = ()
) -> tuple[str, list[Any]]:
    """The digest of all that a seed's trajectory depends on, and the fields that it cannot cover.

    Fields at their defaults, and first versions, are left out, so that a release can add one
    without orphaning work. So are `corrections`, for the runs that none has changed.
    """
    opaque: list[Any] = []
    parts = describe([agent, env], defaults=False, opaque=opaque)
    simulator = VERSIONS[method] if method == "step" else [method, VERSIONS[method]]
    whole = [simulator, parts, code, list(map(id, opaque)), *sorted(corrections)]
    return name_of(whole), opaque


def name_of(description: Any) -> str:
    """A digest of JSON data, such as `describe` gives."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:24]


def with_metrics(job: str, metrics: Any) -> str:
    """The name of a job's work when it records the metrics that this JSON data describes."""
    return f"{job}-{name_of(metrics)}"


def without_metrics(job: str) -> str:
    """The part of a job's name that its trajectories depend on."""
    return job.partition("-")[0]

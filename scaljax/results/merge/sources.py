"""A study as `merge` sees it: what each of its labels stands for, and the job of each case."""

import dataclasses
import json
import os
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from scaljax.results.load import load
from scaljax.results.merge.rounding import respelled, spellings
from scaljax.store.identity import describe, without_metrics
from scaljax.store.manifest import UNLABELLED, Manifest
from scaljax.study.classes import builtin_classes
from scaljax.study.grid import Key, labels_for

Entry = TypeVar("Entry")
Point = dict[str, Any]
"""The described value of each key of an axis."""


class Source:
    """One of the studies to merge. It may be a selection of what its manifest describes."""

    def __init__(self, name: str, results: xr.Dataset) -> None:
        self.name, self.results = name, results
        self.manifest = manifest = Manifest.read(results)

        # The position in the manifest of each label that is here.
        places = [self._places("agent", list(manifest.agents)), [0]]
        env_labels = [UNLABELLED]
        if manifest.has_env_dimension:
            places[1], env_labels = self._places("env", list(manifest.envs)), self._labels("env")
        agent_origins = _origins(self._labels("agent"), manifest.agents, places[0])
        env_origins = _origins(env_labels, manifest.envs, places[1])

        agents = _relabelled(manifest.agents, agent_origins)
        self.agents = {x: manifest.as_run(_completed(agent)) for x, agent in agents.items()}
        self.given_envs = _relabelled(manifest.envs, env_origins)
        self.envs = {x: _completed(env) for x, env in self.given_envs.items()}
        self.methods = {x: manifest.method_of(old) for x, old in agent_origins.items()}
        self.tuning = _relabelled(manifest.tuning, agent_origins)
        self.agent_corrections = _relabelled(manifest.agent_corrections, agent_origins)
        self.env_corrections = _relabelled(manifest.env_corrections, env_origins)

        self.axes: dict[str, list[Point]] = {}
        self.value_labels: dict[str, Any] = {}
        """The label of each grid value, by its JSON."""
        shape = [len(manifest.agents), len(manifest.envs)]
        for axis, columns in manifest.grid.items():
            shape.append(len(next(iter(columns.values()))))
            places.append(self._axis(axis, columns, shape[-1]))
        jobs = [job and without_metrics(job) for job in manifest.jobs]
        self.jobs = np.array(jobs, object).reshape(shape)[np.ix_(*places)]
        """[agent, env, *axes], with None for a case that was skipped."""
        self.sizes = dict(zip(["agent", "env", *self.axes], self.jobs.shape, strict=True))
        """The dimensions of `jobs`. The results lack those that were selected away."""
        self.ran = [x for x, jobs in zip(self.agents, self.jobs, strict=True) if any(jobs.flat)]
        """The learners that have some case which was not skipped."""
        self.keys = {name: Key(name, *manifest.field_of(name)) for name in manifest.keys}

    def setting(self, place: tuple[int, ...]) -> str:
        """What tuning chose for the case at this place in `jobs`, if anything."""
        settings = self.results.coords.get("setting", xr.DataArray(""))
        case = dict(zip(self.sizes, place, strict=True))
        return settings.isel(case, missing_dims="ignore").item()

    def _labels(self, dim: str) -> list[Any]:
        if dim not in self.results.coords or not self.results[dim].size:
            raise ValueError(f"{self.name} has lost its {dim!r}; select without drop=True")
        return np.atleast_1d(self.results[dim]).tolist()

    def _places(self, dim: str, known: list[Any], renames: bool = True) -> list[int]:
        labels = self._labels(dim)
        places = {label: place for place, label in enumerate(known)}
        new, gone = [x for x in labels if x not in places], [*places.keys() - set(labels)]
        if renames and len(new) == len(gone) == 1:
            places[new.pop()] = places[gone[0]]
        if new or len(set(labels)) < len(labels):
            raise ValueError(
                f"{self.name}: its manifest does not say what {dim} {(new or labels)[0]!r} "
                f"is; merge the studies as scaljax returned them"
            )
        return [places[label] for label in labels]

    def _axis(self, axis: str, columns: dict[str, list[Any]], length: int) -> list[int]:
        values = columns.get(axis, [*range(length)])
        # The label of a schedule or a tuple cannot be worked out from its description.
        if any(isinstance(value, dict | list) for value in values):
            if len(self._labels(axis)) != length:
                raise ValueError(f"{self.name}: merge it first, and then select along {axis!r}")
            places = [*range(length)]
        else:
            places = self._places(axis, labels_for(values).tolist(), renames=False)
        self.axes[axis] = [{key: some[i] for key, some in columns.items()} for i in places]
        for key in columns.keys() & self.results.coords.keys():
            for point, label in zip(self.axes[axis], self._labels(key), strict=True):
                self.value_labels[json.dumps(point[key])] = label
        return places


def _origins(labels: list[str], known: Iterable[str], places: list[int]) -> dict[str, str]:
    """For each label of the results, the label in their manifest, since a user may rename one."""
    originals = list(known)
    return {label: originals[place] for label, place in zip(labels, places, strict=True)}


def _relabelled(entries: dict[str, Entry], origins: dict[str, str]) -> dict[str, Entry]:
    return {label: entries[old] for label, old in origins.items() if old in entries}


def sources_of(studies: Iterable[Any]) -> list[Source]:
    """Datasets and folders, with one spelling for values that differ only by rounding."""
    named = [
        (os.fspath(study), load(study))
        if isinstance(study, str | os.PathLike)
        else (f"study {number}", study)
        for number, study in enumerate(studies, 1)
    ]
    for name, results in named:
        _check(name, results)
    new = spellings([Manifest.read(results) for _, results in named])
    return [Source(name, respelled(results, new)) for name, results in named]


def _check(name: str, results: Any) -> None:
    if not isinstance(results, xr.Dataset):
        hint = "; pass its .results or its .trials" if hasattr(results, "trials") else ""
        raise ValueError(
            f"{name} must be a Dataset or a folder, not a {type(results).__name__}{hint}"
        )
    if not Manifest.read(results).jobs:
        raise ValueError(f"{name} lacks the attributes that scaljax gives to its results")
    if "unconverged_plans" in results and (results["unconverged_plans"] > 0).any():
        raise ValueError(
            f"in {name} an earlier release played plans that had not converged; run that study "
            f"again, which recomputes only the files concerned"
        )
    for dim in ("seed", "time"):
        if dim not in results.indexes or not results.sizes[dim]:
            raise ValueError(
                f"{name} has lost its dimension {dim!r}; select with a list, as in sel({dim}=[…])"
            )
        if not results.indexes[dim].is_unique:
            raise ValueError(f"{name} repeats a {dim}; merge the studies that it is made of")


def _completed(description: Any) -> Any:
    """With the fields that a built-in class has gained since the study ran, at their defaults."""
    if isinstance(description, list):
        return list(map(_completed, description))
    if not isinstance(description, dict):
        return description
    cls = (builtin_classes(True) | builtin_classes(False)).get(str(description.get("name")))
    fields = dataclasses.fields(cls) if cls else ()
    gained = {
        field.name: describe(field.default)
        for field in fields
        if field.init and field.default is not dataclasses.MISSING and field.name not in description
    }
    return {name: _completed(value) for name, value in description.items()} | gained

"""The cases of several studies side by side, and the conflicts between their manifests."""

import json
import math
from collections.abc import Collection, Sequence
from itertools import product
from typing import Any

import numpy as np

from scaljax.core.checks import warn
from scaljax.results.merge.rounding import ROUNDED
from scaljax.results.merge.sources import Point, Source
from scaljax.store.manifest import UNLABELLED, VARIES, Description, Manifest, Tuning
from scaljax.study.grid import Key, labels_for, require_few_cases
from scaljax.study.spaces import LEARNER, is_number


def conflict(first: Source, second: Source, reason: str) -> ValueError:
    """The error for two studies that cannot both be right under the same labels."""
    return ValueError(f"cannot merge {first.name} and {second.name}: {reason}")


class Union:
    """The merged array [agent, env, *axes], and where each source's cases lie in it."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self._join_keys()
        self._join_agents()
        self._join_envs()
        self.axes = {axis: self._points(axis) for axis in self.columns}
        self.grid = {
            axis: {key: [point[key] for point in points] for key in self.columns[axis]}
            for axis, points in self.axes.items()
        }
        self.sizes = {"agent": len(self.agents), "env": len(self.envs)}
        self.sizes |= {axis: len(points) for axis, points in self.axes.items()}
        require_few_cases(math.prod(self.sizes.values()))
        self.moves = {source: self._moves(source) for source in sources}
        """For each source, rows of positions along its own `dims`, and rows of merged ones."""
        self._join_jobs()

    @property
    def env_dims(self) -> list[str]:
        """The dimensions along which the environment changes."""
        moving = (a for a, keys in self.columns.items() if any(self.keys[k].on_env for k in keys))
        return ["env", *moving]

    def coordinates(self) -> dict[str, tuple[str, Any]]:
        """The labels of the cases."""
        coords: dict[str, tuple[str, Any]] = {"agent": ("agent", list(self.agents))}
        if self.has_env_dimension:
            coords["env"] = "env", list(self.envs)
        labels = {
            text: label for source in self.sources for text, label in source.value_labels.items()
        }
        for axis, columns in self.grid.items():
            coords[axis] = axis, np.arange(self.sizes[axis])
            for key, values in columns.items():
                values = [
                    labels.get(json.dumps(v), json.dumps(v)) if isinstance(v, dict | list) else v
                    for v in values
                ]
                coords[key] = axis, labels_for(values)
        return coords

    def manifest(self) -> Manifest:
        """The manifest of the merged study, without its corrections."""
        parts = [source.manifest for source in self.sources]
        windows = [part.window for part in parts if part.window]
        return Manifest(
            horizon=(max if parts[0].own_horizons else min)(part.horizon for part in parts),
            own_horizons=parts[0].own_horizons,
            agents=self.agents,
            envs={self.stored_label(label): env for label, env in self.envs.items()},
            grid=self.grid,
            spaces=self.spaces,
            tuning={
                label: Tuning(space=own["space"], seeds=own["seeds"], per=self._tuned_apart(label))
                for label, own in self.tuning.items()
            },
            keep=list(dict.fromkeys(name for part in parts for name in part.keep)),
            keep_at=sorted({time for part in parts for time in part.keep_at}),
            window=[min(map(min, windows)), max(map(max, windows))] if windows else None,
            method=", ".join(sorted(set(self.methods.values()))),
            jobs=self.jobs.ravel().tolist(),
            methods=self.methods,
            grid_fields={name: (key.on_env, key.field) for name, key in self.keys.items()},
            merged_from=[original for part in parts for original in part.merged_from or [part]],
        )

    def stored_label(self, env: str) -> str:
        """An environment's label in the manifest."""
        return env if self.has_env_dimension else UNLABELLED

    def title(self, place: dict[str, int]) -> str:
        """The labels at these positions."""
        coords = self.coordinates()
        return ", ".join(f"{d}={coords[d][1][i]}" for d, i in place.items() if d in coords)

    def _join_keys(self) -> None:
        self.columns: dict[str, list[str]] = {}
        self.keys: dict[str, Key] = {}
        seen: dict[Any, tuple[Source, Any]] = {}
        for source in self.sources:
            for axis, (point, *_) in source.axes.items():
                keys = [source.keys[name] for name in point]
                form = axis, set(keys)
                for name in (axis, *point, *((key.on_env, key.field) for key in keys)):
                    first, other = seen.setdefault(name, (source, form))
                    if other != form:
                        raise conflict(
                            first,
                            source,
                            f"their grids' dimensions {other[0]!r} and {axis!r} share a key or a "
                            f"field, but are not made of the same keys",
                        )
                self.columns.setdefault(axis, list(point))
                self.keys |= {key.name: key for key in keys}

    def _swept(self, on_env: bool) -> set[str]:
        return {key.field for key in self.keys.values() if key.on_env == on_env}

    def _join_agents(self) -> None:
        self.agents: dict[str, Description] = {}
        self.methods: dict[str, str] = {}
        self.tuning: dict[str, Tuning] = {}
        self.spaces: dict[str, dict[str, list[Any]]] = {}
        swept = self._swept(on_env=False)
        owners: dict[str, Source] = {}
        for source in self.sources:
            self.agents |= {label: {} for label in source.agents if label not in self.agents}
            for label in source.ran:
                self._admit(label, owners.setdefault(label, source), source, swept)
            for learner, space in source.manifest.spaces.items():
                for field, values in space.items():
                    known = self.spaces.setdefault(learner, {}).setdefault(field, [])
                    known += [value for value in values if value not in known]
        for source in self.sources:  # A learner that was skipped everywhere conflicts with nothing.
            for label, agent in source.agents.items():
                self.agents[label] = self.agents[label] or agent
                self.methods.setdefault(label, source.methods[label])
        for source in self.sources:
            own = list(source.manifest.spaces.values())
            own += [tuning["space"] for tuning in source.tuning.values()]
            if both := swept.intersection(field for space in own for field in space):
                raise ValueError(
                    f"cannot merge {source.name}: {min(both)!r} is in a learner's own grid there, "
                    f"and in the grid of all learners in another study"
                )
        self._check_spaces(swept)

    def _admit(self, label: str, first: Source, source: Source, swept: set[str]) -> None:
        what, agent = f"learner {label!r}", source.agents[label]
        if (method := source.methods[label]) != self.methods.setdefault(label, method):
            reason = f"method {self.methods[label]!r} in one and {method!r} in the other"
            raise conflict(first, source, f"{what} has {reason}; give one another label")
        tuned: Collection[str] = ()
        if tuning := source.tuning.get(label):
            if label in self.tuning:
                tuned = tuning["space"].keys()
            earlier = self.tuning.setdefault(label, tuning)
            for name in ("space", "seeds"):
                if tuning[name] != earlier[name]:
                    reason = f"{name} {earlier[name]} in one and {tuning[name]} in the other"
                    raise conflict(first, source, f"{what} was tuned on the {reason}")
        known = self.agents[label] or agent
        _require_same(first, source, what, known, agent, {*swept, *tuned})
        self.agents[label] = known | {name: VARIES for name in tuned if known[name] != agent[name]}

    def _check_spaces(self, swept: set[str]) -> None:
        """The points of one learner's own grid must agree in the fields that it leaves alone."""
        seen: dict[str, tuple[Source, Description]] = {}
        for source in (source for source in self.sources if source.manifest.spaces):
            learners = np.atleast_1d(source.results.coords.get(LEARNER, list(source.agents)))
            for learner, agent in zip(learners.tolist(), source.agents.values(), strict=True):
                first, known = seen.setdefault(learner, (source, agent))
                free = {*swept, *self.spaces.get(learner, ())}
                _require_same(first, source, f"learner {learner!r}", known, agent, free)

    def _join_envs(self) -> None:
        """An environment without a label takes that of its like, or else gets one by its class."""
        swept = self._swept(on_env=True)
        labelled = [source for source in self.sources if source.manifest.has_env_dimension]
        bare = [source.envs[UNLABELLED] for source in self.sources if source not in labelled]
        owners: dict[str, Source] = {}
        envs: dict[str, Description] = {}
        for source in labelled:
            for label, env in source.envs.items():
                first, known = owners.setdefault(label, source), envs.setdefault(label, env)
                _require_same(first, source, f"environment {label!r}", known, env, swept)
        self.own_labels: dict[Source, dict[str, str]] = {}
        """For each source, the merged label of each of its environments, mapped to its own."""
        for source in self.sources:
            if source in labelled:
                self.own_labels[source] = {label: label for label in source.envs}
                continue
            env = source.envs[UNLABELLED]
            if alike := [label for label in envs if not _differences(envs[label], env, swept)]:
                label = alike[0]
            else:
                rivals = [e for e in (*bare, *envs.values()) if e["name"] == env["name"]]
                fields = dict.fromkeys(f for e in rivals for f in _differences(e, env, swept))
                label = _new_label(env, fields, envs)
                envs[label] = env
            self.own_labels[source] = {label: UNLABELLED}
        self.envs = {label: envs[label] for labels in self.own_labels.values() for label in labels}
        self.has_env_dimension = len(envs) > 1 or bool(labelled)

    def _implied(self, axis: str, agent: Description, env: Description) -> Point:
        """Where a case lies along an axis that its study lacks, as far as it has those fields."""
        keys = (self.keys[name] for name in self.columns[axis])
        things = ((key, env if key.on_env else agent) for key in keys)
        held = ((key, thing[key.field]) for key, thing in things if key.field in thing)
        return {key.name: self._as_swept(axis, key.name, value) for key, value in held}

    def _as_swept(self, axis: str, key: str, value: Any) -> Any:
        """A field such as `at` holds a list, where a grid may give its one entry alone."""
        if not isinstance(value, list) or len(value) != 1:
            return value
        given = [point[key] for source in self.sources for point in source.axes.get(axis, ())]
        return value if value in given or all(isinstance(v, list) for v in given) else value[0]

    def _points(self, axis: str) -> list[Point]:
        keys = self.columns[axis]
        points: list[Point] = []
        rising = True
        owners: dict[Any, Source] = {}
        for source in self.sources:
            pairs = product(source.agents.values(), source.envs.values())
            some = source.axes.get(axis) or [self._implied(axis, *pair) for pair in pairs]
            for point in some:
                if len(point) < len(keys) or point in points:
                    continue
                label = point.get(axis, len(points))
                if not is_number(label):
                    label = json.dumps(label)
                if label in owners:
                    reason = f"{axis}={label} moves with other values in each, such as {point}"
                    raise conflict(owners[label], source, reason)
                owners[label] = source
                points.append(point)
            own = [point[keys[0]] for point in source.axes.get(axis, ())]
            rising = rising and all(map(is_number, own)) and own == sorted(own)
        if rising and all(is_number(point[keys[0]]) for point in points):
            points.sort(key=lambda point: point[keys[0]])
        return points

    def _moves(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """A learner that lacks a key's field is copied along that key, as `sweep` does."""
        agents = {label: i for i, label in enumerate(self.agents)}
        envs = [list(self.envs).index(label) for label in self.own_labels[source]]
        given = {a: [self.axes[a].index(p) for p in points] for a, points in source.axes.items()}
        starts, ends = [], []
        for (a, (label, agent)), (e, env) in product(
            enumerate(source.agents.items()), enumerate(source.envs.values())
        ):
            options = {"agent": [agents[label]], "env": [envs[e]]}
            for axis in self.axes.keys() - given.keys():
                implied = self._implied(axis, agent, env)
                options[axis] = [i for i, p in enumerate(self.axes[axis]) if p | implied == p]
                if not options[axis]:
                    raise ValueError(
                        f"cannot merge {source.name}: {label} has {implied}, which is at no point "
                        f"of the dimension {axis!r}"
                    )
            for place in np.ndindex(source.jobs.shape[2:]):
                options |= {axis: [given[axis][i]] for axis, i in zip(given, place, strict=True)}
                for end in product(*(options[dim] for dim in self.sizes)):
                    starts.append((a, e, *place))
                    ends.append(end)
        return np.array(starts), np.array(ends)

    def _tuned_apart(self, label: str) -> list[str]:
        """The dimensions along which a learner's choices were made apart."""
        sources = [source for source in self.sources if label in source.tuning]
        per = {dim for source in sources for dim in source.tuning[label]["per"]}
        # Selections of one tuning share its choice.
        if any(source.manifest != sources[0].manifest for source in sources):
            for axis, dim in enumerate(self.sizes):
                if len({frozenset(self.moves[source][1][:, axis]) for source in sources}) > 1:
                    per.add(dim)
        return [dim for dim in self.sizes if dim in per - {"agent"}]

    def _join_jobs(self) -> None:
        """A job's name also covers the code of users' classes, which no manifest shows."""
        self.jobs = np.full(list(self.sizes.values()), None, object)
        owners: dict[tuple[int, ...], tuple[Source, tuple[int, ...]]] = {}
        doubts = []
        for source, (starts, ends) in self.moves.items():
            for start, end in zip(map(tuple, starts), map(tuple, ends), strict=True):
                if (job := source.jobs[start]) is None:
                    continue
                first, origin = owners.setdefault(end, (source, start))
                known = self.jobs[end] or job
                rounded = any(name.startswith(ROUNDED) for name in (job, known))
                self.jobs[end] = job if known.startswith(ROUNDED) else known
                if job.removeprefix(ROUNDED) == known.removeprefix(ROUNDED):
                    continue
                case = self.title(dict(zip(self.sizes, end, strict=True)))
                one, other = first.setting(origin), source.setting(start)
                if one and other and one != other:
                    reason = f"was tuned to {one} in one and to {other} in the other"
                    raise conflict(first, source, f"the case {case} {reason}")
                versions = {s.results.attrs.get("jax_version") for s in (first, source)}
                agent = list(source.agents.values())[start[0]]
                env = list(source.envs.values())[start[1]]
                has_own_class = ":" in agent["name"] or ":" in env["name"]  # "module:Class".
                if has_own_class and len(versions) > 1:
                    doubts.append(f"{case} ran under two versions of JAX")
                elif has_own_class and rounded:
                    doubts.append(f"{case} ran with settings that differ by rounding")
                elif not rounded:
                    reason = (
                        "differs in its tuned values, its code, a function that it holds or a "
                        "correction that one release has and the other lacks (if so, run the "
                        "earlier study again in its folder)"
                    )
                    raise conflict(first, source, f"the case {case} {reason}")
        if doubts:
            warn(f"{doubts[0]}, so nothing shows that the code of your class was the same in both")


def _differences(first: Description, second: Description, free: Collection[str]) -> list[str]:
    def differs(name: str) -> bool:
        # A user's class may have inherited a field since a study ran, whose default is empty.
        if name in first and name in second:
            return first[name] != second[name]
        return (first | second)[name] not in (None, [])

    return [name for name in first | second if name not in free and differs(name)]


def _require_same(
    first: Source, second: Source, what: str, a: Description, b: Description, free: Collection[str]
) -> None:
    if differences := _differences(a, b, free):
        name = differences[0]
        values = f"{a.get(name)!r} in one and {b.get(name)!r} in the other"
        field = "the class" if name == "name" else name
        raise conflict(first, second, f"{what} has {field} {values}; give one another label")


def _new_label(env: Description, fields: Collection[str], taken: Collection[str]) -> str:
    name = env["name"].rpartition(":")[2]
    plain = [f"{f}={env.get(f)!r}" for f in fields if not isinstance(env.get(f), dict | list)]
    label = f"{name}({', '.join(plain)})" if plain else name
    numbered = (f"{label} {number}" for number in range(2, len(taken) + 3))
    return next(option for option in (label, *numbered) if option not in taken)

"""The argument `metrics`, checked."""

from collections.abc import Collection, Mapping
from typing import Any

from scaljax import metrics as ready
from scaljax.core.checks import unknown
from scaljax.engine.recording.metrics import Metric
from scaljax.engine.recording.recorders import reserved_names
from scaljax.study.spaces import TAKEN

READY = {
    function.__name__: function for function in (ready.optimism, ready.covered, ready.policy_gain)
}


def ready_metric(name: str) -> Any:
    """A function of `scaljax.metrics`."""
    if name not in READY:
        raise unknown("metric", name, READY)
    return READY[name]


def metrics_of(given: Any) -> dict[str, Metric]:
    """From a mapping, or from one or several metrics that go by the names of their functions."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        metrics = {name: _metric(value) for name, value in given.items()}
    else:
        metrics = {}
        for value in given if isinstance(given, list | tuple) else [given]:
            metric = _metric(value)
            name = getattr(metric.function, "__name__", "")
            if not name.isidentifier() or name in metrics:
                raise ValueError(
                    f"metrics: {metric.function!r} has no name of its own; give one, as in "
                    f'metrics={{"name": …}}'
                )
            metrics[name] = metric
    for name in metrics:
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"metrics: {name!r} cannot name a variable; use a plain word")
    kept = [f"episode_{name}" for name, metric in metrics.items() if metric.keep]
    of_memory = [name for name in metrics if name.partition("_")[0] == "memory"]
    taken = {*reserved_names(), *TAKEN, "reward_shift", *of_memory}
    require_free([*metrics, *kept], taken, "the results use")
    require_free(kept, metrics, "another metric uses")
    return metrics


def require_free(names: Collection[str], taken: Collection[str], by: str) -> None:
    """Refuse a metric's variable whose name is taken."""
    for name in names:
        if name in taken:
            raise ValueError(f"metrics: {by} the name {name!r} already; choose another")


def _metric(value: Any) -> Metric:
    if isinstance(value, Metric):
        return value
    if not isinstance(value, str) and not callable(value):
        raise ValueError(f"metrics must be made of functions or Metric objects, not {value!r}")
    return Metric(ready_metric(value) if isinstance(value, str) else value)

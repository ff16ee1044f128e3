"""How a failed seed shows in results that have lost their `failed_at`."""

from __future__ import annotations

from scaljax.core.deferred import xr


def curves_of(results: xr.Dataset) -> list[str]:
    """Those of its variables that a seed has at every time until it fails."""
    return [name for name in ("reward", "regret", "gap_regret") if name in results]


def lacks_every_curve(results: xr.Dataset) -> xr.DataArray:
    """Where a seed has none of them. One that has not failed may lack some, after a merge."""
    return results[curves_of(results)].isnull().to_dataarray().all("variable")

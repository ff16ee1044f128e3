"""How much memory there is, and refusing work that needs more."""

from pathlib import Path

import psutil


def available() -> int:
    """Bytes that this process can still take, within its container's or batch job's limit."""
    limits = [psutil.virtual_memory().available]
    membership = Path("/proc/self/cgroup")
    if membership.exists():
        group = Path(membership.read_text().strip().rpartition("::")[2].lstrip("/"))
        for folder in (group, *group.parents):
            limit = Path("/sys/fs/cgroup") / folder / "memory.max"
            if limit.exists() and (text := limit.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def size(count: float) -> str:
    """A number of bytes, for people."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


def require(needed: float, what: str, advice: str) -> None:
    """Raise unless `needed` bytes are free."""
    if needed > 10**7 and needed > (free := available()):
        raise ValueError(
            f"{what} would need about {size(needed)} of memory and {size(free)} is free; {advice}"
        )

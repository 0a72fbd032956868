"""This process's share of the machine, which a container or a batch job may have limited."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroups 2 and 1


def cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def host_memory() -> int:
    """Find the bytes allowed. Dask's `memory_limit` misses nested cgroups and `ulimit`."""
    return min([psutil.virtual_memory().total, *_cgroup_limits(), *_room_under_rlimits()])


def _cgroup_limits() -> Iterator[int]:
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _LIMIT_FILES:
            own = PurePosixPath(name.lstrip("/"))
            for group in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # not mounted, or "max"
                    yield int(
                        (_CGROUPS / controller / group / _LIMIT_FILES[controller]).read_text()
                    )


def _room_under_rlimits() -> Iterator[int]:
    """Yield what `ulimit` leaves, after the large share that JAX and its threads reserve."""
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield max(limit - taken, 0)

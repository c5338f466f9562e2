"""How much memory the process may have. Linux grants more, and then ends the process."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PHYSICAL_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _container_limits(groups: Path, mount: Path) -> Iterator[tuple[int, Path]]:
    """Yields the limits of the process's control group and of those above it, in either version,
    each with the file that tells the group's use."""
    with suppress(OSError):
        for line in groups.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            file = "memory.limit_in_bytes" if controller else "memory.max"
            for group in (Path(name), *Path(name).parents) if controller in ("", "memory") else ():
                folder = mount / controller / group.relative_to("/")
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((folder / file).read_text()), folder / "memory.stat"


_LIMITS = [
    (limit, statistics)
    for limit, statistics in _container_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    if limit < _PHYSICAL_BYTES
]
MACHINE_BYTES = min([_PHYSICAL_BYTES, *(limit for limit, _ in _LIMITS)])


def free_bytes() -> int:
    """Returns what all processes together have left, of the machine and of the container."""
    available = _counters(Path("/proc/meminfo")).get(b"MemAvailable:")
    free = MACHINE_BYTES if available is None else 1024 * int(available)
    return min([free, *(limit - _held_bytes(statistics) for limit, statistics in _LIMITS)])


def _held_bytes(statistics: Path) -> int:
    """Returns what a control group holds, but for cached files, which the system can drop."""
    counters = _counters(statistics)
    names = (b"anon", b"shmem") if b"anon" in counters else (b"total_rss", b"total_shmem")
    return sum(int(counters.get(name, 0)) for name in names)


def _counters(file: Path) -> dict[bytes, bytes]:
    with suppress(OSError):
        return dict(re.findall(rb"(?m)^(\S+) +(\d+)", file.read_bytes()))
    return {}

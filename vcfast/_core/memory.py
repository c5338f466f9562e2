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
    available = _counter(_read("/proc/meminfo"), b"MemAvailable:")
    free = MACHINE_BYTES if available is None else 1024 * available
    return min([free, *(limit - _held_bytes(statistics) for limit, statistics in _LIMITS)])


def _held_bytes(statistics: Path) -> int:
    """Returns what a control group holds, but for cached files, which the system can drop."""
    text = _read(statistics)
    names = (b"total_rss", b"total_shmem") if b"total_rss" in text else (b"anon", b"shmem")
    return sum(_counter(text, name) or 0 for name in names)


def _counter(text: bytes, name: bytes) -> int | None:
    match = re.search(rb"\n%b +(\d+)" % name, b"\n" + text)
    return int(match[1]) if match else None


def _read(path: Path | str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(2**14)
    return b""

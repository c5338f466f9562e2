"""How much memory the process may have. Linux grants more, and then ends the process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def _container_limits(groups: Path, mount: Path) -> Iterator[int]:
    """Yields the limits of the process's control group and of those above it, in either version."""
    with suppress(OSError):
        for line in groups.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            file = "memory.limit_in_bytes" if controller else "memory.max"
            for folder in (Path(name), *Path(name).parents) if controller in ("", "memory") else ():
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((mount / controller / folder.relative_to("/") / file).read_text())


MACHINE_BYTES = min(
    [
        os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES,
        *_container_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")),
    ]
)


def free_bytes() -> int:
    """Leaves out what this process holds, but for mapped files, which the system can drop."""
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, mapped, *_ = map(int, file.read(256).split())
        return MACHINE_BYTES - (resident - mapped) * _PAGE_BYTES
    return MACHINE_BYTES

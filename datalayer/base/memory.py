"""How much memory this process may use."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


def memory_limit_bytes(proc: Path = Path("/proc/self")) -> int:
    """The machine's RAM, or the limit of this process's control group or of an ancestor, if that is less."""
    limits = (int(text) for path in _limit_files(proc) if (text := _read(path).strip()).isdigit())
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _limit_files(proc: Path) -> Iterator[Path]:
    groups = {}
    for line in _read(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(proc / "mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        if (kind := file_system.partition(" ")[0]) not in groups:
            continue
        # A container's mount begins at its own group, and hides those above.
        root, folder = mount.split(" ")[3:5]
        inside = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else PurePosixPath()
        for group in (inside, *inside.parents):
            yield Path(folder, group, _LIMIT_FILES[kind])


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""

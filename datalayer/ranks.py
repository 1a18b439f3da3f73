"""A process's rank, as its launcher left it in the environment."""

import os

from datalayer.errors import UsageError

# Horovod with Gloo, torchrun, and Horovod with Open MPI or MPICH.
_VARIABLES = (
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)


def rank_and_size() -> tuple[int, int]:
    """(0, 1) for a process that no launcher started."""
    found = {names: _read(*names) for names in _VARIABLES if any(map(os.environ.get, names))}
    if len(set(found.values())) > 1:
        told = "; ".join(
            f"{' and '.join(names)} say {rank} of {size}" for names, (rank, size) in found.items()
        )
        raise UsageError(f'rank="auto" found launchers that disagree: {told}. Pass rank and world_size.')
    return next(iter(found.values()), (0, 1))


def _read(rank_name: str, size_name: str) -> tuple[int, int]:
    rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise UsageError(
            f'rank="auto" found {rank_name}={rank!r} and {size_name}={size!r}, but needs a rank below a '
            "size. Correct or unset them, or pass rank and world_size."
        )
    return int(rank), int(size)

"""A process's rank, as PyTorch's process group or the launcher reports it."""

import os
import sys
from multiprocessing import context
from typing import Any

from datalayer.base.arguments import whole_number
from datalayer.base.callers import calling_frame
from datalayer.errors import UsageError

_TORCHRUN = ("RANK", "WORLD_SIZE")
_MPICH = ("PMI_RANK", "PMI_SIZE")
_VARIABLES = (
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    _TORCHRUN,
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    _MPICH,
)
# Slurm numbers the steps that srun did not start, such as salloc's shell, from here on.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


class Ranks:
    """A stream's `rank` and `world_size` arguments. "auto" is looked up at each use, and never kept.

    So a stream may be made before the process group, or in the process that will start the ranks.
    """

    def __init__(self, rank: Any = None, world_size: Any = None) -> None:
        self.is_default = rank is None and world_size is None
        self.is_auto = any(isinstance(value, str) and value == "auto" for value in (rank, world_size))
        self._given = (0, 1)
        self._parents_group: tuple[int, int] | None = None
        if not self.is_auto:
            size = whole_number("world_size", 1 if world_size is None else world_size, 1, 2**31)
            self._given = whole_number("rank", 0 if rank is None else rank, 0, size - 1), size
        elif rank not in ("auto", 0, None) or world_size not in ("auto", 1, None):
            raise UsageError('"auto" sets both rank and world_size. Give either that, or two numbers.')

    def __getstate__(self) -> dict[str, Any]:
        # A spawned DataLoader worker has no process group of its own.
        is_spawning = context.get_spawning_popen() is not None
        return vars(self) | {"_parents_group": self.group if is_spawning else None}

    @property
    def group(self) -> tuple[int, int] | None:
        """The rank and size in torch.distributed, if that is initialised."""
        distributed = sys.modules.get("torch.distributed")
        if distributed is not None and distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self._parents_group

    @property
    def has_peers(self) -> bool:
        """Whether other running processes read the other shares, as far as one can tell."""
        return self.get()[1] > 1 and (self.is_auto or self.group is not None)

    def get(self) -> tuple[int, int]:
        if not self.is_auto:
            return self._given
        if (group := self.group) is not None:
            return group
        found = _from_launcher()
        if sign := _sign_of_other_processes(found):
            raise UsageError(
                f'rank="auto" found signs of several processes ({sign}), but no rank. Use the stream only '
                "after torch.distributed is initialised (in Lightning: from setup() on), or pass rank and "
                "world_size."
            )
        return found or (0, 1)

    def size_for_now(self) -> int:
        """As `get`, but without an error where a process group may yet come and settle it."""
        if self.is_auto and self.group is None and _group_may_come():
            return 1
        return self.get()[1]

    def refuse_default_in_a_group(self) -> None:
        if self.is_default and (group := self.group) is not None and group[1] > 1:
            raise UsageError(
                f"This is one of {group[1]} processes in torch.distributed, but the stream has no rank, so "
                'all would read the same records. Make it with rank="auto" for a share each, or with '
                "rank=0, world_size=1 to read everything here."
            )


def loader_worker() -> Any:
    """In a DataLoader's worker process, its `get_worker_info()`. Otherwise None."""
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


def _group_may_come() -> bool:
    return "MASTER_PORT" in os.environ or _is_spawned_by_torch()


def _is_spawned_by_torch() -> bool:
    return calling_frame("torch.multiprocessing.spawn", "_wrap") is not None


def _from_launcher() -> tuple[int, int] | None:
    if os.environ.get("TORCHELASTIC_RUN_ID") and os.environ.get("RANK"):
        return _read(*_TORCHRUN)  # An outer launcher counts machines, not ranks.
    found = {names: _read(*names) for names in _VARIABLES if _is_set(names)}
    if (names := _srun_variables()) is not None:
        task = _read(*names)
        if found.get(_MPICH) == task:  # srun sets those too.
            del found[_MPICH]
        # Each task may start a launcher of its own, which then counts at least as many processes.
        if all(size < task[1] for _, size in found.values()):
            found[names] = task
    if len(set(found.values())) > 1:
        described = "; ".join(
            f"{' and '.join(names)} say {rank} of {size}" for names, (rank, size) in found.items()
        )
        raise UsageError(f'rank="auto" found launchers that disagree: {described}. Pass rank and world_size.')
    return next(iter(found.values()), None)


def _is_set(names: tuple[str, str]) -> bool:
    # Lightning sets WORLD_SIZE without RANK.
    return any(map(os.environ.get, names[:1] if names == _TORCHRUN else names))


def _srun_variables() -> tuple[str, str] | None:
    """None in a batch script or an interactive shell, which is one process but counts all the job's tasks."""
    get = os.environ.get
    step = get("SLURM_STEP_ID") or get("SLURM_STEPID") or ""
    is_special = bool(step) and not (step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP)
    if not get("SLURM_PROCID") or is_special or get("SLURM_PTY_PORT"):
        return None
    if get("SLURM_STEP_NUM_TASKS"):
        return "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"
    return ("SLURM_PROCID", "SLURM_NTASKS") if step or get("SLURM_PROCID") != "0" else None


def _sign_of_other_processes(found: tuple[int, int] | None) -> str | None:
    """Evidence of more processes than the launcher's rank and size account for, or None."""
    size = found[1] if found else 1
    stated = os.environ.get("WORLD_SIZE")
    if stated and stated != str(size):
        return f"WORLD_SIZE={stated}"
    if size > 1:
        return None
    if not stated:
        for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "PMIX_RANK"):
            value = os.environ.get(name)
            alone = {"LOCAL_RANK": "-1", "LOCAL_WORLD_SIZE": "1"}.get(name, "0")
            if value and value != alone:
                return f"{name}={value}"
    return "started by torch.multiprocessing.spawn" if _is_spawned_by_torch() else None


def _read(rank_name: str, size_name: str) -> tuple[int, int]:
    rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise UsageError(
            f'rank="auto" found {rank_name}={rank!r} and {size_name}={size!r}, but needs a rank below a '
            "size. Correct or unset them, or pass rank and world_size."
        )
    return int(rank), int(size)

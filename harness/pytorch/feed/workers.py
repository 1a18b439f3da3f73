"""The options with which the harness runs a trial's loader, and its worker processes."""

import functools
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

import torch
import xxhash

_OPTIONS = (
    "num_workers",
    "pin_memory",
    "pin_memory_device",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


def worker_options(loader: Any, key: str) -> dict[str, Any]:
    """The loader's arguments that do not decide its batches. The workers' first seeds come from `key`."""
    return {name: getattr(loader, name) for name in _OPTIONS} | {
        "worker_init_fn": functools.partial(_start_worker, os.getpid(), loader.worker_init_fn),
        # Without one, each pass would draw from training's generator, and so would each resume.
        "generator": torch.Generator().manual_seed(xxhash.xxh32_intdigest(key.encode())),
    }


def _start_worker(rank_pid: int, users_function: Callable[[int], object] | None, worker_id: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=_end_when_told_by, args=(rank_pid,), name="sigterm", daemon=True).start()
    worker = torch.utils.data.get_worker_info()
    if hasattr(worker.dataset, "users_dataset"):
        # A worker_init_fn looks there for the dataset to set up. Torch's own loop does not.
        object.__setattr__(worker, "dataset", worker.dataset.users_dataset)
    if users_function is not None:
        users_function(worker_id)


def _end_when_told_by(rank_pid: int) -> None:
    """Slurm sends SIGTERM to every process. A worker that died of it would cost the rank its checkpoint."""
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != rank_pid:
        pass
    os._exit(0)

"""Finds out what a DataLoader does not tell its dataset: its batch size, and whether a loop is only a peek.

Workers read ahead, so to them `next(iter(loader))` looks like training. PyTorch has no hook in the main
process, but its iterator is on the stack whenever it starts a worker, by forking or by pickling the dataset.
"""

import os
import weakref
from typing import Any, Protocol

from datalayer.base.callers import calling_frame


class Listener(Protocol):
    def confirm_pass(self, worker_pids: list[int]) -> None:
        """The loader with these workers has been asked for its second batch. It may read another dataset."""


_listeners: "weakref.WeakSet[Listener]" = weakref.WeakSet()


def listen(listener: Listener) -> None:
    _listeners.add(listener)


def watch_starting_loader() -> bool:
    """True if a DataLoader is starting a worker, and will tell the listeners."""
    frame = calling_frame("dataloader", "__init__") if _listeners else None
    iterator = frame.f_locals.get("self") if frame else None
    if not all(hasattr(iterator, name) for name in ("_workers", "_next_data", "_num_yielded")):
        return False
    reference = weakref.ref(iterator)  # A cycle would keep the workers alive after a peek.

    def next_data() -> Any:
        found: Any = reference()
        if found._num_yielded == 1:
            for listener in list(_listeners):
                listener.confirm_pass([worker.pid for worker in found._workers])
        return type(found)._next_data(found)

    vars(iterator).setdefault("_next_data", next_data)
    return True


def loaders_batch_size() -> int:
    """How many items the DataLoader that is reading takes from a worker in one turn.

    PyTorch does not tell a dataset. If this finds nothing, every record still comes once, in other batches.
    """
    fetch = calling_frame("torch.utils.data._utils.fetch", "fetch")
    indices = fetch.f_locals.get("possibly_batched_index") if fetch else None
    return len(indices) if isinstance(indices, list) and indices else 1


def _before_fork() -> None:
    global is_forked_by_watched_loader
    is_forked_by_watched_loader = watch_starting_loader()


is_forked_by_watched_loader = False
os.register_at_fork(before=_before_fork)

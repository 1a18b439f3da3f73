"""Takes a worker's batches to the main process in one buffer of shared memory, which is used again.

PyTorch would make a new buffer for each tensor, which the kernel must zero, and send a descriptor for each.
Here the first byte of a buffer tells the worker when the main process has let go of it.
"""

import itertools
import mmap
import os
import pickle
import resource
import secrets
import tempfile
import weakref
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any

import numpy as np

from datalayer.records.values import Array

_FREE, _IN_USE, _GIVEN_UP = range(3)
_ALIGNMENT = 64
# Anything smaller is copied out on arrival, so that to keep a batch's labels is not to keep its images.
_LENT_ARRAY_BYTES = 2**16
# A smaller message is quicker through the DataLoader's pipe.
_SHARED_MESSAGE_BYTES = 2**17
# Each buffer that the user keeps takes descriptors. Beyond these limits, all arrays are copied out.
_MAX_LENT_BUFFERS, _MAX_SHARE_OF_DESCRIPTORS = 64, 1 / 16


class Message:
    """It is unpickled as `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Buffer:
    """Unlike PyTorch's, it is not in /dev/shm, which containers keep small. Unused pages cost nothing."""

    def __init__(self, size_bytes: int) -> None:
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("datalayer-batches")
        else:  # Python was built for an old glibc.
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        os.ftruncate(self.descriptor, size_bytes)
        self.memory, self.number = mmap.mmap(self.descriptor, size_bytes), secrets.randbits(63)


class Sender:
    """The buffers of one worker."""

    def __init__(self) -> None:
        self._buffers: list[_Buffer] = []

    def message(self, finish: Callable[[Any], Any], value: Any) -> Message:
        """What arrives as `finish(value)`."""
        arrays: list[memoryview] = []

        def is_small(array: pickle.PickleBuffer) -> bool:
            if (data := array.raw()).nbytes >= _LENT_ARRAY_BYTES:
                arrays.append(data)
            return data.nbytes < _LENT_ARRAY_BYTES

        parts = [memoryview(pickle.dumps(value, 5, buffer_callback=is_small)), *arrays]
        sizes = [part.nbytes for part in parts]
        if sum(sizes) < _SHARED_MESSAGE_BYTES:
            return Message(_loaded, finish, list(map(bytearray, parts)))
        *starts, end = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=_ALIGNMENT)
        buffer = self._free_buffer(end)
        places = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        for place, part in zip(places, parts, strict=True):
            buffer.memory[place] = part
        buffer.memory[0] = _IN_USE
        numbers = [each.number for each in self._buffers]
        return Message(_received, finish, os.getpid(), numbers, reduction.DupFd(buffer.descriptor), places)

    def _free_buffer(self, size_bytes: int) -> _Buffer:
        states = [(each, each.memory[0]) for each in self._buffers]
        free = [each for each, state in states if state == _FREE and len(each.memory) >= size_bytes]
        kept = free[:3] or [_Buffer(2 * size_bytes)]
        self._buffers = kept + [each for each, state in states if state == _IN_USE]
        return kept[0]


class Receiver:
    """While it lives, a worker's buffers stay mapped here. To map one takes as long as to copy it."""

    def __init__(self, worker_pid: int) -> None:
        self.mapped: dict[int, mmap.mmap] = {}
        _receivers[worker_pid] = self


def _received(
    finish: Callable[[Any], Any], pid: int, numbers: list[int], shared: Any, places: list[slice]
) -> Any:
    """`numbers` are those of all the worker's buffers, with this one's first."""
    receiver, descriptor = _receivers.get(pid) or Receiver(pid), shared.detach()
    try:
        memory = receiver.mapped.get(numbers[0]) or mmap.mmap(descriptor, 0)
    finally:
        os.close(descriptor)
    receiver.mapped = {n: each for n, each in receiver.mapped.items() if n in numbers} | {numbers[0]: memory}
    # Every array that is made of this keeps it alive, and so does every tensor of such an array.
    whole = np.frombuffer(memory, np.uint8)
    weakref.finalize(whole, _give_back, memory, _forks).atexit = False
    _lent[id(whole)] = whole
    parts = [whole[place] for place in places]
    limit = min(_MAX_LENT_BUFFERS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * _MAX_SHARE_OF_DESCRIPTORS)
    return _loaded(finish, parts if len(_lent) <= limit else [part.copy() for part in parts])


def _loaded(finish: Callable[[Any], Any], parts: list[Any]) -> Any:
    return finish(pickle.loads(parts[0], buffers=parts[1:]))


def _give_back(memory: mmap.mmap, forks: int) -> None:
    """After a fork, another process may still have the arrays."""
    memory[0] = _FREE if forks == _forks else _GIVEN_UP


def _count_fork() -> None:
    global _forks
    _forks += 1


_receivers: "weakref.WeakValueDictionary[int, Receiver]" = weakref.WeakValueDictionary()
_lent: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()
_forks = 0
os.register_at_fork(before=_count_fork)

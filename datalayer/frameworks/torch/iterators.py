"""The batches of one pass of a stream's loader, with the DataLoader's options applied."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from datalayer.frameworks.torch.batches import requests
from datalayer.frameworks.torch.shared_memory import Receiver
from datalayer.frameworks.torch.tensors import unchanged
from datalayer.streaming.read_plan import Steps

_END = object()


def batches_of(loader: DataLoader, steps: Steps) -> Iterator[Any]:
    is_collated = loader.collate_fn is not unchanged
    group_size = None if is_collated else loader.dataset.group_size(steps.batch_size)
    loader.sampler.requests = functools.partial(requests, steps, group_size)
    try:
        iterator = DataLoader.__iter__(loader)
    finally:
        loader.sampler.requests = None
    if loader.num_workers:
        return iterator if group_size is None else _from_groups(iterator)
    # PyTorch's iterator has given its warnings and drawn its seed. Its `next` costs more than a small batch.
    batches = loader.dataset.without_workers(steps)
    if is_collated:
        batches = map(loader.collate_fn, batches)
    if iterator._pin_memory:
        batches = map(functools.partial(pin_memory, device=iterator._pin_memory_device), batches)
    return _shown_to_profiler(batches, iterator._profile_name)


def _from_groups(iterator: Any) -> Iterator[Any]:
    receivers = [Receiver(worker.pid) for worker in iterator._workers]
    for group in iterator:
        yield from group
    del receivers


def _shown_to_profiler(batches: Iterator[Any], name: str) -> Iterator[Any]:
    while True:
        if torch.autograd._profiler_enabled():
            with torch.autograd.profiler.record_function(name):
                batch = next(batches, _END)
        else:
            batch = next(batches, _END)
        if batch is _END:
            return
        yield batch

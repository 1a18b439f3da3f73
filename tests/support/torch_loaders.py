"""A small shuffled dataset's loader, and the batches that it should give."""

import numpy as np

import datalayer
from tests.support.records import lists

WORKERS = [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}]


def stored_numbers(folder):
    return datalayer.open_storage(folder / "storage").submit(np.arange(103), "numbers", 1, shard_size=200)


def epochs(ref, count, **options):
    stream = ref.stream(shuffle=True, **options)
    return [lists(stream.batches(8)) for _ in range(count)]


def loader_of(ref, **options):
    return ref.stream(shuffle=True).to_torch_loader(8, **options)

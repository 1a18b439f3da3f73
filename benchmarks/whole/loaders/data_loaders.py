"""What the peers that feed PyTorch share."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.whole.jobs.base import Batch, Job
from benchmarks.whole.loaders.base import Epochs


def tensors(batch: Batch) -> Batch:
    """Small batches leave a worker as arrays, since each tensor would take a shared file of its own."""
    return {name: torch.from_numpy(v) if type(v) is np.ndarray else v for name, v in batch.items()}


def epochs_of(dataset: Any, workers: int, kind: Any = DataLoader, **options: Any) -> Epochs:
    loader = kind(dataset, num_workers=workers, persistent_workers=workers > 0, **options)
    return (map(tensors, loader) for _ in itertools.count())


def sampled_epochs(job: Job, fetch: Callable[[list[int]], Batch], workers: int) -> Epochs:
    """A uniform shuffle, with one fetch for each batch."""
    dataset = _Fetching(job.count, fetch)
    return epochs_of(dataset, workers, batch_size=job.batch_size, shuffle=True, collate_fn=unchanged)


def unchanged(batch: Batch) -> Batch:
    return batch


@dataclass
class _Fetching:
    count: int
    __getitems__: Callable[[list[int]], Batch]

    def __len__(self) -> int:
        return self.count

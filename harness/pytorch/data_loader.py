"""The loader that a trial returns for a dataset of its own."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DistributedSampler


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """Takes the arguments of torch's `DataLoader`, for a dataset with `__len__` and `__getitem__`.

    The harness repeats it, shares it among the ranks, and resumes it. A loop of your own reads all of it.

    Example:
        def build_training_data_loader(self):
            return DataLoader(self.photos, self.context.get_per_slot_batch_size(), shuffle=True)
    """

    def __iter__(self) -> Iterator[Any]:
        is_shared_out = isinstance(getattr(self.batch_sampler, "sampler", self.sampler), DistributedSampler)
        if _has_peers_in_a_script() and not is_shared_out:
            warnings.warn(
                "Only `harness run` shares out a DataLoader, so under torchrun every rank reads all of its "
                "records. For training, give it a DistributedSampler, or use a cached dataset.",
                stacklevel=2,
            )
        batches: Iterator[Any] = super().__iter__()
        return batches


def _has_peers_in_a_script() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"

"""Tells whether an epoch gave the job's records."""

from collections.abc import Iterable

import numpy as np

from benchmarks.errors import BenchmarkError
from benchmarks.whole.jobs.base import Batch, Job


class WrongRecords(BenchmarkError):
    """A loader's epoch differs from the source."""


def check_epoch(job: Job, batches: Iterable[Batch]) -> None:
    """It must hold each record of the source once, as tensors, and in another order."""
    expected, pieces = np.load(job.folder / "fingerprints.npy"), []
    for batch in batches:
        if others := [name for name, value in batch.items() if not hasattr(value, "numpy")]:
            raise WrongRecords(f"{others[0]} came as {type(batch[others[0]]).__name__}, not as a tensor")
        arrays = {name: tensor.numpy() for name, tensor in batch.items()}
        if (dtypes := {name: array.dtype.name for name, array in arrays.items()}) != job.dtypes:
            raise WrongRecords(f"a batch held {dtypes}, but should hold {job.dtypes}")
        pieces.append(job.fingerprints(arrays))
    found = np.concatenate([expected[:0], *pieces])
    if not np.array_equal(np.sort(found), np.sort(expected)):
        missing = len(np.setdiff1d(expected, found))
        raise WrongRecords(
            f"an epoch gave {len(found):,} records, and lacked {missing:,} of the {job.count:,}"
        )
    if np.array_equal(found, expected):
        raise WrongRecords("an epoch was not shuffled")

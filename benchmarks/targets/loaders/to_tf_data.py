"""datalayer to batches of tensors, through tf.data."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

import datalayer.frameworks.tensorflow.dataset  # noqa: F401  No clock runs during an import.
from benchmarks.targets.loaders.stored import Stored
from benchmarks.targets.source import Batch, Record


class ToTfData(Stored):
    def epochs(self) -> Iterator[Iterable[Batch]]:
        return itertools.repeat(self._batched(self.stream().to_tf_dataset()))

    def resume(self, state: Any) -> Any:
        stream = self.stream()
        stream.load_state_dict(state)
        return self._batched(stream.to_tf_dataset())

    def _batched(self, records: Any) -> Any:
        return (records.padded_batch if self.workload.is_padded else records.batch)(self.workload.batch_size)


@dataclass
class Started(ToTfData):
    """For a program whose model has already started TensorFlow's runtime."""

    def __post_init__(self) -> None:
        tf.constant(0)


class Mapped(ToTfData):
    """So light a serial map runs in the calling thread. TensorFlow 2.15 cannot do that."""

    def _batched(self, records: Any) -> Any:
        if self.setting == "map first":
            return super()._batched(records.map(_there_and_back))
        return super()._batched(records).map(_there_and_back)


def _there_and_back(record: Record) -> Record:
    """Leaves each value as it was, for the check."""
    return record | {"image": tf.cast(tf.cast(record["image"], tf.float32) + 0.25, tf.uint8)}

"""A Keras Sequence or PyDataset, whose batches the ranks take in turn."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.base.indices import MAX_POSITION
from datalayer.order.permutation import UniformShuffle
from harness.base.random_state import GENERATORS
from harness.errors import HarnessError
from harness.tf.feed.arrays import as_structure, cast_like_keras
from harness.trial.env import EnvContext
from harness.trial.feed.position import Position, counted_position, start_counter

_BATCHES_SAMPLED = 5


class SequenceReader:
    """Reads a Sequence, and calls its epoch hooks."""

    def __init__(self, sequence: Any, role: str, seed: int, workers: int | None) -> None:
        self._sequence, self._seed = sequence, seed
        self._name = f"the {role} data, a {type(sequence).__name__},"
        self._workers = workers or getattr(sequence, "_workers", 1)
        self._floatx = tf.keras.backend.floatx()
        self.length = self._current_length()
        if self.length == 0:
            raise HarnessError(f"{self._name} has no batches, but a trial needs at least one.")
        self.epoch = 0
        self._notify("on_epoch_begin")
        self.spec = self._sampled_spec()

    def move_to(self, epoch: int) -> None:
        """Ends each epoch before `epoch`, so that a resumed Sequence is in the state it was in."""
        while self.epoch < epoch:
            self._notify("on_epoch_end")
            self.epoch += 1
            self._notify("on_epoch_begin")
            if (length := self._current_length()) != self.length:
                raise HarnessError(
                    f"{self._name} had {self.length} batches, and has {length} after an epoch. "
                    "Keep its length the same: the ranks' shares and the checkpoints count on it."
                )

    def read(self, indices: Iterable[int]) -> Iterator[Any]:
        if self._workers <= 1:
            yield from map(self._checked, indices)
            return
        with ThreadPoolExecutor(self._workers, "harness-sequence") as pool:
            pending: deque[Future[Any]] = deque()
            for index in indices:
                pending.append(pool.submit(self._checked, index))
                if len(pending) > self._workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _current_length(self) -> int | None:
        """None for a PyDataset that is endless."""
        if hasattr(self._sequence, "__len__"):
            return len(self._sequence)
        length = self._sequence.num_batches
        return None if length is None else int(length)

    def _notify(self, event: str) -> None:
        if hasattr(self._sequence, event):
            with GENERATORS.seeded(f"{self._seed}/{event}/{self.epoch}"):
                getattr(self._sequence, event)()

    def _batch(self, index: int) -> Any:
        with GENERATORS.in_use():
            batch = self._sequence[index]
        batch = as_structure(tuple(batch) if isinstance(batch, list) else batch)
        return tf.nest.map_structure(self._as_leaf, batch)

    def _as_leaf(self, value: Any) -> Any:
        if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
            return value
        # A copy: on_epoch_end may shuffle the array in place while a slice of it still waits to be trained.
        return cast_like_keras(np.array(value), self._floatx)

    def _checked(self, index: int) -> Any:
        batch = self._batch(index)
        for leaf, spec in zip(tf.nest.flatten(batch), tf.nest.flatten(self.spec), strict=False):
            # TensorFlow would cast silently, and drop the fractions.
            truncates = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f" and not spec.dtype.is_floating
            if truncates or not spec.shape.is_compatible_with(leaf.shape):
                raise HarnessError(
                    f"{self._name} has {leaf.dtype} of shape {leaf.shape} in batch {index}, but other "
                    f"batches have {spec.dtype.name} of shape {spec.shape}. Cast or pad them alike."
                )
        return batch

    def _sampled_spec(self) -> Any:
        def common(*leaves: Any) -> Any:
            specs = [tf.type_spec_from_value(leaf) for leaf in leaves]
            spec = specs[0].most_specific_common_supertype(specs)
            if spec is None or not spec.shape.rank:
                found = ", ".join(dict.fromkeys(f"{each.dtype.name} {each.shape}" for each in specs))
                raise HarnessError(
                    f"{self._name} gives {found} for one field, but must give arrays of one dtype and rank, "
                    "with a row for each record."
                )
            shape = [None, *spec.shape[1:]]
            if isinstance(spec, tf.RaggedTensorSpec):
                return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
            return type(spec)(shape, spec.dtype)

        last = (self.length or _BATCHES_SAMPLED) - 1
        indices = sorted({last * step // (_BATCHES_SAMPLED - 1) for step in range(_BATCHES_SAMPLED)})
        return tf.nest.map_structure(common, *map(self._batch, indices))


class SequenceTraining:
    """Joins the epochs into one endless series of batches. Each step takes the next one for each rank."""

    def __init__(
        self, sequence: Any, env: EnvContext, stored: Position | None, shuffle: bool, workers: int | None
    ) -> None:
        self._reader = SequenceReader(sequence, "training", env.trial_seed, workers)
        self._slot = env.slot
        length = self._reader.length
        self._order = UniformShuffle(length, env.trial_seed) if shuffle and length else None
        self._count = start_counter(env, stored, "sequence_batches", length, env.size)
        self.epoch_records = length and length * env.per_slot_batch_size

    def batches(self, batches_done: int) -> Any:
        start = self._count.at(batches_done) + self._slot.rank
        return tf.data.Dataset.from_generator(lambda: self._from(start), output_signature=self._reader.spec)

    def position(self, batches_done: int) -> dict[str, Any]:
        return counted_position("sequence_batches", self._count.at(batches_done), self._reader.length)

    def _from(self, position: int) -> Iterator[Any]:
        length = self._reader.length or MAX_POSITION
        while True:
            epoch = position // length
            self._reader.move_to(epoch)
            positions = range(position, (epoch + 1) * length, self._slot.size)
            if self._order is None:
                yield from self._reader.read(each % length for each in positions)
            else:
                yield from self._reader.read(self._order.indices(np.array(positions, np.int64)).tolist())
            position = positions[-1] + self._slot.size


def sequence_validation(sequence: Any, env: EnvContext, workers: int | None) -> tuple[Any, bool]:
    """This rank's batches as a dataset, and whether it is endless. A pass is one epoch of the Sequence."""
    reader = SequenceReader(sequence, "validation", env.trial_seed, workers)
    indices = range(env.rank, reader.length or MAX_POSITION, env.size)
    passes_begun = 0

    def one_pass() -> Iterator[Any]:
        nonlocal passes_begun
        passes_begun += 1
        # A step limit may have cut the last pass short on some ranks only.
        reader.move_to(passes_begun - 1)
        yield from reader.read(indices)
        reader.move_to(passes_begun)

    return tf.data.Dataset.from_generator(one_pass, output_signature=reader.spec), reader.length is None

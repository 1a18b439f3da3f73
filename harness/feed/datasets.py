"""The tf.data datasets that a rank trains and validates on."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from datalayer.adapters.tensorflow.private import Stage, describe
from harness.env import EnvContext
from harness.errors import HarnessError
from harness.feed import analysis
from harness.feed.analysis import Reading
from harness.feed.source import TrialStream

log = logging.getLogger("harness")

# A filter can leave a rank without a batch in one epoch by chance, but not this often in a row.
_EMPTY_EPOCHS_ALLOWED = 100


class TrainingFeed:
    """Makes a trial's training pipeline endless, so that no rank runs out while the others go on."""

    def __init__(self, pipeline: Any, reading: Reading, slots: int) -> None:
        self._pipeline = pipeline
        self._reading = reading
        # With fewer records than ranks, a rank's turn comes only every few epochs.
        self._empty_epochs_allowed = _EMPTY_EPOCHS_ALLOWED + slots

    @property
    def cached_records(self) -> int | None:
        return self._reading.epoch_records

    def endless(self, position: int) -> Any:
        """Batches from `position` on. An inexact pipeline begins with the epoch that holds it."""
        if self._reading.is_exact:
            dataset = self._one_endless_pass(position)
        else:
            dataset = self._epoch_after_epoch(position // self.cached_records if self.cached_records else 0)
        # flat_map drops the options of the pipeline inside it.
        return dataset.with_options(self._pipeline.options())

    def _one_endless_pass(self, position: int) -> Any:
        (stream,) = self._reading.streams
        start = tf.data.Dataset.range(1).map(_calling(lambda _: stream.read_endlessly(position)))
        return start.flat_map(lambda _: self._pipeline)

    def _epoch_after_epoch(self, first_epoch: int) -> Any:
        last_fruitful_epoch = first_epoch - 1

        def begin(epoch: int) -> None:
            for stream in self._reading.streams:
                stream.read_epoch(epoch, advance=self._reading.repeats_itself)

        def note_batch(epoch: int) -> None:
            nonlocal last_fruitful_epoch
            last_fruitful_epoch = epoch

        def one_epoch(epoch: Any) -> Any:
            def note_first(index: Any, batch: Any) -> Any:
                tf.cond(index == 0, lambda: _calling(note_batch)(epoch), lambda: epoch)
                return batch

            return self._pipeline.enumerate().map(note_first)

        def may_go_on(epoch: Any) -> Any:
            def check(number: Any) -> Any:
                return np.bool_(number - last_fruitful_epoch <= self._empty_epochs_allowed)

            return tf.reshape(tf.numpy_function(check, [epoch], tf.bool), [])

        epochs = tf.data.Dataset.counter(first_epoch).take_while(may_go_on)
        return epochs.map(_calling(begin)).flat_map(one_epoch)

    def ran_dry(self) -> HarnessError:
        """The error for the only way in which the endless dataset ends."""
        return HarnessError(
            f"the training pipeline gave this rank no batch in {self._empty_epochs_allowed} epochs, but "
            "every rank needs one for each step. Check its filter, take, skip and drop_remainder."
        )


class ValidationFeed:
    """Gives each rank its share of the validation records, the same at every validation."""

    def __init__(self, pipeline: Any, reading: Reading) -> None:
        if pipeline.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise HarnessError("the validation pipeline is endless, but must end. Remove its repeat().")
        self._pipeline = pipeline
        self._streams = reading.streams

    @contextmanager
    def one_pass(self) -> Iterator[Any]:
        """The dataset, to be iterated once inside the block."""
        with ExitStack() as stack:
            for stream in self._streams:
                stack.enter_context(stream.validating())
            yield self._pipeline


def make_feeds(
    training: Any, validation: Any, env: EnvContext, opened: Sequence[TrialStream]
) -> tuple[TrainingFeed, ValidationFeed]:
    """Checks both pipelines, and logs their warnings. `opened` is all that the decorators have returned."""
    training_stages = _describe(training, "training")
    validation_stages = _describe(validation, "validation")
    seen = analysis.streams_in(training_stages) + analysis.streams_in(validation_stages)

    def unseen(split: str) -> list[TrialStream]:
        return [stream for stream in opened if stream.split == split and stream not in seen]

    for_training = analysis.analyse_training(
        training_stages, env.per_slot_batch_size, env.size, unseen("train")
    )
    for_validation = analysis.analyse_validation(validation_stages, env.size, unseen("validation"))
    analysis.refuse_shared_streams(for_training, for_validation, env.size)
    for warning in for_training.warnings + for_validation.warnings:
        log.warning("%s", warning)
    return TrainingFeed(training, for_training, env.size), ValidationFeed(validation, for_validation)


def shard_for_rank(dataset: Any, rank: int, slots: int, seeds_differ: bool) -> Any:
    """This rank's share of a dataset of the user's own. A cached one is shared out by the harness."""
    stages = _describe(dataset, "wrap_dataset")
    if slots == 1 or analysis.streams_in(stages):
        return dataset
    if seeds_differ and any(stage.op == "shuffle" for stage in stages.walk()):
        raise HarnessError(
            "wrap_dataset got a shuffled dataset after a cached dataset was opened. From then on each rank "
            "has its own seed, so their shares would overlap. Shuffle after wrap_dataset instead."
        )
    return dataset.shard(slots, rank)


def _describe(dataset: Any, role: str) -> Stage:
    if not isinstance(dataset, tf.data.Dataset):
        raise HarnessError(
            f"the {role} data is a {type(dataset).__name__}, but must be a tf.data.Dataset. "
            "Return the records from a function with a cache decorator, call it, and batch the result."
        )
    return describe(dataset)


def _calling(action: Any) -> Any:
    """A function for `map` that passes its number to `action`, and on."""

    def call(number: Any) -> Any:
        action(int(number))
        return number

    return lambda number: tf.reshape(tf.numpy_function(call, [number], tf.int64), [])

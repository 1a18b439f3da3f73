"""The two ways to make a trial's tf.data pipeline endless, from any batch on."""

import logging
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from harness.distributed.collective import Collective
from harness.tf.feed.analysis import Reading
from harness.tf.feed.replayed_draws import ReplayedDraws
from harness.tf.feed.tracing import as_written, call_python, read_one_ahead
from harness.trial.env import EnvContext
from harness.trial.feed import position
from harness.trial.feed.position import EpochLog, EpochPosition, Position, PositionCounter

log = logging.getLogger("harness")

# A filter can leave a rank without a batch in one epoch by chance, but not this often in a row.
EMPTY_EPOCHS_ALLOWED = 100


class ExactPipeline:
    """One endless pass, which begins at a position in records."""

    def __init__(self, pipeline: Any, reading: Reading, env: EnvContext, stored: Position | None) -> None:
        self._pipeline, self._reading = pipeline, reading
        self.epoch_records = reading.epoch_records
        self._records = start_odometer(env, stored, "records", self.epoch_records, env.global_batch_size)

    def batches(self, batches_done: int) -> Any:
        pipeline, (stream,) = self._pipeline, self._reading.streams
        start = self._records.at(batches_done)

        def arm(number: Any) -> Any:
            return call_python(lambda _: stream.read_endlessly(start), number)

        dataset = tf.data.Dataset.range(1).map(as_written(arm)).flat_map(as_written(lambda _: pipeline))
        return _with_options_of(pipeline, dataset)

    def position(self, batches_done: int) -> dict[str, Any]:
        return position.counted_position("records", self._records.at(batches_done), self.epoch_records)


class ReplayedPipeline:
    """A pass for each epoch. To go on within an epoch, it reads and drops the batches that were trained."""

    def __init__(
        self,
        pipeline: Any,
        reading: Reading,
        env: EnvContext,
        stored: Position | None,
        collective: Collective,
    ) -> None:
        self._pipeline, self._reading = pipeline, reading
        self.epoch_records = reading.epoch_records
        self._env, self._collective = env, collective
        self._passes_opened = 0
        self._log = EpochLog(0, EpochPosition())
        self._shared_seed = env.trial_seed if reading.shards_a_generator else None
        self._draws = ReplayedDraws(self._shared_seed, None)
        if stored is not None:
            place, is_exact = position.resume_place(stored, env.rank, env.size, env.per_slot_batch_size)
            if not is_exact:
                _tell_of_going_back(place.epoch)
            elif place.batch:
                log.info("Reading past the %d batches of this epoch that were trained before", place.batch)
            if is_exact and "draws" in stored:
                self._draws = ReplayedDraws(self._shared_seed, stored["draws"][env.rank])
            self._log = EpochLog(env.initial_batch, place)

    def batches(self, batches_done: int) -> Any:
        place = self._log.place(batches_done)
        self._log = epoch_log = EpochLog(batches_done, place)
        self._draws = draws = ReplayedDraws(self._shared_seed, self._draws.at_start_of(place.epoch))

        def note(number: int, epoch: int, index: int) -> None:
            if index == 0:
                epoch_log.note(number, epoch)
            if number == batches_done:
                draws.end_replay()

        def note_first(number: Any, labelled: Any) -> Any:
            epoch, (index, batch) = labelled
            is_first = tf.equal(index, 0) | tf.equal(number, batches_done)
            noted = tf.cond(is_first, lambda: call_python(note, number, epoch, index), lambda: number)
            with tf.control_dependencies([noted]):
                return batch

        numbered = self._epochs(place.epoch, epoch_log, draws).enumerate(batches_done - place.batch)
        dataset = numbered.map(as_written(note_first)).skip(place.batch)
        if self._reading.shuffles_itself and place.epoch:
            dataset = self._unread_passes(place.epoch).concatenate(dataset)
        # Only the next batch shows whether the one that was just trained ended its epoch.
        return _with_options_of(self._pipeline, read_one_ahead(dataset))

    def position(self, batches_done: int) -> dict[str, Any]:
        own = self._log.place(batches_done)
        places, draws = zip(*self._collective.gather((own, self._draws.at_start_of(own.epoch))), strict=True)
        # The slowest rank's epoch, so that no record is left out on another number of slots.
        epoch = min(map(self._epoch_of_the_records, places))
        return position.replayed_position(places, self._env.per_slot_batch_size, epoch) | {"draws": draws}

    def _epoch_of_the_records(self, place: EpochPosition) -> int:
        if self._reading.repeats_itself and self.epoch_records:
            return place.epoch + place.batch * self._env.global_batch_size // self.epoch_records
        return place.epoch

    def _unread_passes(self, epoch: int) -> Any:
        """An empty dataset that opens the passes before `epoch`. At each, tf.data's shuffle changes order."""
        pipeline, no_choices = self._pipeline, tf.data.Dataset.range(0)
        unread = tf.data.Dataset.choose_from_datasets([pipeline, pipeline.take(0)], no_choices)

        def missing(_: Any) -> Any:
            count = tf.numpy_function(lambda: np.int64(epoch - self._passes_opened), [], tf.int64)
            return tf.data.Dataset.range(tf.reshape(count, []))

        return tf.data.Dataset.range(1).flat_map(as_written(missing)).flat_map(as_written(lambda _: unread))

    def _epochs(self, first_epoch: int, epoch_log: EpochLog, draws: ReplayedDraws) -> Any:
        """Elements of (epoch, (index in the epoch, batch))."""
        pipeline, reading = self._pipeline, self._reading
        # With fewer records than ranks, a rank's turn comes only every few epochs.
        empty_epochs_allowed = EMPTY_EPOCHS_ALLOWED + self._env.size

        def begin(epoch: Any) -> Any:
            self._passes_opened = max(self._passes_opened, int(epoch) + 1)
            draws.begin_epoch(int(epoch))
            for stream in reading.streams:
                stream.read_epoch(int(epoch), advance=reading.repeats_itself)
            return np.bool_(epoch - epoch_log.last_fruitful_epoch <= empty_epochs_allowed)

        def may_begin(epoch: Any) -> Any:
            return tf.reshape(tf.numpy_function(begin, [epoch], tf.bool), [])

        def one_epoch(epoch: Any) -> Any:
            return pipeline.enumerate().map(as_written(lambda index, batch: (epoch, (index, batch))))

        epochs = tf.data.Dataset.range(first_epoch, 2**62).take_while(as_written(may_begin))
        return epochs.flat_map(as_written(one_epoch))


def start_odometer(
    env: EnvContext, stored: Position | None, unit: str, epoch_length: int | None, a_step: int
) -> PositionCounter:
    """Counts on from the checkpoint, whose steps may have been of another size."""
    if stored is None:
        return PositionCounter(0, 0, a_step)
    count, is_exact = position.resume_count(stored, unit, epoch_length)
    if not is_exact:
        _tell_of_going_back(stored["epoch"])
    return PositionCounter(env.initial_batch, count, a_step)


def _tell_of_going_back(epoch: int) -> None:
    log.warning(
        "the training data has another order or other batches than when the checkpoint was made, so it goes "
        "on from the start of epoch %d. Some records are trained again.",
        epoch + 1,
    )


def _with_options_of(pipeline: Any, dataset: Any) -> Any:
    # flat_map drops the options of the pipeline inside it.
    with warnings.catch_warnings():
        # In a graph it warns of options lost by serialising a dataset, which nothing here does.
        warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")
        return dataset.with_options(pipeline.options())

"""The two ways to make a trial's tf.data pipeline endless, from any batch on."""

import logging
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from harness.distributed.collective import Collective
from harness.tf.feed.analysis import FeedPlan
from harness.tf.feed.replayed_draws import ReplayedDraws
from harness.tf.feed.tracing import call_python, read_one_ahead, without_autograph
from harness.trial.env import EnvContext
from harness.trial.feed import position
from harness.trial.feed.position import EpochLog, EpochPosition, Position, start_counter

log = logging.getLogger("harness")

# A filter can leave a rank without a batch in one epoch by chance, but not this often in a row.
EMPTY_EPOCHS_ALLOWED = 100


class ExactPipeline:
    """One endless pass, which begins at a position in records."""

    def __init__(self, pipeline: Any, plan: FeedPlan, env: EnvContext, stored: Position | None) -> None:
        self._pipeline, self._plan = pipeline, plan
        self.epoch_records = plan.epoch_records
        self._records = start_counter(env, stored, "records", self.epoch_records, env.global_batch_size)

    def batches(self, batches_done: int) -> Any:
        pipeline, (stream,) = self._pipeline, self._plan.streams
        start = self._records.at(batches_done)

        def set_start(number: Any) -> Any:
            return call_python(lambda _: stream.read_endlessly(start), number)

        dataset = (
            tf.data.Dataset.range(1)
            .map(without_autograph(set_start))
            .flat_map(without_autograph(lambda _: pipeline))
        )
        return _with_options_of(pipeline, dataset)

    def position(self, batches_done: int) -> dict[str, Any]:
        return position.counted_position("records", self._records.at(batches_done), self.epoch_records)


class ReplayedPipeline:
    """A pass for each epoch. To resume within an epoch, it reads and drops the batches that were trained."""

    def __init__(
        self,
        pipeline: Any,
        plan: FeedPlan,
        env: EnvContext,
        stored: Position | None,
        collective: Collective,
    ) -> None:
        self._pipeline, self._plan = pipeline, plan
        self.epoch_records = plan.epoch_records
        self._env, self._collective = env, collective
        self._passes_opened = 0
        self._log = EpochLog(0, EpochPosition())
        self._shared_seed = env.trial_seed if plan.shards_a_generator else None
        self._draws = ReplayedDraws(self._shared_seed, None)
        if stored is not None:
            start, is_exact = position.resume_epoch_position(
                stored, env.rank, env.size, env.per_slot_batch_size
            )
            if not is_exact:
                position.warn_of_rewind(start.epoch)
            elif start.batch:
                log.info("Reading past the %d batches of this epoch that were trained before", start.batch)
            if is_exact and "draws" in stored:
                self._draws = ReplayedDraws(self._shared_seed, stored["draws"][env.rank])
            self._log = EpochLog(env.initial_batch, start)

    def batches(self, batches_done: int) -> Any:
        start = self._log.position_after(batches_done)
        self._log = epoch_log = EpochLog(batches_done, start)
        self._draws = draws = ReplayedDraws(self._shared_seed, self._draws.at_start_of(start.epoch))

        def record(number: int, epoch: int, index: int) -> None:
            if index == 0:
                epoch_log.record(number, epoch)
            if number == batches_done:
                draws.end_replay()

        def record_first(number: Any, labelled: Any) -> Any:
            epoch, (index, batch) = labelled
            is_first = tf.equal(index, 0) | tf.equal(number, batches_done)
            recorded = tf.cond(is_first, lambda: call_python(record, number, epoch, index), lambda: number)
            with tf.control_dependencies([recorded]):
                return batch

        numbered = self._epochs(start.epoch, epoch_log, draws).enumerate(batches_done - start.batch)
        dataset = numbered.map(without_autograph(record_first)).skip(start.batch)
        if self._plan.shuffles_itself and start.epoch:
            dataset = self._unread_passes(start.epoch).concatenate(dataset)
        # Only the next batch shows whether the one that was just trained ended its epoch.
        return _with_options_of(self._pipeline, read_one_ahead(dataset))

    def position(self, batches_done: int) -> dict[str, Any]:
        own = self._log.position_after(batches_done)
        by_rank, draws = zip(*self._collective.gather((own, self._draws.at_start_of(own.epoch))), strict=True)
        # The slowest rank's epoch, so that no record is left out on another number of slots.
        epoch = min(map(self._record_epoch, by_rank))
        return position.replayed_position(by_rank, self._env.per_slot_batch_size, epoch) | {"draws": draws}

    def _record_epoch(self, at: EpochPosition) -> int:
        if self._plan.repeats_itself and self.epoch_records:
            return at.epoch + at.batch * self._env.global_batch_size // self.epoch_records
        return at.epoch

    def _unread_passes(self, epoch: int) -> Any:
        """An empty dataset that opens the passes before `epoch`. At each, tf.data's shuffle changes order."""
        pipeline, no_choices = self._pipeline, tf.data.Dataset.range(0)
        unread = tf.data.Dataset.choose_from_datasets([pipeline, pipeline.take(0)], no_choices)

        def missing(_: Any) -> Any:
            count = tf.numpy_function(lambda: np.int64(epoch - self._passes_opened), [], tf.int64)
            return tf.data.Dataset.range(tf.reshape(count, []))

        return (
            tf.data.Dataset.range(1)
            .flat_map(without_autograph(missing))
            .flat_map(without_autograph(lambda _: unread))
        )

    def _epochs(self, first_epoch: int, epoch_log: EpochLog, draws: ReplayedDraws) -> Any:
        """Elements of (epoch, (index in the epoch, batch))."""
        pipeline, plan = self._pipeline, self._plan
        # With fewer records than ranks, a rank's turn comes only every few epochs.
        empty_epochs_allowed = EMPTY_EPOCHS_ALLOWED + self._env.size

        def begin(epoch: Any) -> Any:
            self._passes_opened = max(self._passes_opened, int(epoch) + 1)
            draws.begin_epoch(int(epoch))
            for stream in plan.streams:
                stream.read_epoch(int(epoch), advance=plan.repeats_itself)
            return np.bool_(epoch - epoch_log.last_nonempty_epoch <= empty_epochs_allowed)

        def may_begin(epoch: Any) -> Any:
            return tf.reshape(tf.numpy_function(begin, [epoch], tf.bool), [])

        def one_epoch(epoch: Any) -> Any:
            return pipeline.enumerate().map(without_autograph(lambda index, batch: (epoch, (index, batch))))

        epochs = tf.data.Dataset.range(first_epoch, 2**62).take_while(without_autograph(may_begin))
        return epochs.flat_map(without_autograph(one_epoch))


def _with_options_of(pipeline: Any, dataset: Any) -> Any:
    # flat_map drops the options of the pipeline inside it.
    with warnings.catch_warnings():
        # In a graph it warns of options lost by serialising a dataset, which nothing here does.
        warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")
        return dataset.with_options(pipeline.options())

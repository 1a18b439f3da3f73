"""The tf.data datasets that a rank trains and validates on, whatever the trial returned."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from datalayer.frameworks.tensorflow.endless import is_endless
from datalayer.frameworks.tensorflow.private.datasets import Stage, describe
from harness.distributed.collective import Alone, Collective
from harness.errors import HarnessError
from harness.tf.feed import analysis, shares
from harness.tf.feed.analysis import FeedPlan
from harness.tf.feed.arrays import batch_arrays
from harness.tf.feed.pipelines import EMPTY_EPOCHS_ALLOWED, ExactPipeline, ReplayedPipeline
from harness.tf.feed.sequences import SequenceTraining, is_sequence, sequence_validation
from harness.tf.feed.tracing import WaitTimer
from harness.tf.feed.validation import NO_LIMIT, StepLimit, ValidationFeed
from harness.trial.env import EnvContext
from harness.trial.feed.revisions import descriptions_of, stored_position
from harness.trial.feed.source import TrialStream

log = logging.getLogger("harness")

_BATCHES_READ_AHEAD = 2
_Source = ExactPipeline | ReplayedPipeline | SequenceTraining


class TrainingFeed:
    """Makes a trial's training data endless, so that no rank runs out while the others go on."""

    def __init__(self, source: _Source, about_the_data: dict[str, Any], timer: WaitTimer) -> None:
        self._source, self._about_the_data = source, about_the_data
        self._timer = timer
        self.cached_records = source.epoch_records

    @property
    def waited_s(self) -> float:
        """How long training has waited for its batches in this process."""
        return self._timer.waited_s

    def endless(self, batches_done: int) -> Any:
        """The batches that follow the first `batches_done` of the whole trial. Chain no prefetch on it.

        Call it in the graph that holds the pipeline, if there is one.
        """
        return self._timer.timing(self._source.batches(batches_done).prefetch(_BATCHES_READ_AHEAD))

    def position(self, batches_done: int) -> dict[str, Any]:
        """JSON for a checkpoint, and for `EnvContext.data_position`. All ranks must call it together."""
        return self._source.position(batches_done) | self._about_the_data

    def no_batches_error(self) -> HarnessError:
        """The error to raise if the endless dataset ends, which only empty epochs can cause."""
        return HarnessError(
            f"the training pipeline gave this rank no batch in {EMPTY_EPOCHS_ALLOWED} epochs, but every "
            "rank needs one for each step. Check its filter, take, skip and drop_remainder, and that a "
            "generator starts again each time it is called."
        )


def make_feeds(
    training: Any,
    validation: Any,
    env: EnvContext,
    opened: Sequence[TrialStream],
    collective: Collective | None = None,
    *,
    shuffle: bool = True,
    workers: int | None = None,
    limit: StepLimit = NO_LIMIT,
    clock: Callable[[], Any] = tf.timestamp,
) -> tuple[TrainingFeed, ValidationFeed]:
    """Checks both inputs, and logs their warnings. `opened` is all that the decorators have returned.

    On several slots, positions need the `collective`. `shuffle` applies to training on arrays or a
    Sequence, and `workers` is the number of threads that read a Sequence. `limit` bounds a validation,
    and `clock` times the waits.
    """
    if _is_arrays(training):
        training = batch_arrays(training, "training", env, shuffle)
    if _is_arrays(validation):
        validation = batch_arrays(validation, "validation", env, shuffle=False)
    for_training, for_validation = _analyse(training, validation, env, opened)
    if training is validation and is_sequence(training):
        raise HarnessError(
            "training and validation got the same Sequence object, so the end of a validation would "
            "reorder it in the middle of training's epoch. Make one for each."
        )
    for warning in for_training.warnings + for_validation.warnings:
        log.warning("%s", warning)

    orders = [stream.order.identity for stream in for_training.streams]
    stored = stored_position(env, opened, orders)
    source: _Source
    if is_sequence(training):
        source = SequenceTraining(training, env, stored, shuffle, workers)
    elif for_training.is_exact:
        source = ExactPipeline(training, for_training, env, stored)
    else:
        source = ReplayedPipeline(training, for_training, env, stored, collective or Alone())
    if is_sequence(validation):
        validation, never_ends = sequence_validation(validation, env, workers)
    else:
        never_ends = _is_endless(validation)
    validation_feed = ValidationFeed(validation, for_validation, limit, never_ends)
    about_the_data = {"orders": orders, "data": descriptions_of(opened)}
    return TrainingFeed(source, about_the_data, WaitTimer(clock)), validation_feed


def shard_for_rank(dataset: Any, rank: int, slots: int, seeds_differ: bool) -> Any:
    """This rank's share of a dataset of the user's own. The harness shares out every other input later."""
    if _is_arrays(dataset) or is_sequence(dataset):
        return dataset
    stages = _describe(dataset, "wrap_dataset")
    if slots == 1 or analysis.streams_in(stages):
        return dataset
    if seeds_differ and any(stage.op == "shuffle" for stage in stages.walk()):
        raise HarnessError(
            "wrap_dataset got a shuffled dataset after a cached dataset was opened. From then on each rank "
            "has its own seed, so their shares would overlap. Shuffle after wrap_dataset instead."
        )
    return dataset.shard(slots, rank)


def own_share(dataset: Any, slots: int) -> Any:
    """Marks a dataset that the user has sharded already."""
    if slots == 1 or not isinstance(dataset, tf.data.Dataset) or analysis.streams_in(describe(dataset)):
        return dataset
    return shares.marked_as_share(dataset)


def _analyse(
    training: Any, validation: Any, env: EnvContext, opened: Sequence[TrialStream]
) -> tuple[FeedPlan, FeedPlan]:
    training_stages = None if is_sequence(training) else _describe(training, "training")
    validation_stages = None if is_sequence(validation) else _describe(validation, "validation")
    pipelines = [stages for stages in (training_stages, validation_stages) if stages]
    seen = {stream for stages in pipelines for stream in analysis.streams_in(stages)}

    def unseen(split: str) -> list[TrialStream]:
        return [stream for stream in opened if stream.split == split and stream not in seen]

    for_training = for_validation = FeedPlan(())
    if training_stages:
        size = env.per_slot_batch_size
        for_training = analysis.analyse_training(training_stages, size, env.size, unseen("train"))
    if validation_stages:
        for_validation = analysis.analyse_validation(validation_stages, unseen("validation"))
    analysis.refuse_shared_streams(for_training, for_validation, env.size)
    for role, stages, plan in [
        ("training", training_stages, for_training),
        ("validation", validation_stages, for_validation),
    ]:
        if stages:
            shares.refuse_unshared(stages, role, env.size, plan.streams != analysis.streams_in(stages))
            shares.refuse_counts_per_rank(stages, role, env.size)
    return for_training, for_validation


def _is_endless(dataset: Any) -> bool:
    # In a graph the cardinality has no value yet, and a filter hides it anywhere.
    is_known_endless = tf.executing_eagerly() and dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    return bool(is_known_endless) or is_endless(describe(dataset))


def _is_arrays(data: Any) -> bool:
    return isinstance(data, tuple) and tf.executing_eagerly() and not _has_graph_tensors(data)


def _has_graph_tensors(data: Any) -> bool:
    leaves = tf.nest.flatten(data, expand_composites=True)
    return any(tf.is_tensor(leaf) and not hasattr(leaf, "numpy") for leaf in leaves)


def _describe(dataset: Any, role: str) -> Stage:
    if isinstance(dataset, tf.data.Dataset):
        return describe(dataset)
    found = f"the {role} data is a {type(dataset).__name__}"
    if not tf.executing_eagerly() or hasattr(dataset, "get_next") or _has_graph_tensors(dataset):
        raise HarnessError(
            f"{found}, but tensors and iterators cannot be repeated, shared among ranks or resumed. "
            "Return the batched tf.data.Dataset itself, from a cache decorator or context.wrap_dataset."
        )
    raise HarnessError(
        f"{found}, but must be a tf.data.Dataset, a tuple of NumPy arrays such as (x, y), or a Keras "
        "Sequence. For a generator, yield its records from a function with a cache decorator."
    )

"""The tf.data datasets that a rank trains and validates on, whatever the trial returned."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from harness.distributed.collective import Alone, Collective
from harness.errors import HarnessError
from harness.tf.feed import analysis, shares
from harness.tf.feed.analysis import FeedPlan
from harness.tf.feed.arrays import batch_arrays
from harness.tf.feed.kinds import is_arrays, is_sequence, never_ends, stages_of
from harness.tf.feed.pipelines import ExactPipeline, ReplayedPipeline
from harness.tf.feed.sequences import SequenceTraining, sequence_validation
from harness.tf.feed.training import BatchSource, TrainingFeed, WaitTimer
from harness.tf.feed.validation import NO_LIMIT, StepLimit, ValidationFeed
from harness.trial.env import EnvContext
from harness.trial.feed.revisions import descriptions_of, stored_position
from harness.trial.feed.source import TrialStream

log = logging.getLogger("harness")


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
    if is_arrays(training):
        training = batch_arrays(training, "training", env, shuffle)
    if is_arrays(validation):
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
    source: BatchSource
    if is_sequence(training):
        source = SequenceTraining(training, env, stored, shuffle, workers)
    elif for_training.is_exact:
        source = ExactPipeline(training, for_training, env, stored)
    else:
        source = ReplayedPipeline(training, for_training, env, stored, collective or Alone())
    if is_sequence(validation):
        validation, is_endless = sequence_validation(validation, env, workers)
    else:
        is_endless = never_ends(validation)
    validation_feed = ValidationFeed(validation, for_validation, limit, is_endless)
    data_identity = {"orders": orders, "data": descriptions_of(opened)}
    return TrainingFeed(source, data_identity, WaitTimer(clock)), validation_feed


def _analyse(
    training: Any, validation: Any, env: EnvContext, opened: Sequence[TrialStream]
) -> tuple[FeedPlan, FeedPlan]:
    training_stages = None if is_sequence(training) else stages_of(training, "training")
    validation_stages = None if is_sequence(validation) else stages_of(validation, "validation")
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

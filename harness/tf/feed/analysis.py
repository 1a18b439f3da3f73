"""What the harness can promise about a pipeline, decided from its operations alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from datalayer.frameworks.tensorflow.endless import is_endless
from datalayer.frameworks.tensorflow.private.datasets import Stage
from harness.errors import HarnessError
from harness.trial.feed.source import TrialStream

_BATCHES = frozenset({"batch", "padded_batch"})
_ONE_FOR_ONE = frozenset({"map", "prefetch", "with_options"})
_OPS_WITH_HIDDEN_INPUT = frozenset({"flat_map", "interleave"})
_REFUSED = {
    "shard": "The harness gives each rank its share already, so shard would drop records. Remove it.",
}
_REFUSED_IF_SHUFFLED = {
    "skip": "It would skip other records in every epoch, so held-out records would leak into training. "
    "Let the training and validation factories each return a part of one ref.split().",
    "cache": "It would freeze the first epoch's order. Remove it, and move any costly map into the factory.",
}
_EXACT_WAYS = {
    "filter": "For an exact filter, let the factory return ref.filter(...) or yield fewer records.",
    "group_by_window": "For exact bucketing, pass group_by_length= to the decorator, and use padded_batch.",
}
_FULL_REPLAY_WARNING = (
    "the training pipeline's repeat() hides the ends of its epochs, so a resume has to read all the batches "
    "trained so far again. Remove it: the harness repeats the pipeline."
)


@dataclass(frozen=True)
class FeedPlan:
    """How a pipeline is fed: the streams that the harness controls, and warnings for the user."""

    streams: tuple[TrialStream, ...]
    warnings: tuple[str, ...] = ()
    is_exact: bool = False
    repeats_itself: bool = False
    shuffles_itself: bool = False
    shards_a_generator: bool = False
    epoch_records: int | None = None


def streams_in(pipeline: Stage) -> tuple[TrialStream, ...]:
    found = (stage.stream for stage in pipeline.walk())
    return tuple(dict.fromkeys(stream for stream in found if isinstance(stream, TrialStream)))


def analyse_training(
    pipeline: Stage, batch_size: int, slots: int, unseen: Sequence[TrialStream] = ()
) -> FeedPlan:
    """`unseen` are the trial's training streams that are not a visible input of either pipeline."""
    _refuse_misuse(pipeline, "training")
    hidden = _hidden_streams(pipeline, unseen)
    streams = streams_in(pipeline) + hidden
    shuffles = "shuffle" in _ops(pipeline)
    replay_cost = (_FULL_REPLAY_WARNING,) if is_endless(pipeline) else ()
    shards_a_generator = slots > 1 and any(s.op == "shard" and _has_generator(s) for s in pipeline.walk())
    if not streams:
        return FeedPlan((), replay_cost, shuffles_itself=shuffles, shards_a_generator=shards_a_generator)
    cause = _cause_of_inexactness(pipeline, batch_size)
    epoch_records = len(streams[0].ref) if len(streams) == 1 and not hidden else None
    if cause is None:
        return FeedPlan(streams, is_exact=True, epoch_records=epoch_records)
    warning = (
        f"the training pipeline has {cause}, so it runs an epoch at a time, each rank on its own share of "
        "the records, and its batches depend on the number of slots. Only map, one batch or padded_batch of "
        "get_per_slot_batch_size(), prefetch and options keep the batches the same."
    )
    warning = " ".join([warning, *(way for op, way in _EXACT_WAYS.items() if op in _ops(pipeline))])
    repeats_itself = bool(hidden) or "repeat" in _ops(pipeline)
    if repeats_itself and any(s.shuffle for stage in pipeline.walk() for s in stage.zipped_with_themselves()):
        raise HarnessError(
            "the training pipeline repeats a zip of two branches of one shuffled dataset, which would pair "
            "unrelated records. Remove repeat(), since the harness repeats the pipeline, or use one map."
        )
    return FeedPlan(
        streams,
        (" Also, ".join((warning, *replay_cost)),),
        repeats_itself=repeats_itself,
        shuffles_itself=shuffles,
        shards_a_generator=shards_a_generator,
        epoch_records=epoch_records,
    )


def analyse_validation(pipeline: Stage, unseen: Sequence[TrialStream] = ()) -> FeedPlan:
    """`unseen` are the trial's validation streams that are not a visible input of either pipeline."""
    _refuse_misuse(pipeline, "validation")
    streams = streams_in(pipeline) + _hidden_streams(pipeline, unseen)
    warnings = []
    if any(stage.drop_remainder for stage in pipeline.walk()):
        warnings.append(
            "the validation pipeline has drop_remainder=True, which leaves out each rank's last records. "
            "Remove it to validate on all of them."
        )
    return FeedPlan(streams, tuple(warnings))


def refuse_shared_streams(training: FeedPlan, validation: FeedPlan, slots: int) -> None:
    """Training may begin an epoch at any moment, and a stream cannot tell that pass from validation's."""
    if slots > 1 and not training.is_exact and set(training.streams) & set(validation.streams):
        raise HarnessError(
            "the training and validation pipelines start from the same dataset object, but on several slots "
            "each needs its own. Call the decorated function once for each pipeline."
        )


def _ops(pipeline: Stage) -> set[str]:
    return {stage.op for stage in pipeline.walk()}


def _has_generator(pipeline: Stage) -> bool:
    # This is what from_generator is made of.
    return any(stage.op == "flat_map" and "from_tensors" in _ops(stage) for stage in pipeline.walk())


def _refuse_misuse(pipeline: Stage, role: str) -> None:
    for stage in pipeline.walk():
        streams = streams_in(stage)
        if streams and stage.op in _REFUSED:
            raise HarnessError(
                f"the {role} pipeline has {stage.op} on a cached dataset. {_REFUSED[stage.op]}"
            )
        if stage.op in _REFUSED_IF_SHUFFLED and any(stream.shuffle for stream in streams):
            raise HarnessError(
                f"the {role} pipeline has {stage.op} on a shuffled dataset. {_REFUSED_IF_SHUFFLED[stage.op]}"
            )


def _hidden_streams(pipeline: Stage, unseen: Sequence[TrialStream]) -> tuple[TrialStream, ...]:
    # A function or a generator can read a cached dataset that is no input of the pipeline.
    return tuple(unseen) if _ops(pipeline) & _OPS_WITH_HIDDEN_INPUT else ()


def _cause_of_inexactness(pipeline: Stage, batch_size: int) -> str | None:
    after_source = [stage for stage in pipeline.walk() if stage.inputs]
    for stage in after_source:
        if len(stage.inputs) > 1:
            return stage.op
    batches = 0
    for stage in reversed(after_source):
        if stage.op in _BATCHES:
            batches += 1
            if batches > 1:
                return f"a second {stage.op}"
            if stage.batch_size != batch_size:
                return f"{stage.op}({stage.batch_size}) where the per-slot batch size is {batch_size}"
        elif stage.op not in _ONE_FOR_ONE:
            return stage.op
    return None if batches else "no batch"

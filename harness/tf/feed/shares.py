"""Gives each rank its share of a dataset, and refuses pipelines whose shares would not add up."""

from typing import Any

import tensorflow as tf

from datalayer.frameworks.tensorflow.private.datasets import Stage, describe
from harness.errors import HarnessError
from harness.tf.feed.analysis import streams_in
from harness.tf.feed.kinds import is_arrays, is_sequence, stages_of
from harness.trial.feed.source import TrialStream

# Sources that may be zipped with a share of the records. `enumerate` hides its range in a "variant".
_COUNTERS = frozenset({"range", "random", "from_tensors", "variant"})
_BATCHES = frozenset({"batch", "padded_batch", "sparse_batch", "group_by_window"})


def shard_for_rank(dataset: Any, rank: int, slots: int, seeds_differ: bool) -> Any:
    """This rank's share of a dataset of the user's own. The harness shares out every other input later."""
    if is_arrays(dataset) or is_sequence(dataset):
        return dataset
    stages = stages_of(dataset, "wrap_dataset")
    if slots == 1 or streams_in(stages):
        return dataset
    if seeds_differ and any(stage.op == "shuffle" for stage in stages.walk()):
        raise HarnessError(
            "wrap_dataset got a shuffled dataset after a cached dataset was opened. From then on each rank "
            "has its own seed, so their shares would overlap. Shuffle after wrap_dataset instead."
        )
    return dataset.shard(slots, rank)


def own_share(dataset: Any, slots: int) -> Any:
    """Marks a dataset that the user has sharded already."""
    if slots == 1 or not isinstance(dataset, tf.data.Dataset) or streams_in(describe(dataset)):
        return dataset
    # The same elements. `_is_share` takes this stage to mean that they are sharded.
    return dataset.skip(0)


def refuse_unshared(pipeline: Stage, role: str, slots: int, hides_streams: bool = False) -> None:
    """`hides_streams` says that a function inside the pipeline reads a cached dataset."""
    if slots > 1 and not hides_streams and not _is_share(pipeline):
        raise HarnessError(
            f"the {role} pipeline has records that are neither cached nor sharded, so all {slots} ranks "
            "would read the same ones. Pass their dataset through context.wrap_dataset, or use a cache "
            "decorator. If each rank has its own already, say so with "
            "context.wrap_dataset(dataset, shard_dataset=False)."
        )


def refuse_counts_per_rank(pipeline: Stage, role: str, slots: int) -> None:
    for stage in pipeline.walk() if slots > 1 else ():
        if _selects_cached_records(stage):
            raise HarnessError(
                f"the {role} pipeline's {stage.op} would count records on each of the {slots} ranks, and so "
                f"{stage.op} {slots} times as many as it says. Select them inside the factory, for example "
                f"with ref.split(), or put the {stage.op} after the batch."
            )


def _is_share(stage: Stage) -> bool:
    if stage.stream is not None:
        return isinstance(stage.stream, TrialStream) or stage.stream.world_size > 1
    if stage.op == "shard" or (stage.op, stage.count) == ("skip", 0):
        return True
    if stage.op == "zip":
        records = [each for each in stage.inputs if _is_share(each) or not _is_counter(each)]
    else:
        # The first input of sample_from_datasets chooses among the others.
        records = list(stage.inputs[stage.op == "sample_from_datasets" :])
    return bool(records) and all(map(_is_share, records))


def _is_counter(pipeline: Stage) -> bool:
    return all(stage.op != "flat_map" if stage.inputs else stage.op in _COUNTERS for stage in pipeline.walk())


def _selects_cached_records(stage: Stage) -> bool:
    if stage.op not in ("take", "skip") or stage.count in (0, -1) or not (streams := streams_in(stage)):
        return False
    ops = {each.op for each in stage.walk()}
    if ops & _BATCHES and "unbatch" not in ops:
        return False
    takes_all = stage.op == "take" and (stage.count or 0) >= sum(len(stream.ref) for stream in streams)
    return not takes_all or "repeat" in ops

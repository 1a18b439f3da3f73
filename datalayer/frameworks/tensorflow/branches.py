"""Refuses pipelines that would be right only if two passes over a shuffled stream had the same order."""

from collections.abc import Iterator
from typing import Any

from datalayer.errors import UsageError
from datalayer.frameworks.tensorflow.private.datasets import Stage, describe, op_of
from datalayer.streaming.engine import StreamEngine


def check_branches(dataset: Any) -> None:
    """Called with each new stage of a pipeline over a stream."""
    if op_of(dataset) not in ("skip", "zip"):
        return
    stage = describe(dataset)
    if stage.op == "skip" and stage.count != 0 and any(found.reshuffles for found in _single_passes(stage)):
        raise UsageError(
            "skip() on a shuffled stream would skip other records in every epoch, so it would overlap with "
            "any take(). Hold records out with ref.split(), or resume with ref.stream(start=...)."
        )
    if any(stream.passes_differ for stream in stage.zipped_with_themselves()):
        raise UsageError(
            "zip() got two branches of one stream. Each would be a pass of its own, in another order, so "
            "unrelated records would be paired. Transform whole records in one map(), or make a stream for "
            "each branch: equal seeds keep them aligned."
        )


def _single_passes(stage: Stage) -> Iterator[StreamEngine]:
    """The streams that feed a stage with one pass. After a `repeat`, a skip is a way to resume."""
    if stage.stream is not None:
        yield stage.stream
    if stage.op != "repeat":
        for source in stage.inputs:
            yield from _single_passes(source)

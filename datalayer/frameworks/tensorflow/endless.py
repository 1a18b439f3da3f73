"""Tells whether a tf.data pipeline never ends. Its cardinality does not: a filter hides it."""

from datalayer.frameworks.tensorflow.private.datasets import Stage


def is_endless(stage: Stage) -> bool:
    """Whether the pipeline has a `repeat()` that no later stage cuts short."""
    if stage.op == "repeat" and stage.count == -1:
        return True
    if not stage.inputs or stage.op in ("take", "take_while"):
        return False
    return (any if stage.op == "concatenate" else all)(map(is_endless, stage.inputs))

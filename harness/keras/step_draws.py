"""Lets `tf.random` in a model's `train_step` go on after a resume, as the model's random layers do."""

from typing import Any

import tensorflow as tf

from harness.tf.random_ops import draw_by_batch, stateful_draws


def draw_by_batch_in_step(model: Any, seed: int, batches_done: int) -> None:
    """Applies whenever the step is traced. A step that draws nothing gets no further operation."""
    train_step = model.train_step
    counter = tf.Variable(batches_done, dtype=tf.int64, trainable=False)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def rewire(graph: Any, first: int) -> None:
        if draws := stateful_draws(graph.get_operations()[first:]):
            draw_by_batch(draws, seed, counter.assign_add(1))

    def step(*args: Any, **options: Any) -> Any:
        if tf.executing_eagerly():
            return train_step(*args, **options)
        graph = tf.compat.v1.get_default_graph()
        first = len(graph.get_operations())
        logs = train_step(*args, **options)
        rewire(graph, first)
        return logs

    # Not setattr, since Keras tracks attributes.
    vars(model)["train_step"] = step

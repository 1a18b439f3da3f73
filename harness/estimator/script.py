"""Averages gradients where a script, and not the harness, trains an Estimator."""

from typing import Any

from harness.errors import HarnessError
from harness.estimator.optimizer import is_optimizer
from master_config.sections.experiment import Optimizations


def distributed_optimizer(optimizer: Any, options: Optimizations) -> Any:
    """Horovod's own wrapper, since the harness does not see the `model_fn` run."""
    import horovod.tensorflow as hvd

    if isinstance(optimizer, str):
        raise HarnessError(
            f"wrap_optimizer got the name {optimizer!r}, but under horovodrun needs the optimizer itself, "
            "such as tf.compat.v1.train.AdamOptimizer(), or a function that makes it."
        )
    if not is_optimizer(optimizer):
        return lambda *args, **kwargs: distributed_optimizer(optimizer(*args, **kwargs), options)
    return hvd.DistributedOptimizer(
        optimizer,
        compression=hvd.Compression.fp16 if options.gradient_compression else hvd.Compression.none,
        backward_passes_per_step=options.aggregation_frequency,
        average_aggregated_gradients=options.average_aggregated_gradients,
    )

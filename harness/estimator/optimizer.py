"""Makes the optimizers of a training graph exchange their gradients among the ranks."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.estimator.accumulation import Accumulator, step_counted_by
from harness.estimator.dataflow import computed_from, writes_that_differ_by_rank
from harness.estimator.losses import share_of_global_loss
from harness.estimator.patches import Method, MethodPatches
from harness.tf.collective import average_gradients
from master_config.sections.experiment import Optimizations


class GradientExchange:
    """Patches the optimizer classes' methods while a `model_fn` builds the training graph.

    It changes classes and not instances, because a canned estimator makes its optimizer from a name,
    `params` are copied, and `model_to_estimator` clones.
    """

    def __init__(self, collective: Collective, slots: int, options: Optimizations) -> None:
        self._collective = collective
        self._slots = slots
        self._options = options
        self._patches = MethodPatches(
            [tf.compat.v1.train.Optimizer, tf.keras.optimizers.legacy.Optimizer],
            compute_gradients=self._compute_gradients,
            get_gradients=self._get_gradients,
            apply_gradients=self._apply_gradients,
        )
        self._accumulator = Accumulator(options)
        self._exchanges = 0
        self._averaged: list[Any] = []

    @property
    def pending(self) -> list[Any]:
        """The variables that hold gradients, and their count, between two updates."""
        return self._accumulator.variables

    def include(self, optimizer_class: type) -> None:
        """Covers a class that has another base, or that the `model_fn` has only just defined."""
        self._patches.include(optimizer_class)

    def build(self, call_model_fn: Callable[[], Any]) -> Any:
        """The `EstimatorSpec` that `call_model_fn` returns, with the exchange in its `train_op`."""
        if self._slots == 1 and self._options.aggregation_frequency == 1:
            return call_model_fn()
        with self._patches.applied():
            spec = call_model_fn()
        if not self._exchanges and (writes := writes_that_differ_by_rank(spec.train_op)):
            raise HarnessError(
                f"the model_fn's train_op updates the model (in {writes[0]}) without an optimizer that the "
                "harness knows, so the updates can be neither shared among ranks nor aggregated. Pass the "
                "optimizer to context.wrap_optimizer, or use one slot and no aggregation_frequency."
            )
        return spec

    def _compute_gradients(self, _: Any, compute: Method, loss: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = compute(share_of_global_loss(loss, self._slots), *args, **kwargs)
        gradients = self._average_early([gradient for gradient, _ in pairs])
        return [(gradient, variable) for gradient, (_, variable) in zip(gradients, pairs, strict=True)]

    def _get_gradients(self, _: Any, compute: Method, loss: Any, params: Any) -> Any:
        return self._average_early(compute(share_of_global_loss(loss, self._slots), params))

    def _average_early(self, gradients: list[Any]) -> list[Any]:
        """So that clipping between computing and applying sees the global batch's gradient."""
        return self._average(gradients) if self._options.aggregation_frequency == 1 else gradients

    def _average(self, gradients: list[Any]) -> list[Any]:
        self._exchanges += 1
        name = f"gradients_{self._exchanges}"
        averaged = average_gradients(self._collective, gradients, name, self._options.gradient_compression)
        self._averaged += [_operation(gradient) for gradient in averaged if gradient is not None]
        return averaged

    def _apply_gradients(
        self, optimizer: Any, apply: Method, grads_and_vars: Any, *args: Any, **kwargs: Any
    ) -> Any:
        pairs = [(gradient, variable) for gradient, variable in grads_and_vars if gradient is not None]
        variables = [variable for _, variable in pairs]

        def update(gradients: list[Any]) -> Any:
            return apply(list(zip(gradients, variables, strict=True)), *args, **kwargs)

        if self._options.aggregation_frequency > 1 and pairs:
            step = step_counted_by(optimizer, [*args, *kwargs.values()])
            return self._accumulator.add(pairs, lambda sums: update(self._average(sums)), step)
        shared = computed_from(self._averaged)
        local = [None if _operation(gradient) in shared else gradient for gradient, _ in pairs]
        if any(gradient is not None for gradient in local):
            local = self._average(local)
        return update([pair[0] if mean is None else mean for pair, mean in zip(pairs, local, strict=True)])


def is_optimizer(value: Any) -> bool:
    """False for an optimizer's class, its name, or a function that makes one."""
    return hasattr(value, "apply_gradients") and not isinstance(value, type)


def _operation(gradient: Any) -> Any:
    return (gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient).op

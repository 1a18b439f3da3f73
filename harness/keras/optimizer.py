"""Makes a Keras optimizer average its gradients over the ranks, and over batches."""

from collections.abc import Callable
from typing import Any

import keras

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.keras.accumulation import Accumulator
from harness.keras.versions import APPLY_METHOD, IS_KERAS_2, OPTIMIZER_CLASSES, build_optimizer
from harness.tf.collective import average_gradients
from master_config.sections.experiment import Optimizations


class GradientAveraging:
    """Changes optimizers in place, so that they keep their class and save as they always did."""

    def __init__(self, collective: Collective, slots: int, options: Optimizations) -> None:
        self._collective = collective
        self._slots = slots
        self._options = options
        self.optimizers: list[Any] = []
        # One optimizer may update several lists of variables in a step. Each has its own name and sums.
        self._names: dict[tuple[int, ...], str] = {}
        self.accumulators: dict[str, Accumulator] = {}

    def wrap(self, optimizer: Any) -> None:
        """Wrapping an optimizer again changes nothing."""
        if any(optimizer in (each, _inner(each)) for each in self.optimizers):
            return
        # A loss-scale optimizer must see the averaged gradients, or ranks disagree on skipping a step.
        if (inner := _inner(optimizer)) in self.optimizers:
            self.optimizers.remove(inner)
            vars(inner).pop(APPLY_METHOD, None)
        self.optimizers.append(optimizer)
        if self._slots > 1 or self._options.aggregation_frequency > 1:
            # Not setattr: Keras would track the attribute, or pass it on to an inner optimizer.
            vars(optimizer)[APPLY_METHOD] = self._replacement(optimizer, getattr(optimizer, APPLY_METHOD))

    def _replacement(self, optimizer: Any, original: Any) -> Any:
        def apply(grads: Any, trainable_variables: Any = None) -> None:
            given = optimizer._trainable_variables if trainable_variables is None else trainable_variables
            variables = list(given)
            self._update(optimizer, list(grads), variables, lambda means: original(means, variables))

        def apply_gradients(grads_and_vars: Any, *args: Any, **options: Any) -> Any:
            pairs = list(grads_and_vars)
            variables = [variable for _, variable in pairs]

            def update(means: list[Any]) -> None:
                original(list(zip(means, variables, strict=True)), *args, **options)

            self._update(optimizer, [gradient for gradient, _ in pairs], variables, update)
            return optimizer.iterations

        return apply_gradients if IS_KERAS_2 else apply

    def _update(
        self, optimizer: Any, gradients: list[Any], variables: list[Any], apply: Callable[[list[Any]], Any]
    ) -> None:
        options = self._options
        used = [each for each, gradient in zip(variables, gradients, strict=True) if gradient is not None]
        name = self._names.setdefault((id(optimizer), *map(id, used)), f"gradients_{len(self._names)}")

        def update(local: list[Any]) -> None:
            apply(average_gradients(self._collective, local, name, options.gradient_compression))

        if options.aggregation_frequency == 1:
            update(gradients)
            return
        if name not in self.accumulators:
            # Keras 3 cannot do it inside a tf.cond, and a checkpoint may come before the first update.
            build_optimizer(optimizer, variables, used)
            self.accumulators[name] = Accumulator(
                gradients, variables, options.aggregation_frequency, options.average_aggregated_gradients
            )
        self.accumulators[name].add(gradients, update)


def as_optimizer(optimizer: Any) -> Any:
    """The optimizer itself, or the one that a name such as "adam" stands for."""
    if isinstance(optimizer, str):
        return keras.optimizers.get(optimizer)
    if not isinstance(optimizer, OPTIMIZER_CLASSES):
        raise HarnessError(
            f"the optimizer is a {type(optimizer).__name__}, but must be a Keras optimizer "
            "such as keras.optimizers.Adam()."
        )
    return optimizer


def optimizers_of(model: Any) -> list[Any]:
    """The compiled optimizer, and any other that the model keeps as an attribute (a GAN has two)."""
    held: list[Any] = []
    for value in vars(model).values():
        items = value.values() if isinstance(value, dict) else value
        held.extend(items if isinstance(value, dict | list | tuple) else [value])
    found = [] if model.optimizer is None else [model.optimizer]
    found += [item for item in held if isinstance(item, OPTIMIZER_CLASSES)]
    inner = [_inner(optimizer) for optimizer in found]
    return [optimizer for optimizer in dict.fromkeys(found) if optimizer not in inner]


def _inner(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", None)

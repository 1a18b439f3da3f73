"""Makes a Keras optimizer average its gradients over the ranks."""

import itertools
from typing import Any

import keras

from harness.collective import Collective
from harness.errors import HarnessError


class GradientAveraging:
    """Changes optimizers in place, so that they keep their class and save as they always did."""

    def __init__(self, collective: Collective) -> None:
        self._collective = collective
        self._numbers = itertools.count()

    def wrap(self, optimizer: Any) -> None:
        """Wrapping an optimizer again changes nothing."""
        if _is_wrapped(optimizer):
            return
        # A loss-scale optimizer must see the averaged gradients, or ranks disagree on skipping a step.
        inner = getattr(optimizer, "inner_optimizer", None)
        if inner is not None and _is_wrapped(inner):
            del inner.apply
        apply_locally = optimizer.apply
        name = f"gradients_{next(self._numbers)}"

        def apply(grads: Any, trainable_variables: Any = None) -> Any:
            return apply_locally(self._collective.average(list(grads), name), trainable_variables)

        optimizer.apply = apply


def as_optimizer(optimizer: Any) -> Any:
    """The optimizer itself, or the one that a name such as "adam" stands for."""
    if isinstance(optimizer, str):
        return keras.optimizers.get(optimizer)
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise HarnessError(
            f"wrap_optimizer got a {type(optimizer).__name__}, but expects a Keras optimizer "
            "such as keras.optimizers.Adam()."
        )
    return optimizer


def optimizers_of(model: Any) -> list[Any]:
    """The compiled optimizer, and any other that the model keeps as an attribute (a GAN has two)."""
    held: list[Any] = []
    for value in vars(model).values():
        items = value.values() if isinstance(value, dict) else value
        held.extend(items if isinstance(value, dict | list | tuple) else [value])
    found = [item for item in held if isinstance(item, keras.optimizers.Optimizer)]
    inner = [getattr(optimizer, "inner_optimizer", None) for optimizer in found]
    return [optimizer for optimizer in dict.fromkeys(found) if optimizer not in inner]


def _is_wrapped(optimizer: Any) -> bool:
    return "apply" in vars(optimizer)

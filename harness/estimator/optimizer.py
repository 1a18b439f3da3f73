"""Makes the optimizers of a training graph exchange their gradients among the ranks."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import tensorflow as tf

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.estimator.dataflow import computed_from, writes_that_differ_by_rank
from harness.estimator.losses import share_of_global_loss
from harness.tf.collective import average_gradients
from master_config.sections.experiment import Optimizations

Method = Callable[..., Any]


class GradientExchange:
    """Patches the optimizer classes' methods while a `model_fn` builds the training graph.

    It changes classes and not instances, because a canned estimator makes its optimizer from a name,
    `params` are copied, and `model_to_estimator` clones.
    """

    def __init__(self, collective: Collective, slots: int, options: Optimizations) -> None:
        self._collective = collective
        self._slots = slots
        self._options = options
        self._classes = [tf.compat.v1.train.Optimizer, tf.keras.optimizers.legacy.Optimizer]
        self._undo: ExitStack | None = None
        self._replaced: set[tuple[type, str]] = set()
        self._is_inside = False
        self._exchanges = 0
        self._averaged: list[Any] = []
        self.pending: list[Any] = []
        """The variables that hold gradients, and their count, between two updates."""

    def include(self, optimizer_class: type) -> None:
        """Covers a class that has another base, or that the `model_fn` has only just defined."""
        if self._undo is None:
            self._classes.append(optimizer_class)
        else:
            self._patch_class(optimizer_class, self._undo)

    def build(self, call_model_fn: Callable[[], Any]) -> Any:
        """The `EstimatorSpec` that `call_model_fn` returns, with the exchange in its `train_op`."""
        if self._slots == 1 and self._options.aggregation_frequency == 1:
            return call_model_fn()
        with ExitStack() as self._undo:
            for base in self._classes:
                for optimizer_class in _with_subclasses(base):
                    self._patch_class(optimizer_class, self._undo)
            spec = call_model_fn()
        self._undo = None
        if not self._exchanges and (writes := writes_that_differ_by_rank(spec.train_op)):
            raise HarnessError(
                f"the model_fn's train_op updates the model (in {writes[0]}) without an optimizer that the "
                "harness knows, so the updates can be neither shared among ranks nor aggregated. Pass the "
                "optimizer to context.wrap_optimizer, or use one slot and no aggregation_frequency."
            )
        return spec

    def _patch_class(self, optimizer_class: type, undo: ExitStack) -> None:
        replacements: dict[str, Method] = {
            "compute_gradients": self._compute_gradients,
            "get_gradients": self._get_gradients,
            "apply_gradients": self._apply_gradients,
        }
        for owner in optimizer_class.__mro__:
            for name in replacements.keys() & vars(owner).keys():
                if (owner, name) not in self._replaced:
                    self._replaced.add((owner, name))
                    original = vars(owner)[name]
                    undo.callback(setattr, owner, name, original)
                    setattr(owner, name, self._outermost_only(replacements[name], original))

    def _outermost_only(self, replacement: Method, original: Method) -> Method:
        """An optimizer may call its base class, or another optimizer that it wraps."""

        @functools.wraps(original)
        def method(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_inside:
                return original(optimizer, *args, **kwargs)
            self._is_inside = True
            try:
                return replacement(optimizer, functools.partial(original, optimizer), *args, **kwargs)
            finally:
                self._is_inside = False

        return method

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
            step = _step_counted_by(optimizer, args, kwargs)
            return self._aggregate(pairs, update, step)
        shared = computed_from(self._averaged)
        local = [None if _operation(gradient) in shared else gradient for gradient, _ in pairs]
        if any(gradient is not None for gradient in local):
            local = self._average(local)
        return update([pair[0] if mean is None else mean for pair, mean in zip(pairs, local, strict=True)])

    def _aggregate(self, pairs: list[Any], update: Method, step: Any) -> Any:
        frequency = self._options.aggregation_frequency
        divisor = frequency if self._options.average_aggregated_gradients else 1
        count = self._pending_zeros([], tf.float64)
        totals = [self._pending_zeros(variable.shape, variable.dtype.base_dtype) for _, variable in pairs]
        added = [
            total.assign_add(tf.convert_to_tensor(gradient), read_value=False)
            for total, (gradient, _) in zip(totals, pairs, strict=True)
        ]

        def update_and_clear() -> Any:
            with tf.control_dependencies([update(self._average([total / divisor for total in totals]))]):
                return tf.group([held.assign(tf.zeros(held.shape, held.dtype)) for held in [count, *totals]])

        def only_count() -> Any:
            return tf.no_op() if step is None else tf.group(tf.compat.v1.assign_add(step, 1))

        with tf.control_dependencies(added):
            return tf.cond(count.assign_add(1) >= frequency, update_and_clear, only_count)

    def _pending_zeros(self, shape: Any, dtype: Any) -> Any:
        # Local, so that the model's checkpoint is the same with and without aggregation.
        with tf.init_scope():
            variable = tf.compat.v1.Variable(
                tf.zeros(shape, dtype),
                trainable=False,
                collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
                name="pending_gradient",
                use_resource=True,
            )
        self.pending.append(variable)
        return variable


def _step_counted_by(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The global step, if this call of `apply_gradients` is what advances it."""
    step = tf.compat.v1.train.get_global_step()
    counters = [*args, *kwargs.values(), getattr(optimizer, "_iterations", None)]
    return step if any(counter is step for counter in counters) else None


def _operation(gradient: Any) -> Any:
    return (gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient).op


def _with_subclasses(base: type[Any]) -> Iterator[type]:
    yield base
    for child in base.__subclasses__():
        yield from _with_subclasses(child)

"""Where Keras 2 and Keras 3 differ. Most of Keras's private names that we use are here."""

import gc
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.ops import summary_ops_v2

IS_KERAS_2: bool = keras.__version__.startswith("2.")

OPTIMIZER_CLASSES: tuple[type, ...] = (keras.optimizers.Optimizer,)
if IS_KERAS_2:
    OPTIMIZER_CLASSES += (keras.optimizers.legacy.Optimizer,)

# The method that every update goes through.
APPLY_METHOD = "apply_gradients" if IS_KERAS_2 else "apply"

# Which number in a generator's state selects its sequence. The others count the draws.
SEED_INDEX = -1 if IS_KERAS_2 else 0


def is_compiled(model: Any) -> bool:
    return bool(model._is_compiled if IS_KERAS_2 else model.compiled)


def set_batch_counter(model: Any, batches_done: int) -> None:
    """Keras 2's TensorBoard callback numbers its per-batch summaries by it."""
    if IS_KERAS_2:
        model._train_counter.assign(batches_done)


def write_summaries_without_tensorboard(callback: Any) -> None:
    """`tf.summary` hands these three to the tensorboard package, which TensorFlow no longer installs."""
    if not IS_KERAS_2 and importlib.util.find_spec("tensorboard") is None:
        own = {name: partial(_write_summary, name) for name in ("scalar", "histogram", "image")}
        callback._summary_module = SimpleNamespace(
            **{n: getattr(tf.summary, n) for n in dir(tf.summary)} | own
        )


def aggregation_of(variable: Any) -> str:
    aggregation = getattr(variable, "aggregation", "sum")
    return str(getattr(aggregation, "name", aggregation)).lower()


def layers_of(model: Any) -> list[Any]:
    """The model and every layer inside it, at any depth."""
    return list(model._flatten_layers())


def weights_of(model: Any) -> list[Any]:
    """The model's variables without its metrics', in an order that freezing a layer does not change."""
    if not IS_KERAS_2:
        weights = list(model.weights)
    else:
        layers = layers_of(model)
        weights = [w for layer in layers for w in layer._trainable_weights + layer._non_trainable_weights]
        # This adds those of a tf.Module in the model, and raises while the model is not built.
        with suppress(ValueError):
            weights += model.weights
    of_metrics = {id(variable) for metric in model.metrics for variable in metric.variables}
    # Keras 2 lists lookup tables among the weights.
    return [each for each in _distinct(weights) if id(each) not in of_metrics and hasattr(each, "assign")]


def optimizer_variables(optimizer: Any) -> list[Any]:
    """All that an optimizer remembers: its step count, slots, learning rate and loss scale."""
    if not IS_KERAS_2:
        return list(optimizer.variables)
    if hasattr(optimizer, "inner_optimizer"):
        scale = optimizer._loss_scale
        own = [scale.current_loss_scale, scale.counter] if optimizer.dynamic else []
        return own + optimizer_variables(optimizer.inner_optimizer)
    if isinstance(optimizer, keras.optimizers.legacy.Optimizer):
        optimizer._create_hypers()
        found = [optimizer.iterations, *optimizer.weights, *(v for _, v in sorted(optimizer._hyper.items()))]
    else:
        found = [*optimizer.variables, optimizer._learning_rate]
    return [each for each in _distinct(found) if isinstance(each, tf.Variable)]


def optimizer_settings(optimizer: Any) -> list[Any]:
    """What the trial has set and the optimizer may keep in variables: the learning rate and its like."""
    inner = getattr(optimizer, "inner_optimizer", None)
    own = [getattr(optimizer, "_learning_rate", None), *vars(optimizer).get("_hyper", {}).values()]
    return own if inner is None else own + optimizer_settings(inner)


def build_optimizer(optimizer: Any, variables: list[Any], with_gradient: list[Any]) -> None:
    """Creates the variables that the optimizer's first update would."""
    if not IS_KERAS_2:
        if not optimizer.built:
            optimizer.build(variables)
            optimizer.built = True
        return
    with tf.init_scope():
        if isinstance(optimizer, keras.optimizers.legacy.Optimizer):
            getattr(optimizer, "inner_optimizer", optimizer)._create_all_weights(with_gradient)
        else:
            optimizer.build(variables)


def random_states_of(model: Any) -> list[Any]:
    """The variables from which the model's dropout and noise layers draw."""
    if IS_KERAS_2:
        return _keras_2_states(getattr(layer, "_random_generator", None) for layer in layers_of(model))
    return _distinct(each.state for layer in layers_of(model) for each in layer._seed_generators)


def all_random_states() -> list[Any]:
    """Layers used in a tf.data `map` belong to no model, so only the collector can list them."""
    if IS_KERAS_2:
        from keras.src.backend import RandomGenerator

        return _keras_2_states(each for each in gc.get_objects() if type(each) is RandomGenerator)
    return [each.state for each in gc.get_objects() if issubclass(type(each), keras.random.SeedGenerator)]


@contextmanager
def random_state_in_variables() -> Iterator[None]:
    """Keras 2's dropout otherwise keeps its state inside a kernel, where no checkpoint can reach it."""
    if not IS_KERAS_2 or keras.backend.experimental.is_tf_random_generator_enabled():
        yield
        return
    keras.backend.experimental.enable_tf_random_generator()
    try:
        yield
    finally:
        keras.backend.experimental.disable_tf_random_generator()


def _write_summary(kind: str, *args: Any, **options: Any) -> None:
    # These older functions write nothing unless they are told to.
    with tf.summary.record_if(tf.summary.should_record_summaries()):
        getattr(summary_ops_v2, kind)(*args, **options)


def _keras_2_states(sources: Iterable[Any]) -> list[Any]:
    generators = (getattr(source, "_generator", None) for source in sources)
    return _distinct(generator.state for generator in generators if generator is not None)


def _distinct(variables: Iterable[Any]) -> list[Any]:
    return list({id(variable): variable for variable in variables}.values())

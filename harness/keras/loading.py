"""The part of a checkpoint that makes a model: weights, vocabularies, and the shape of a batch."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf.struct_pb2 import StructuredValue
from tensorflow.python.saved_model import nested_structure_coder

from harness.errors import HarnessError
from harness.keras.adapted_layers import refresh_normalizations, restore_adapted_layers, save_adapted_layers
from harness.keras.arrays import Arrays, assign, read_arrays, values_of, write_arrays
from harness.keras.eager import call_eagerly
from harness.keras.replicas import trace_step
from harness.keras.versions import is_compiled, weights_of

_WEIGHTS = "weights.npz"
_FINAL_WEIGHTS = "final_weights.npz"
_BATCH_SPEC = "batch_spec.pb"


def checked_model(model: Any) -> Any:
    if not isinstance(model, keras.Model):
        raise HarnessError(f"build_model returned a {type(model).__name__}, but must return a keras.Model.")
    if not is_compiled(model):
        raise HarnessError("build_model returned a model that is not compiled. Call model.compile first.")
    return model


def save_model(model: Any, batch_spec: Any, folder: Path) -> None:
    write_arrays(folder / _WEIGHTS, values_of(weights_of(model)))
    encoded = nested_structure_coder.encode_structure(batch_spec)
    (folder / _BATCH_SPEC).write_bytes(encoded.SerializeToString())
    save_adapted_layers(model, folder)


def save_final_weights(model: Any, folder: Path) -> None:
    """For `load_model`. A resume uses the weights that `save_model` wrote."""
    write_arrays(folder / _FINAL_WEIGHTS, values_of(weights_of(model)))


def require_keras_checkpoint(folder: Path) -> None:
    if not (folder / _WEIGHTS).is_file():
        raise HarnessError(
            f"the checkpoint has no {_WEIGHTS}, so no Keras trial wrote it. Use the trial that did."
        )


def read_weights(folder: Path) -> Arrays:
    require_keras_checkpoint(folder)
    return read_arrays(folder / _WEIGHTS)


def read_final_weights(folder: Path) -> Arrays:
    """Those that the trial ended with, if its end changed them."""
    final = folder / _FINAL_WEIGHTS
    return read_arrays(final) if final.is_file() else read_weights(folder)


def set_weights(model: Any, weights: Arrays) -> None:
    assign(weights_of(model), weights, "the model")
    refresh_normalizations(model)


def load_model(trial: Any, context: Any, folder: Path) -> Any:
    """The trial's model with the weights in `folder`. It reads data only if `build_model` depends on that."""
    weights = read_final_weights(folder)
    try:
        model = call_eagerly(trial.build_model)
    except AttributeError as error:
        if id(error.obj) != id(trial):
            raise
        # In training the data loaders run first, and they may leave something on the trial.
        trial.open_datasets(trial, context)
        model = call_eagerly(trial.build_model)
    restore_adapted_layers(checked_model(model), folder)
    if len(weights_of(model)) != len(weights):
        encoded = StructuredValue.FromString((folder / _BATCH_SPEC).read_bytes())
        _create_weights(model, nested_structure_coder.decode_proto(encoded))
    set_weights(model, weights)
    return model


def _create_weights(model: Any, batch_spec: Any) -> None:
    if not model.run_eagerly:
        trace_step(model, batch_spec)
        return
    inputs, _, _ = keras.utils.unpack_x_y_sample_weight(batch_spec)
    model(tf.nest.map_structure(lambda spec: tf.zeros([n or 1 for n in spec.shape], spec.dtype), inputs))

"""A trained Keras model as a SavedModel that needs neither Keras nor the trial's code."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from harness.errors import HarnessError

log = logging.getLogger("harness")

_DEFAULT = "serving_default"


def export_model(model: Any, batch_spec: Any, own_signatures: Mapping[str, Any], folder: Path) -> None:
    """Leaves `folder` empty, with a warning, if the model cannot be called and the trial has no signature."""
    signatures = {name: _concrete(name, function) for name, function in own_signatures.items()}
    if _DEFAULT not in signatures:
        try:
            signatures[_DEFAULT] = _default_signature(model, batch_spec)
        except Exception as error:
            # A model with its own train_step need not be callable, and its training was no failure.
            log.warning(
                "the export has no %s signature. Define the trial's serving_signatures to say what to "
                "export. Calling the model on a batch's inputs in a graph raised %s: %s",
                *(_DEFAULT, type(error).__name__, error),
            )
    if not signatures:
        return
    # Saving the model itself would trace every layer again, and include the optimizer.
    root = tf.Module()
    root.weights = list({id(v): v for each in signatures.values() for v in each.variables}.values())
    resource = tf.saved_model.experimental.TrackableResource
    root.tables = [each for each in tf.train.TrackableView(model).descendants() if isinstance(each, resource)]
    tf.saved_model.save(root, str(folder), signatures=signatures)


def _concrete(name: str, function: Any) -> Any:
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return function
    if getattr(function, "input_signature", None) is None:
        raise HarnessError(
            f"serving_signatures gave a {type(function).__name__} without an input_signature for {name!r}. "
            "Decorate the function with @tf.function(input_signature=[...])."
        )
    return function.get_concrete_function()


def _default_signature(model: Any, batch_spec: Any) -> Any:
    is_functional = not isinstance(model, keras.Sequential) and bool(getattr(model, "inputs", None))
    if is_functional:
        structure = model.input
        names = _names(structure, [each.name for each in tf.nest.flatten(structure)], "inputs")
        specs = [_spec_of_input(each) for each in tf.nest.flatten(structure)]
    else:
        structure, _, _ = keras.utils.unpack_x_y_sample_weight(batch_spec)
        names, specs = _names(structure, [], "inputs"), tf.nest.flatten(structure)

    def serve(*inputs: Any) -> dict[str, Any]:
        outputs = model(tf.nest.pack_sequence_as(structure, inputs), training=False)
        output_names = _names(outputs, model.output_names if is_functional else [], "outputs")
        return dict(zip(output_names, tf.nest.flatten(outputs), strict=True))

    signature = [_for_any_batch(spec, name) for spec, name in zip(specs, names, strict=True)]
    return tf.function(serve, input_signature=signature).get_concrete_function()


def _spec_of_input(tensor: Any) -> Any:
    if hasattr(tensor, "type_spec"):
        return tensor.type_spec
    if tensor.sparse:
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    kind = tf.RaggedTensorSpec if getattr(tensor, "ragged", False) else tf.TensorSpec
    return kind(tensor.shape, tensor.dtype)


def _for_any_batch(spec: Any, name: str) -> Any:
    if not isinstance(spec, tf.TensorSpec):
        return spec
    return tf.TensorSpec([None, *spec.shape[1:]] if spec.shape.rank else spec.shape, spec.dtype, name)


def _names(structure: Any, layer_names: Sequence[str], plain: str) -> list[str]:
    """A name for each tensor: its dict key, or else its layer's name, or else its number."""
    count = len(tf.nest.flatten(structure))
    numbered = [plain] if count == 1 else [f"{plain}_{index}" for index in range(count)]
    if isinstance(structure, Mapping) and len(structure) == count:
        names = [str(key) for key in sorted(structure)]
    else:
        names = list(layer_names)
    names = [re.sub(r"[^A-Za-z0-9_.]", "_", name) for name in names]
    return names if len(set(names)) == len(names) == count else numbered

"""What `adapt` gives a preprocessing layer besides its weights: a vocabulary, or a shape."""

import json
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from harness.keras.versions import layers_of

_ADAPTED = "adapted.json"


def save_adapted_layers(model: Any, folder: Path) -> None:
    adapted = {
        "vocabularies": vocabularies_of(model),
        "normalized_shapes": [_input_shape(layer) for layer in _normalizations(model)],
    }
    (folder / _ADAPTED).write_text(json.dumps(adapted))


def restore_adapted_layers(model: Any, folder: Path) -> None:
    """Restores the vocabularies and shapes that `adapt` set, since the weights fit no others."""
    adapted = json.loads((folder / _ADAPTED).read_text())
    for layer, words in zip(_lookups(model), adapted["vocabularies"], strict=False):
        if words != _vocabulary(layer):
            layer.set_vocabulary(words)
    for layer, shape in zip(_normalizations(model), adapted["normalized_shapes"], strict=False):
        if shape is not None and not layer.built:
            layer.build(tuple(shape))


def refresh_normalizations(model: Any) -> None:
    """Call it after setting the weights, because these layers compute with a copy of theirs."""
    for layer in _normalizations(model):
        layer.finalize_state()


def vocabularies_of(model: Any) -> list[list[Any]]:
    return [_vocabulary(layer) for layer in _lookups(model)]


def _normalizations(model: Any) -> list[Any]:
    return [each for each in layers_of(model) if isinstance(each, keras.layers.Normalization)]


def _input_shape(layer: Any) -> list[int | None] | None:
    shape = tf.TensorShape(getattr(layer, "_build_input_shape", None))
    return None if shape.rank is None else list(shape.as_list())


def _lookups(model: Any) -> list[Any]:
    kinds = (keras.layers.StringLookup, keras.layers.IntegerLookup)
    return [each for each in layers_of(model) if isinstance(each, kinds) and each.output_mode != "tf_idf"]


def _vocabulary(layer: Any) -> list[Any]:
    words = layer.get_vocabulary(include_special_tokens=False)
    return [str(word) if isinstance(word, str) else int(word) for word in words]

"""What is left of a Keras model after its trial: a checkpoint that loads, and a SavedModel."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from harness.keras import TFKerasTrial, TFKerasTrialContext
from harness.keras.export import export_model
from tests.support.keras_runs import run_here

pytestmark = pytest.mark.both_envs

TEXTS = np.array([["red fox"], ["blue fox"], ["red red"], ["blue hen"], ["hen"], ["fox hen"]])
INPUTS = {"text": TEXTS, "size": np.arange(6, dtype="float32")[:, None] * 10}
LABELS = np.arange(6, dtype="float32")[:, None]


class Network(keras.Model):
    def __init__(self, words, normalise):
        super().__init__()
        self.words, self.normalise = words, normalise
        self.drop, self.dense = keras.layers.Dropout(0.5), keras.layers.Dense(1)

    def call(self, inputs, training=False):
        counts = tf.cast(self.words(inputs["text"]), tf.float32)
        return self.dense(
            self.drop(tf.concat([counts, self.normalise(inputs["size"])], 1), training=training)
        )


class AdaptingTrial(TFKerasTrial):
    """Its data loader adapts the layers, so a new instance has no vocabulary and no mean."""

    def __init__(self, context):
        self.words = keras.layers.TextVectorization(max_tokens=5, output_mode="count", pad_to_max_tokens=True)
        self.normalise = keras.layers.Normalization()

    def build_model(self):
        model = Network(self.words, self.normalise)
        model.compile(keras.optimizers.Adam(0.1), "mse", jit_compile=False)
        return model

    def build_training_data_loader(self):
        self.words.adapt(TEXTS)
        self.normalise.adapt(INPUTS["size"])
        return self.build_validation_data_loader()

    def build_validation_data_loader(self):
        return tf.data.Dataset.from_tensor_slices((INPUTS, LABELS)).batch(6)


def test_a_loaded_or_exported_model_has_its_weights_vocabulary_and_mean(config, tmp_path):
    searcher = {"metric": "val_loss", "max_length": {"batches": 3}}
    result = run_here(AdaptingTrial, config | {"searcher": searcher}, tmp_path / "run")
    inputs = {name: tf.constant(value) for name, value in INPUTS.items()}

    context = TFKerasTrialContext.from_config(config)
    (weights,) = tmp_path.glob("run/**/weights.npz")
    loaded = AdaptingTrial.load_model(AdaptingTrial(context), context, weights.parent)(inputs)
    exported = tf.saved_model.load(result.export)
    served = exported.signatures["serving_default"](**inputs)["outputs"]
    for predicted in (loaded, served):
        assert np.mean((predicted - LABELS) ** 2) == pytest.approx(result.metrics["val_loss"], rel=1e-5)


def test_a_model_that_cannot_be_called_is_not_exported_and_a_warning_says_what_to_do(
    tmp_path, warnings_logged
):
    export_model(keras.Model(), tf.TensorSpec((None, 2)), {}, tmp_path)
    assert not list(tmp_path.iterdir())
    assert "Define the trial's serving_signatures" in warnings_logged()[0]

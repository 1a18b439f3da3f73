"""Keras trials with the habits of TensorFlow 1, against plain Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from harness.keras import TFKerasTrial
from harness.tf.eager import return_to_eager_execution
from tests.support.keras_runs import run_here

pytestmark = pytest.mark.both_envs

v1 = tf.compat.v1
X = np.linspace(-1, 1, 24, dtype="float32").reshape(12, 2)
Y = X.sum(axis=1, keepdims=True)


def make_model():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.1), loss="mse")
    return model


class Line(TFKerasTrial):
    def build_model(self):
        self.context.configure_fit(shuffle=False)
        return make_model()

    def build_training_data_loader(self):
        return X, Y

    build_validation_data_loader = build_training_data_loader


@pytest.fixture
def run(config, tmp_path):
    v1.reset_default_graph()
    config["searcher"] = {"metric": "val_loss", "max_length": {"batches": 2}}
    yield lambda trial_class: run_here(trial_class, config, tmp_path / "out")
    return_to_eager_execution()
    v1.enable_v2_behavior()
    v1.reset_default_graph()


@pytest.fixture(scope="module")
def errors():
    model = make_model()
    model.fit(X, Y, 6, shuffle=False, verbose=0)
    return np.square(model(X) - Y)


def test_a_trial_that_turns_eager_execution_off_trains_as_any_other(run, errors, warnings_logged):
    v1.disable_v2_behavior()
    result = run(Line)
    assert result.metrics == pytest.approx({"val_loss": errors.mean()}, rel=1e-5)
    (warning,) = warnings_logged()
    assert "disable_eager_execution" in warning


@pytest.mark.parametrize("method", ["__init__", "build_training_data_loader", "build_model"])
def test_a_trial_that_has_built_something_in_graph_mode_is_refused_in_one_line(run, method):
    def in_graph_mode(self, *args):
        v1.disable_eager_execution()
        self.scale = tf.constant(2.0)
        return getattr(Line, method)(self, *args)

    with pytest.raises(HarnessError, match=r"^[^\n]*Remove disable_eager_execution[^\n]*$"):
        run(type("Trial", (Line,), {method: in_graph_mode}))


def test_validation_steps_ends_a_dataset_that_repeats(run, errors, warnings_logged):
    class Trial(Line):
        def build_validation_data_loader(self):
            self.context.configure_fit(validation_steps=3)
            return tf.data.Dataset.from_tensor_slices((X, Y)).repeat().batch(5)

    assert run(Trial).metrics == pytest.approx({"val_loss": np.mean([*errors, *errors[:3]])}, rel=1e-5)
    (warning,) = warnings_logged()
    assert "validation_steps=3 may leave records out or count some twice" in warning

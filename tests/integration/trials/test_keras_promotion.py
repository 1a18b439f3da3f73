"""A Keras trial that pauses, starts from another's checkpoint, or raises `InvalidHP`."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError, InvalidHP
from harness.keras import TFKerasTrial, callbacks
from harness.keras.arrays import read_arrays
from harness.keras.versions import IS_KERAS_2
from harness.launch.failures import describe_error
from master_config.sections.length import Length
from tests.support.harness_runs import lines_in
from tests.support.keras_runs import run_here
from tests.support.tf_draws import check_draws, random_draws

pytestmark = pytest.mark.both_envs

X = np.random.default_rng(0).normal(size=(20, 2)).astype("float32")
Y = X.sum(axis=1, keepdims=True)


class Counting(callbacks.Callback):
    batches = 0

    def on_train_batch_end(self, batch, logs=None):
        Counting.last = self.batches = self.batches + 1

    def get_state(self):
        return self.batches

    def load_state(self, state):
        self.batches = state


class Trial(TFKerasTrial):
    def build_model(self):
        chosen = {"width": 4, "optimizer": "Adam", "rate": 0.05, "dropout": 0.0} | self.context.get_hparams()
        layers = [keras.layers.Dense(chosen["width"]), keras.layers.Dropout(chosen["dropout"])]
        model = keras.Sequential([keras.Input((2,)), *layers, keras.layers.Dense(1)])
        model.compile(getattr(keras.optimizers, chosen["optimizer"])(chosen["rate"]), loss="mse")
        return model

    def build_training_data_loader(self):
        cached = self.context.experimental.cache_train_dataset("points", "v1", shuffle=True)
        return cached(lambda: zip(X, Y, strict=True))().batch(4)

    def build_validation_data_loader(self):
        return X[:4], Y[:4]

    def keras_callbacks(self):
        # It lowers the rate at every validation but the first.
        return [Counting(), callbacks.ReduceLROnPlateau(patience=0, min_delta=1e9, factor=0.5)]


@pytest.fixture
def run(config, tmp_path):
    def run(name, length, pause_at=None, source=None, hparams=(), trial=Trial, **settings):
        searcher = {"metric": "val_loss", "max_length": {"batches": length}}
        settings |= {
            "hyperparameters": {"global_batch_size": 4, **dict(hparams)},
            "searcher": searcher | {"source_checkpoint": source and source.checkpoint},
            "reproducibility": {"experiment_seed": 1},
        }
        return run_here(
            trial, config | settings, tmp_path / name, None, pause_at and Length(batches=pause_at)
        )

    return run


def stored(result, *names):
    files = (Path(result.checkpoint, "state", f"{name}.npz") for name in names)
    return [array.tolist() for file in files for array in read_arrays(file)]


def test_a_promoted_trial_ends_as_one_that_never_paused(run):
    settings = {"hparams": {"dropout": 0.5}, "min_validation_period": {"batches": 4}}
    settings["optimizations"] = {"aggregation_frequency": 2}
    unbroken = run("unbroken", 12, **settings)
    assert run("paused", 12, pause_at=7, **settings).paused
    promoted = run("paused", 12, **settings)
    assert (promoted.metrics, Counting.last) == (unbroken.metrics, 12)
    assert stored(promoted, "weights", "optimizers") == stored(unbroken, "weights", "optimizers")


@pytest.mark.parametrize("jit_compile", [False, True])
def test_tf_random_in_the_step_goes_on_after_a_pause(run, jit_compile):
    drawn = []

    class Drawing(keras.Sequential):
        def train_step(self, data):
            return super().train_step(data) | {"drawn": random_draws()}

    class DrawingTrial(Trial):
        def build_model(self):
            model = Drawing([keras.Input((2,)), keras.layers.Dense(1)])
            model.compile("sgd", loss="mse", jit_compile=jit_compile)
            return model

        def keras_callbacks(self):
            class Noting(keras.callbacks.Callback):
                def on_train_batch_end(self, batch, logs=None):
                    drawn.append(np.asarray(logs["drawn"]).tolist())

            return [Noting()]

    for name, pause_at in [("unbroken", None), ("paused", 2), ("paused", None)]:
        run(name, 4, pause_at, trial=DrawingTrial)
    assert drawn[:4] == drawn[4:]
    check_draws(drawn[:4])


def test_a_callback_can_still_save_the_model_whose_step_is_rewired(run, tmp_path):
    paths = [str(tmp_path / name) for name in ["model.keras", *["saved_model"] * IS_KERAS_2]]

    class Saving(Trial):
        def keras_callbacks(self):
            return [keras.callbacks.ModelCheckpoint(path) for path in paths]

    result = run("run", 5, trial=Saving)
    for path in paths:
        assert [each.tolist() for each in keras.models.load_model(path).get_weights()] == stored(
            result, "weights"
        )


def test_a_warm_start_takes_what_was_learned_and_no_setting(run, tmp_path, warnings_logged):
    # The source ends with an epoch. Without a shuffle, the next epoch is like a first one.
    class InOrder(Trial):
        def build_training_data_loader(self):
            return self.context.wrap_dataset(tf.data.Dataset.from_tensor_slices((X, Y))).batch(4)

    source, longer = run("source", 5, trial=InOrder), run("longer", 8, trial=InOrder)
    warm = run("warm", 3, source=source, trial=InOrder)
    assert (warm.batches, Counting.last) == (3, 8)
    assert stored(warm, "weights", "optimizers") == stored(longer, "weights", "optimizers")

    still = run("still", 1, source=source, hparams={"rate": 0.0}, perform_initial_validation=True)
    assert stored(still, "weights") == stored(source, "weights")
    assert lines_in(tmp_path / "still")[0]["metrics"] == source.metrics
    assert not warnings_logged()

    # Adamax has variables of the same shapes as Adam.
    other = run("other", 1, source=source, hparams={"rate": 0.0, "optimizer": "Adamax"})
    assert stored(other, "weights") == stored(source, "weights") and stored(other, "optimizers")[0] == 1
    assert "The optimizer starts anew" in str(warnings_logged())

    with pytest.raises(HarnessError, match=r"cannot start from .*source.*\(2, 3\), but \(2, 4\)"):
        run("narrow", 1, source=source, hparams={"width": 3})


def refuse(*_):
    raise InvalidHP("too wide")


@pytest.mark.parametrize(
    "action",
    [
        tf.function(refuse),
        lambda: keras.Sequential([keras.Input((2,)), keras.layers.Lambda(refuse, output_shape=(2,))])(X),
        lambda: list(tf.data.Dataset.range(1).map(lambda x: tf.numpy_function(refuse, [x], tf.int64))),
    ],
)
def test_invalid_hp_is_known_inside_tensorflows_own_errors(action):
    with pytest.raises(Exception, match="too wide") as raised:
        action()
    failure = describe_error(0, raised.value)
    assert failure.kind is InvalidHP and "too wide" in failure.text


def test_a_failed_validation_at_an_epochs_end_is_made_up_for(run):
    heard, mistakes = [], [ValueError("a mistake")]

    class Listening(keras.callbacks.Callback):
        def on_test_end(self, logs=None):
            if mistakes:
                raise mistakes.pop()

        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch

        def on_epoch_end(self, epoch, logs=None):
            heard.append((self.epoch, epoch, logs["val_loss"]))

    class Heard(Trial):
        def keras_callbacks(self):
            return [*super().keras_callbacks(), Listening()]

    settings = {"trial": Heard, "min_validation_period": {"epochs": 1}}
    with pytest.raises(ValueError, match="a mistake"):
        run("mended", 10, **settings)
    mended, unbroken = run("mended", 10, **settings), run("unbroken", 10, **settings)
    assert heard[:2] == heard[2:] and [each[:2] for each in heard[:2]] == [(0, 0), (1, 1)]
    assert stored(mended, "weights", "optimizers") == stored(unbroken, "weights", "optimizers")

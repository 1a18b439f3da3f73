"""A Keras trial that is preempted and resumed, against one that never stopped."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from harness.distributed.stopping import Preemption
from harness.keras import TFKerasTensorBoard, TFKerasTrial, TFKerasTrialContext, callbacks
from tests.support.harness_runs import lines_in
from tests.support.keras_runs import run_here

pytestmark = pytest.mark.both_envs

X = np.random.default_rng(0).normal(size=(18, 2)).astype("float32")
Y = X.sum(axis=1, keepdims=True)
IS_KERAS_2 = keras.__version__.startswith("2.")
LEGACY = keras.optimizers.legacy if IS_KERAS_2 else keras.optimizers


class Base(TFKerasTrial):
    def layers(self):
        return [keras.layers.Dense(4), keras.layers.Dropout(0.3), keras.layers.Dense(1)]

    def compile_options(self):
        return {"optimizer": keras.optimizers.Adam(0.1)}

    def build_model(self):
        model = keras.Sequential(self.layers())
        model.compile(loss="mse", **self.compile_options())
        return model

    def _data(self, decorator):
        dataset = decorator(lambda: zip(X, Y, strict=True))()
        return dataset.batch(self.context.get_per_slot_batch_size())

    def build_training_data_loader(self):
        return self._data(self.context.experimental.cache_train_dataset("xy", "v1", shuffle=True))

    def build_validation_data_loader(self):
        return self._data(self.context.experimental.cache_validation_dataset("xy", "v1"))


@pytest.fixture
def run(config, tmp_path):
    def run(trial_class, name, batches=12, preempt_after=None, **settings):
        preemption = Preemption()

        class Trial(trial_class):
            def keras_callbacks(self):
                done = [self.context.get_initial_batch()]

                def count(batch, logs):
                    done[0] += 1
                    if done[0] == preempt_after:
                        preemption.request()

                return [*super().keras_callbacks(), keras.callbacks.LambdaCallback(on_train_batch_end=count)]

        searcher = {"metric": "val_loss", "max_length": {"batches": batches}}
        return run_here(Trial, config | {"searcher": searcher} | settings, tmp_path / name, preemption)

    return run


def assert_same_lines(folder, other):
    for line, expected in zip(lines_in(folder), lines_in(other), strict=True):
        assert line == expected | {"metrics": pytest.approx(expected["metrics"], rel=1e-5)}


@pytest.mark.parametrize(
    "options",
    [
        lambda: {
            "optimizer": keras.mixed_precision.LossScaleOptimizer(LEGACY.Adam(0.1), dynamic_growth_steps=2)
        },
        lambda: {"optimizer": keras.optimizers.SGD(0.05, momentum=0.9), "run_eagerly": True},
    ],
    ids=["loss scale", "eager"],
)
def test_optimizer_dropout_schedule_and_half_added_gradients_go_on_in_mid_epoch(
    run, config, tmp_path, options
):
    class Trial(Base):
        def compile_options(self):
            return options()

        def keras_callbacks(self):
            return [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.7)]

    settings = {"optimizations": {"aggregation_frequency": 2}}
    run(Trial, "whole", **settings)
    assert run(Trial, "broken", preempt_after=5, **settings).batches == 5
    result = run(Trial, "broken", **settings)
    assert_same_lines(tmp_path / "broken", tmp_path / "whole")

    context = TFKerasTrialContext.from_config(config)
    model = Trial.load_model(Trial(context), context, Path(result.checkpoint) / "state")
    assert np.mean((model(X) - Y) ** 2) == pytest.approx(result.metrics["val_loss"], rel=1e-5)


@pytest.mark.parametrize(("metric", "expected"), [("Sum", {1: 6, 3: 12}), ("Mean", {3: 1})])
def test_sigterm_ends_a_line_that_holds_a_count(run, tmp_path, metric, expected):
    class Ones(getattr(keras.metrics, metric)):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(tf.ones_like(y_pred))

    class Trial(Base):
        def compile_options(self):
            return {"optimizer": keras.optimizers.SGD(0.1), "metrics": [Ones(name="ones")]}

    for preempt_after in (1, None):
        run(Trial, "run", batches=3, preempt_after=preempt_after)
    lines = [line for line in lines_in(tmp_path / "run") if line["kind"] == "training"]
    assert {line["batches"]: line["metrics"]["ones"] for line in lines} == expected


@pytest.mark.parametrize(("average", "rate"), [(True, 0.1), (False, 0.05)])
def test_two_aggregated_batches_make_the_update_of_one_twice_as_large(run, config, average, rate):
    class Trial(Base):
        def layers(self):
            return [keras.layers.Dense(1, kernel_initializer="zeros")]

        def compile_options(self):
            return {"optimizer": keras.optimizers.SGD(rate)}

        def build_training_data_loader(self):
            return self._data(self.context.experimental.cache_train_dataset("xy", "v1"))

    inputs, weights = np.c_[X, np.ones(18)], np.zeros((3, 1))
    for rows in np.arange(36).reshape(3, 12) % 18:
        weights -= 0.1 * 2 * inputs[rows].T @ (inputs[rows] @ weights - Y[rows]) / 12
    optimizations = {"aggregation_frequency": 2, "average_aggregated_gradients": average}
    result = run(Trial, "run", batches=6, optimizations=optimizations)
    assert result.metrics["val_loss"] == pytest.approx(np.mean((inputs @ weights - Y) ** 2), rel=1e-5)


class Diary(callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.entries = []

    def on_train_begin(self, logs=None):
        self.entries = []

    def on_epoch_begin(self, epoch, logs=None):
        self.entries.append(("epoch", epoch))

    def on_test_end(self, logs=None):
        rate = float(self.model.optimizer.learning_rate.numpy())
        self.entries.append(("validation", round(logs["val_loss"], 5), round(rate, 5)))

    def on_checkpoint_end(self, checkpoint_dir):
        with open(f"{checkpoint_dir}/diary.txt", "w") as file:
            file.write(repr(self.entries))

    def get_state(self):
        return self.entries

    def load_state(self, state):
        self.entries = state


@pytest.mark.parametrize("module", [keras.callbacks, callbacks], ids=["keras", "harness"])
def test_patience_and_a_callbacks_own_state_survive(run, tmp_path, module):
    diaries = []

    class Trial(Base):
        def keras_callbacks(self):
            diaries.append(Diary())
            slow_down = module.ReduceLROnPlateau(min_delta=1e9, patience=2, factor=0.5)
            return [module.EarlyStopping(min_delta=1e9, patience=3), slow_down, diaries[-1]]

    settings = {"batches": 30, "min_validation_period": {"epochs": 1}}
    assert run(Trial, "whole", **settings).batches == 12
    run(Trial, "broken", preempt_after=7, **settings)
    assert run(Trial, "broken", **settings).batches == 12
    assert diaries[2].entries == diaries[0].entries
    assert [entry[2] for entry in diaries[2].entries if entry[0] == "validation"][::3] == [0.1, 0.05]
    assert repr(diaries[2].entries) in [path.read_text() for path in tmp_path.glob("broken/**/diary.txt")]


def test_tensorboard_writes_into_the_trials_folder_and_counts_on(run, tmp_path):
    class Trial(Base):
        def keras_callbacks(self):
            return [TFKerasTensorBoard(histogram_freq=1, write_images=True)]

    run(Trial, "run", batches=3)
    run(Trial, "run", batches=6)
    steps = {}
    for path in (tmp_path / "run" / "trial-1" / "tensorboard").rglob("events.*"):
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    assert sorted(steps["epoch_loss"]) == [0, 1]
    assert sorted(steps["evaluation_val_loss_vs_iterations"]) == [3, 6]
    assert any("histogram" in tag for tag in steps)


def test_a_checkpoint_of_another_model_is_refused(run):
    class Wider(Base):
        def layers(self):
            return [keras.layers.Dense(5), keras.layers.Dense(1)]

    run(Base, "run", batches=1)
    with pytest.raises(HarnessError, match=r"has shape \(2, 5\), but \(2, 4\) in the checkpoint"):
        run(Wider, "run", batches=2)

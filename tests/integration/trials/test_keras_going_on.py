"""What goes on after a resume: random draws, epochs and their rows. And the model that a trial ends with."""

import csv
import random
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from harness.distributed.stopping import Preemption
from harness.keras import TFKerasTrial, TFKerasTrialContext, callbacks
from tests.support.harness_runs import lines_in
from tests.support.keras_runs import run_here

pytestmark = pytest.mark.both_envs

# An epoch is 4 batches.
X = np.arange(24, dtype="float32")[:, None]
Lambda = keras.callbacks.LambdaCallback


class Killed(Exception):
    pass


class Base(TFKerasTrial):
    """Notes the inputs of each step in `trained`. It learns a bias towards 1, and is validated against 0."""

    rate, options = 0.1, ()

    def build_model(self):
        trained = self.trained

        class Model(keras.Sequential):
            def train_step(self, data):
                tf.numpy_function(
                    lambda x: trained.append(x.ravel().tolist()) or 0, [self.noted(data)], tf.int64
                )
                return super().train_step((data[0] * 0, data[1]))

        Model.noted = lambda _, data: self.noted(data[0])
        model = Model([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(self.rate, **dict(self.options)), loss="mse")
        return model

    def noted(self, inputs):
        return inputs

    def cached(self, shuffle=True):
        decorator = self.context.experimental.cache_train_dataset("x", "v1", shuffle=shuffle)
        return decorator(lambda: zip(X, np.ones_like(X), strict=True))()

    def build_training_data_loader(self):
        return self.cached().batch(6)

    def build_validation_data_loader(self):
        return np.zeros((2, 1)), np.zeros((2, 1))


@pytest.fixture
def run(config, tmp_path):
    def run(trial_class, name="run", length=12, preempt_after=None, kill_after=None, **settings):
        preemption = Preemption()

        class Trial(trial_class):
            trained = run.trained.setdefault(name, [])

            def keras_callbacks(self):
                def act(batch, logs):
                    if len(self.trained) == preempt_after:
                        preemption.request()
                    if len(self.trained) == kill_after:
                        raise Killed

                return [*super().keras_callbacks(), Lambda(on_train_batch_end=act)]

        searcher = {
            "metric": "val_loss",
            "max_length": {"batches": length} if type(length) is int else length,
        }
        return run_here(Trial, config | {"searcher": searcher} | settings, tmp_path / name, preemption)

    run.trained = {}
    return run


def draw():
    return np.float32(
        [random.random(), np.random.rand(), random.gauss(0, 1), np.random.normal(), *np.random.rand(2)]
    )


@pytest.mark.parametrize("replayed", [False, True])
def test_a_callbacks_draws_are_those_of_an_unbroken_run(run, replayed):
    drawn = []

    class Trial(Base):
        def build_training_data_loader(self):
            batches = self.cached().batch(6)
            return batches.take(4) if replayed else batches

        def keras_callbacks(self):
            def note(batch, logs):
                drawn.append(draw().tolist())

            return [Lambda(on_train_begin=lambda _: draw(), on_train_batch_begin=note)]

    run(Trial, "whole")
    for stop in (4, 7, None):
        run(Trial, preempt_after=stop)
    assert drawn[12:] == drawn[:12]


class InAMap(Base):
    def build_training_data_loader(self):
        def augment(x, y):
            return tf.reshape(tf.numpy_function(draw, [], tf.float32), (6, 1)), y

        return self.cached().batch(6).map(augment)


class InAReplayedMap(InAMap):
    def build_training_data_loader(self):
        return super().build_training_data_loader().take(4)


class InASequence(Base):
    def build_training_data_loader(self):
        methods = {"__len__": lambda _: 4, "__getitem__": lambda *_: (draw()[:, None], X[:6])}
        return type("Drawing", (keras.utils.Sequence,), methods)()


class InTheStep(Base):
    def noted(self, inputs):
        return tf.random.uniform([6])


class InALayerOfThePipeline(Base):
    def build_training_data_loader(self):
        self.noise = keras.layers.GaussianNoise(1.0)
        return self.cached().batch(6).map(lambda x, y: (self.noise(x * 0, training=True), y))


KERAS_2_SEEDS_OPERATIONS = keras.__version__.startswith("2.")


@pytest.mark.parametrize(
    "trial",
    [
        InAMap,
        InAReplayedMap,
        InASequence,
        InTheStep,
        *[InALayerOfThePipeline] * (not KERAS_2_SEEDS_OPERATIONS),
    ],
)
def test_no_draw_comes_again_after_a_resume(run, trial):
    for stop in (3, 6, None):
        run(trial, preempt_after=stop)
    numbers = [number for batch in run.trained["run"] for number in batch]
    assert len(set(numbers)) == len(numbers) == 72


@pytest.mark.parametrize("shuffle", [random.shuffle, np.random.shuffle])
def test_a_generator_that_shuffles_in_python_gives_each_record_once_an_epoch(run, shuffle):
    def records():
        rows = list(range(24))
        shuffle(rows)
        return ((X[row], X[1]) for row in rows)

    class Trial(Base):
        def build_training_data_loader(self):
            spec = (tf.TensorSpec([1]),) * 2
            return tf.data.Dataset.from_generator(records, output_signature=spec).batch(6)

    for stop in (2, 5, 7, 10, None):
        run(Trial, preempt_after=stop)
    epochs = np.reshape(run.trained["run"], (3, 24)).tolist()
    assert [sorted(epoch) for epoch in epochs] == [list(range(24))] * 3
    assert len(set(map(tuple, epochs))) == 3


def epochs_in(path):
    with path.open() as file:
        return [int(row["epoch"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("lengths", [(6, 12), (1, 2, 4, 5, 11), (4, 8, 9)])
def test_each_epoch_ends_once_however_often_the_trial_is_lengthened(run, tmp_path, lengths):
    ended = []

    class Trial(Base):
        def keras_callbacks(self):
            note = Lambda(on_epoch_end=lambda epoch, _: ended.append(epoch))
            return [note, keras.callbacks.CSVLogger(tmp_path / "rows.csv")]

    for length in lengths:
        run(Trial, length=length)
    assert ended == epochs_in(tmp_path / "rows.csv") == [0, 1, 2]


@pytest.mark.parametrize("period", [3, 7])
def test_a_csv_logger_has_each_row_once_after_a_kill(run, tmp_path, period):
    class Trial(Base):
        def keras_callbacks(self):
            return [keras.callbacks.CSVLogger(tmp_path / "rows.csv")]

    with pytest.raises(Killed):
        run(Trial, kill_after={3: 5, 7: 13}[period], length=16, min_checkpoint_period={"batches": period})
    run(Trial, length=16)
    assert epochs_in(tmp_path / "rows.csv") == [0, 1, 2, 3]


@pytest.mark.parametrize("replayed", [False, True])
def test_going_back_to_an_epochs_start_leaves_the_last_epoch_whole(run, tmp_path, replayed):
    ended = []

    class Trial(Base):
        shuffle = True

        def build_training_data_loader(self):
            batches = self.cached(self.shuffle).batch(6)
            return batches.take(4) if replayed else batches

        def keras_callbacks(self):
            note = Lambda(on_epoch_end=lambda _, logs: ended.append((len(self.trained), logs["rate"])))
            rate = Lambda(on_epoch_end=lambda _, logs: logs.update(rate=self.rate_now()))
            self.halving = keras.callbacks.LearningRateScheduler(lambda _, rate: float(rate) / 2)
            return [self.halving, rate, note]

        def rate_now(self):
            return round(float(self.halving.model.optimizer.learning_rate.numpy()), 5)

    run(Trial, length={"epochs": 3}, preempt_after=7)
    Trial.shuffle = False
    result = run(Trial, length={"epochs": 3})
    assert np.ravel(run.trained["run"][7:]).tolist() == list(range(24)) * 2
    assert ended == [(4, 0.05), (11, 0.025), (15, 0.0125)]
    assert (result.batches, result.records) == (15, 72)


def loaded_and_exported(trial_class, config, result):
    trial = type("Loaded", (trial_class,), {"trained": []})(TFKerasTrialContext.from_config(config))
    model = trial_class.load_model(trial, trial.context, Path(result.checkpoint) / "state")
    exported = tf.saved_model.load(result.export)
    (served,) = exported.signatures["serving_default"](tf.zeros((1, 1))).values()
    return float(model(np.zeros((1, 1)))[0, 0]), float(served[0, 0])


@pytest.mark.parametrize("module", [keras.callbacks, callbacks], ids=["keras", "harness"])
def test_a_checkpoint_gives_the_best_weights_that_the_trial_restored(run, config, module):
    class Trial(Base):
        def keras_callbacks(self):
            return [module.EarlyStopping(patience=1, restore_best_weights=True)]

    result = run(Trial, min_validation_period={"epochs": 1})
    assert result.batches == 8
    assert loaded_and_exported(Trial, config, result) == pytest.approx([1 - 0.8**4] * 2)


def test_a_checkpoint_gives_the_moving_average_but_training_goes_on_without_it(run, config, tmp_path):
    class Trial(Base):
        options = (("use_ema", True), ("ema_momentum", 0.9))

    loaded, exported = loaded_and_exported(Trial, config, run(Trial, length=4))
    assert loaded == pytest.approx(exported) and loaded < 1 - 0.8**3
    assert run(Trial, length=8).metrics["val_loss"] == pytest.approx((1 - 0.8**8) ** 2)


class Spoiling(Base):
    def keras_callbacks(self):
        def spoil(batch, logs):
            if len(self.trained) == 6:
                spoiler.model.set_weights([each * np.nan for each in spoiler.model.get_weights()])

        spoiler = Lambda(on_train_batch_end=spoil)
        return [spoiler]


def test_a_trial_that_ends_in_nan_fails(run, tmp_path):
    with pytest.raises(HarnessError, match="the training loss is NaN after batch 12"):
        run(Spoiling)
    assert lines_in(tmp_path / "run")[-1]["metrics"] == {"val_loss": "NaN"}


def test_a_trial_that_restores_weights_from_before_the_nan_has_a_model(run, config):
    class Trial(Spoiling):
        def keras_callbacks(self):
            stopping = keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True)
            return [*super().keras_callbacks(), stopping]

    assert loaded_and_exported(Trial, config, run(Trial)) == pytest.approx([1 - 0.8**4] * 2)

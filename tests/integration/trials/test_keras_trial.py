"""A Keras trial on one slot, in this process, against what plain Keras does."""

import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from harness.errors import UsageError
from harness.job.spec import Job, Slot
from harness.keras import TFKerasTrial
from harness.keras.optimizer import GradientAveraging, optimizers_of
from harness.keras.replicas import reseed_random_layers
from harness.keras.training_state import random_state_for
from harness.keras.versions import random_state_in_variables, random_states_of
from harness.search.plan import plan_trials
from harness.worker.rank import run_rank
from master_config import parse_experiment
from master_config.sections.experiment import Optimizations

X = np.linspace(-1, 1, 36, dtype="float32").reshape(18, 2)
Y = np.arange(18) % 3


def make_model(model_class=keras.Sequential, **options):
    model = model_class([keras.Input((2,)), keras.layers.Dense(3, "softmax", kernel_initializer="ones")])
    model.compile("adam", loss="sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


class Plain(TFKerasTrial):
    def build_model(self):
        return make_model()

    def build_training_data_loader(self):
        decorator = self.context.experimental.cache_train_dataset("xy", "v1")
        return decorator(lambda: zip(X, Y, strict=True))().batch(6)

    def build_validation_data_loader(self):
        decorator = self.context.experimental.cache_validation_dataset("xy", "v1")
        return decorator(lambda: zip(X, Y, strict=True))().batch(5)


@pytest.fixture
def run(config, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(trial_class, name="Trial", **settings):
        monkeypatch.setitem(sys.modules, "under_test", types.SimpleNamespace(Trial=trial_class))
        searcher = {"metric": "val_loss", "max_length": {"epochs": 3}}
        experiment = parse_experiment(
            config | {"entrypoint": f"under_test:{name}", "searcher": searcher} | settings
        )
        job = Job(experiment, plan_trials(experiment)[0], tmp_path, tmp_path)
        job.trial_dir.mkdir(exist_ok=True)
        return run_rank(job, Slot())

    return run


@pytest.mark.both_envs
def test_a_trial_with_class_weights_and_a_schedule_ends_where_fit_does(run, warnings_logged):
    def callbacks():
        return [keras.callbacks.LearningRateScheduler(lambda epoch: 0.3 / (1 + epoch))]

    class Trial(Plain):
        def build_model(self):
            self.context.configure_fit(class_weight={1: 4.0, 2: 0.5})
            self.context.configure_fit(validation_steps=3)
            return make_model(steps_per_execution=2)

        def keras_callbacks(self):
            return callbacks()

    model = make_model()
    weights = {0: 1.0, 1: 4.0, 2: 0.5}
    model.fit(X, Y, 6, epochs=3, shuffle=False, class_weight=weights, callbacks=callbacks(), verbose=0)
    loss, accuracy = model.evaluate(X[:15], Y[:15], verbose=0)

    result = run(Trial)
    assert (result.batches, result.records) == (9, 54)
    assert result.metrics == pytest.approx({"val_loss": loss, "val_accuracy": accuracy}, rel=1e-5)
    assert any("validation_steps=3 leaves validation records out" in each for each in warnings_logged())


@pytest.mark.both_envs
@pytest.mark.parametrize("period", [0, {"epochs": 1}, {"batches": 8}])
def test_keras_s_early_stopping_gets_a_validation_at_each_epoch_s_end(run, period):
    class Trial(Plain):
        def keras_callbacks(self):
            return [keras.callbacks.EarlyStopping(min_delta=10)]

    assert run(Trial, min_validation_period=period).batches == 6


@pytest.mark.both_envs
def test_values_that_a_custom_step_returns_are_averaged_over_records(run):
    class Custom(keras.Sequential):
        def test_step(self, data):
            return {"loss": tf.reduce_mean(data[0][:, 0] ** 2), "label": tf.reduce_mean(data[1] / 1)}

    class Trial(Plain):
        def build_model(self):
            return make_model(Custom)

    result = run(Trial, searcher={"metric": "val_label", "max_length": {"batches": 1}})
    assert result.metrics == pytest.approx({"val_loss": np.mean(X[:, 0] ** 2), "val_label": 1.0})


@pytest.mark.both_envs
@pytest.mark.parametrize(("eager", "batches"), [(False, 0), (True, 3)])
def test_a_mistyped_metric_is_refused_before_training_or_else_at_the_first_validation(run, eager, batches):
    trained = []

    class Trial(Plain):
        def build_model(self):
            return make_model(run_eagerly=eager)

        def keras_callbacks(self):
            return [
                keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: trained.append(batch))
            ]

    searcher = {"metric": "val_acuracy", "smaller_is_better": False, "max_length": {"epochs": 3}}
    with pytest.raises(UsageError, match=r"Did you mean val_accuracy\?"):
        run(Trial, searcher=searcher, min_validation_period={"epochs": 1})
    assert len(trained) == batches


@pytest.mark.both_envs
def test_looking_for_the_metric_changes_no_result(run):
    searcher = {"metric": "val_accuracy", "smaller_is_better": False, "max_length": {"epochs": 3}}
    assert run(Plain, searcher=searcher).metrics == run(Plain).metrics


@pytest.mark.parametrize(
    ("method", "replacement", "message"),
    [
        ("build_model", lambda self: None, "returned a NoneType"),
        ("build_model", lambda self: keras.Sequential(), "not compiled"),
        (
            "build_training_data_loader",
            lambda self: Plain.build_training_data_loader(self).take(0),
            "no batch",
        ),
        (
            "build_validation_data_loader",
            lambda self: Plain.build_training_data_loader(self).take(0),
            "any rank",
        ),
    ],
)
def test_a_trial_that_cannot_train_says_why(run, method, replacement, message):
    with pytest.raises(HarnessError, match=message):
        run(type("Trial", (Plain,), {method: replacement}))


def test_an_entrypoint_that_is_no_complete_trial_is_a_usage_mistake(run):
    with pytest.raises(UsageError, match=r"Did you mean Trial\?"):
        run(Plain, name="Trail")
    with pytest.raises(UsageError, match="not a trial class"):
        run(dict)
    with pytest.raises(UsageError, match="Define its build_model"):
        run(TFKerasTrial)


def test_each_optimizer_of_a_model_averages_exactly_once():
    class Halving:
        def average(self, gradients, name, compress):
            return [gradient / 2 for gradient in gradients]

    averaging = GradientAveraging(Halving(), 2, Optimizations())
    inner = keras.optimizers.SGD(1.0)
    averaging.wrap(inner)
    model = keras.Sequential()
    model.compile(keras.optimizers.LossScaleOptimizer(inner, initial_scale=1.0))
    model.critics = [keras.optimizers.SGD(1.0)]
    ends = []
    for optimizer in optimizers_of(model):
        averaging.wrap(optimizer)
        averaging.wrap(optimizer)
        weight = keras.Variable(0.0)
        optimizer.apply_gradients([(tf.constant(8.0), weight)])
        ends.append(float(weight.numpy()))
    assert ends == [-4.0, -4.0]


@pytest.mark.both_envs
def test_each_rank_has_its_own_dropout_also_if_it_joins_at_a_resume():
    with random_state_in_variables():
        model = keras.Sequential([keras.Input((64,)), keras.layers.Dropout(0.5, seed=1)])
    (state,) = random_states_of(model)
    chiefs = state.numpy()

    def mask(start):
        state.assign(start)
        return tuple(model(tf.ones((1, 64)), training=True).numpy()[0])

    reseed_random_layers(rank=1)
    saved = np.stack([chiefs, state.numpy()])
    before = [mask(row) for row in saved]
    after = [mask(random_state_for(rank, saved)) for rank in range(3)]
    assert after[:2] == before
    assert len(set(after)) == 3


def test_an_epoch_s_logs_cover_the_epoch_however_often_it_reports(run):
    losses = []

    class Trial(Plain):
        def build_model(self):
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
            model.compile(keras.optimizers.SGD(0.0), loss="mae")
            return model

        def build_training_data_loader(self):
            return np.zeros((18, 1), "float32"), np.arange(18, dtype="float32")

        build_validation_data_loader = build_training_data_loader

        def keras_callbacks(self):
            return [keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: losses.append(logs["loss"]))]

    run(Trial, batches_per_step=2)
    assert losses == pytest.approx([8.5] * 3)

import importlib
import json

import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from harness.distributed.collective import Alone
from harness.job.spec import Slot
from harness.search.plan import plan_trials
from harness.trial.env import EnvContext
from master_config import parse_experiment
from tests.support.harness_runs import TRIALS

pytestmark = pytest.mark.estimator_env

v1 = tf.compat.v1


@pytest.fixture
def trials(monkeypatch):
    monkeypatch.syspath_prepend(TRIALS)
    return importlib.import_module("estimators")


@pytest.fixture
def start(config, tmp_path):
    """Gives a begun controller, and its trial."""
    config["data"] = {"notes": str(tmp_path)}
    begun = []

    def start(trial_class, saved=None, rank=0, size=1, **resumed):
        experiment = parse_experiment(config)
        env = EnvContext(experiment, plan_trials(experiment)[0], Slot(rank, size), **resumed)
        context = trial_class.context_class(env, Alone())
        trial = trial_class(context)
        controller = trial_class.make_controller(trial, context)
        if saved:
            controller.restore(saved)
        controller.begin(None)
        begun.append(controller)
        return controller, trial

    yield start
    for controller in begun:
        controller.end({})


def train(controller, batches):
    trained, metrics = controller.train(batches, lambda: True)
    assert trained == batches
    return metrics


def noted(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def folder(path):
    path.mkdir()
    return path


def predict(export, signature, inputs):
    with v1.Session(graph=tf.Graph()) as session:
        found = v1.saved_model.load(session, ["serve"], str(export)).signature_def[signature]
        feeds = {found.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: output.name for name, output in found.outputs.items()}, feeds)


def test_training_data_goes_on_after_each_validation(start, trials, tmp_path, warnings_logged):
    controller, _ = start(trials.CustomTrial)
    steps = []
    for _ in range(3):
        train(controller, 3)
        steps.append(controller.validate()["global_step"])
    ids = [id for batch in noted(tmp_path / "trained-0") for id in batch["ids"]]
    assert sorted(ids[:50]) == list(range(50))
    validated = [id for batch in noted(tmp_path / "validated-0") for id in batch["ids"]]
    assert validated == list(range(31)) * 3
    assert steps == [3, 6, 9]
    assert controller.train(5, lambda: False)[0] == 1
    assert warnings_logged() == []


def test_a_resume_between_two_updates_keeps_gradients_optimizer_and_hooks(start, trials, config, tmp_path):
    config["optimizations"] = {"aggregation_frequency": 3}
    first, _ = start(trials.CustomTrial)
    train(first, 5)
    first.save(saved := folder(tmp_path / "saved"))
    second, _ = start(trials.CustomTrial, saved, initial_batch=5, data_position=first.feed.position(5))
    assert train(second, 4) == train(first, 4)
    assert second.validate() == first.validate()
    second.save(later := folder(tmp_path / "later"))
    assert (later / "count").read_text() == "9"


def test_grouped_and_transformed_records_resume_exactly(start, trials, tmp_path, warnings_logged):
    first, _ = start(trials.TransformedTrial)
    train(first, 3)
    first.save(saved := folder(tmp_path / "saved"))
    second, _ = start(trials.TransformedTrial, saved, initial_batch=3, data_position=first.feed.position(3))
    assert train(first, 3) == train(second, 3)
    assert first.validate() == second.validate()
    trained, validated = (
        [id for batch in noted(tmp_path / name) for id in batch["ids"]]
        for name in ("trained-0", "validated-0")
    )
    assert trained[18:36] == trained[36:] and validated == trained[:24] * 2
    assert sorted(id % 1000 for id in trained[:24]) == list(range(24)) and max(trained) > 1000
    lengths = [id % 1000 % 9 for id in trained[:12]]
    assert lengths == sorted(lengths)
    assert warnings_logged() == []


def test_aggregating_two_batches_is_training_on_one_of_twice_the_size(start, trials, config):
    config["optimizations"] = {"aggregation_frequency": 2}
    small, _ = start(trials.CustomTrial)
    config["optimizations"] = {}
    config["hyperparameters"]["global_batch_size"] = 12
    large, _ = start(trials.CustomTrial)
    train(small, 6)
    train(large, 3)
    assert small.validate() == pytest.approx(large.validate() | {"global_step": 6}, rel=1e-5)


def test_a_canned_estimator_loads_and_exports_what_it_trained(start, trials, tmp_path):
    controller, trial = start(trials.SummingTrial)
    train(controller, 8)
    controller.save(saved := folder(tmp_path / "saved"))
    controller.export(export := folder(tmp_path / "export"))
    estimator = trials.SummingTrial.load_model(trial, trial.context, saved)
    input_fn = trial.build_validation_spec().input_fn
    assert controller.validate() == pytest.approx(estimator.evaluate(input_fn), rel=1e-5)

    features, _ = trials.records(31, seed=2)
    expected = [each["logits"] for each in estimator.predict(input_fn)]
    for name in ("raw", "serving_default", "predict"):
        found = predict(export, name, {"x": features["x"], "word": features["word"]})
        np.testing.assert_allclose(found["logits"], expected, atol=1e-6)
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend(features["x"][0])
    example.features.feature["word"].int64_list.value.append(features["word"][0])
    found = predict(export / "examples", "predict", {"examples": [example.SerializeToString()]})
    np.testing.assert_allclose(found["logits"], expected[:1], atol=1e-6)


def test_without_receivers_the_export_takes_the_training_features(start, trials, tmp_path):
    controller, _ = start(trials.CustomTrial)
    train(controller, 2)
    controller.export(export := folder(tmp_path / "export"))
    chance = predict(export, "serving_default", trials.records(31, seed=2)[0])["chance"]
    assert np.median(chance) == pytest.approx(controller.validate()["median"])


@pytest.mark.parametrize(("steps", "records", "warned"), [(5, 30, 1), (6, 31, 0)])
def test_a_step_limit_warns_once_if_it_leaves_records_out(
    start, trials, config, warnings_logged, steps, records, warned
):
    config["data"]["steps"] = steps
    controller, _ = start(trials.CustomTrial)
    assert [controller.validate()["last_id"] for _ in range(2)] == [records - 1] * 2
    assert len(warnings_logged()) == warned


@pytest.mark.parametrize(("options", "records"), [({}, 700), ({"steps": 100}, 600)])
def test_only_a_step_limit_that_the_user_set_cuts_a_validation_short(start, trials, config, options, records):
    class Trial(trials.CustomTrial):
        def build_validation_spec(self):
            return tf.estimator.EvalSpec(super().build_validation_spec().input_fn, **options)

    config["data"]["held_out"] = 700
    controller, trial = start(Trial)
    assert controller.validate()["last_id"] == records - 1
    assert trial.build_validation_spec().steps == 100


def test_a_mistyped_metric_is_refused_before_training(start, trials, config):
    config["searcher"] = {"metric": "val_loss", "max_length": {"batches": 1}}
    with pytest.raises(HarnessError, match=r"reports only loss, accuracy.*Did you mean loss\?"):
        start(trials.CustomTrial)


def test_the_random_operations_of_a_model_fn_do_not_start_again_after_a_resume(start, trials, tmp_path):
    class Trial(trials.CustomTrial):
        def model_fn(self, features, labels, mode):
            hook = trials.Noting(self.context, "drawn", number=tf.random.uniform([2]))
            return super().model_fn(features, labels, mode)._replace(training_hooks=[hook])

    first, _ = start(Trial)
    train(first, 3)
    first.save(saved := folder(tmp_path / "saved"))
    train(start(Trial, saved, initial_batch=3, data_position=first.feed.position(3))[0], 3)
    assert len({tuple(each["number"]) for each in noted(tmp_path / "drawn-0")}) == 6


def test_estimators_own_early_stopping_sees_the_validations_from_before_a_resume(start, trials, tmp_path):
    class Trial(trials.CustomTrial):
        def build_estimator(self):
            self.estimator = super().build_estimator()
            return self.estimator

        def build_train_spec(self):
            hook = tf.estimator.experimental.stop_if_no_increase_hook(
                self.estimator, "last_id", 2, run_every_secs=None, run_every_steps=1
            )
            return super().build_train_spec()._replace(hooks=[hook])

    first, _ = start(Trial)
    train(first, 2)
    first.validate()
    first.save(saved := folder(tmp_path / "saved"))
    second, _ = start(Trial, saved, initial_batch=2, data_position=first.feed.position(2))
    train(second, 2)
    second.validate()
    assert not second.stop_requested
    train(second, 1)
    assert second.stop_requested


def test_tables_sparse_features_and_a_keras_model_work_without_the_cache(start, trials):
    def input_fn():
        known = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([0, 1], tf.int64))
        table = tf.lookup.StaticHashTable(known, 2)
        texts = tf.data.Dataset.from_tensor_slices((["a b", "b", "c a a"], [[1.0], [0.0], [1.0]])).batch(2)
        return texts.map(lambda text, y: ({"words": table.lookup(tf.strings.split(text).to_sparse())}, y))

    class Words(trials.EstimatorTrial):
        def build_estimator(self):
            words = tf.feature_column.categorical_column_with_identity("words", 3)
            return tf.estimator.LinearRegressor([words])

        def build_train_spec(self):
            return tf.estimator.TrainSpec(input_fn)

        def build_validation_spec(self):
            return tf.estimator.EvalSpec(input_fn)

    class Converted(Words):
        def build_estimator(self):
            model = tf.keras.Sequential([tf.keras.Input(3, name="words"), tf.keras.layers.Dense(1)])
            model.compile(tf.keras.optimizers.legacy.SGD(0.1), "mse", metrics=["mse"])
            return tf.keras.estimator.model_to_estimator(model)

        def counts(self):
            return input_fn().map(lambda x, y: (tf.cast(tf.sparse.to_indicator(x["words"], 3), "float32"), y))

        def build_train_spec(self):
            return tf.estimator.TrainSpec(self.counts)

        def build_validation_spec(self):
            return tf.estimator.EvalSpec(self.counts)

    for trial_class, mean in [(Words, "average_loss"), (Converted, "mse")]:
        controller, _ = start(trial_class)
        before = controller.validate()
        train(controller, 20)
        after = controller.validate()
        assert after["loss"] == pytest.approx(after[mean], rel=1e-5)
        assert after["loss"] < before["loss"] / 2


def test_wrap_dataset_shares_a_shuffled_dataset_and_resumes_it(start, trials, tmp_path):
    class Trial(trials.CustomTrial):
        def build_train_spec(self):
            def input_fn():
                dataset = tf.data.Dataset.from_tensor_slices(trials.records(12, seed=1)).shuffle(12)
                return self.context.wrap_dataset(dataset).batch(3)

            return tf.estimator.TrainSpec(input_fn)

    for rank in range(2):
        train(start(Trial, rank=rank, size=2)[0], 6)
    first, second = (noted(tmp_path / f"trained-{rank}") for rank in range(2))
    for epoch in (slice(0, 2), slice(2, 4), slice(4, 6)):
        assert sorted(id for batch in first[epoch] + second[epoch] for id in batch["ids"]) == list(range(12))
    assert first[:2] != first[2:4]

    unbroken, _ = start(Trial)
    train(unbroken, 6)
    position = unbroken.feed.position(6)
    train(unbroken, 4)
    train(start(Trial, initial_batch=6, data_position=position)[0], 4)
    trained = noted(tmp_path / "trained-0")
    assert trained[-4:] == trained[-8:-4]


def test_a_warm_start_takes_the_weights_and_not_the_step(start, trials, tmp_path):
    class Trial(trials.CustomTrial):
        def build_estimator(self):
            return tf.estimator.Estimator(self.model_fn, warm_start_from=str(tmp_path / "saved"))

    first, _ = start(trials.CustomTrial)
    train(first, 4)
    first.save(folder(tmp_path / "saved"))
    assert start(Trial)[0].validate() == first.validate() | {"global_step": 0}


def test_preparing_opens_both_datasets(trials, config, tmp_path):
    context = trials.CustomTrial.context_class.from_config(config | {"data": {"notes": str(tmp_path)}})
    trials.CustomTrial.open_datasets(trials.CustomTrial(context), context)
    assert [len(stream.ref) for stream in context.data_layer.opened] == [50, 31]


def pairs():
    return tf.data.Dataset.range(6).map(lambda number: (number, number)).batch(2)


@pytest.mark.parametrize(
    ("input_fn", "message"),
    [
        (lambda: v1.data.make_one_shot_iterator(pairs()).get_next(), "returned tensors.*Return the tf.data"),
        (lambda: v1.data.make_one_shot_iterator(pairs()), "returned an iterator.*Return the tf.data"),
        (lambda: pairs().repeat().prefetch(1), "endless.*Remove its repeat"),
        (lambda: pairs().map(lambda x, y: (x, y, y)), "tuples of 3"),
        (lambda outside=pairs(): outside, "made outside it"),  # noqa: B008
    ],
)
def test_an_input_fn_that_cannot_be_used_is_refused_at_the_start(start, trials, input_fn, message):
    class Trial(trials.CustomTrial):
        def build_validation_spec(self):
            return tf.estimator.EvalSpec(input_fn)

    with pytest.raises(HarnessError, match=message):
        start(Trial)

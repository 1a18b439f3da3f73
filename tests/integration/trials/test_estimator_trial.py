"""An Estimator trial's training, validation and export."""

import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from tests.support.estimator_controllers import folder, noted, train

pytestmark = pytest.mark.estimator_env

v1 = tf.compat.v1


def predict(export, signature, inputs):
    with v1.Session(graph=tf.Graph()) as session:
        found = v1.saved_model.load(session, ["serve"], str(export)).signature_def[signature]
        feeds = {found.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: output.name for name, output in found.outputs.items()}, feeds)


def test_training_data_goes_on_after_each_validation(start_estimator, estimators, tmp_path, warnings_logged):
    controller, _ = start_estimator(estimators.CustomTrial)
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


def test_aggregating_two_batches_is_training_on_one_of_twice_the_size(start_estimator, estimators, config):
    config["optimizations"] = {"aggregation_frequency": 2}
    small, _ = start_estimator(estimators.CustomTrial)
    config["optimizations"] = {}
    config["hyperparameters"]["global_batch_size"] = 12
    large, _ = start_estimator(estimators.CustomTrial)
    train(small, 6)
    train(large, 3)
    assert small.validate() == pytest.approx(large.validate() | {"global_step": 6}, rel=1e-5)


def test_a_canned_estimator_loads_and_exports_what_it_trained(start_estimator, estimators, tmp_path):
    controller, trial = start_estimator(estimators.SummingTrial)
    train(controller, 8)
    controller.save(saved := folder(tmp_path / "saved"))
    controller.export(export := folder(tmp_path / "export"))
    estimator = estimators.SummingTrial.load_model(trial, trial.context, saved)
    input_fn = trial.build_validation_spec().input_fn
    assert controller.validate() == pytest.approx(estimator.evaluate(input_fn), rel=1e-5)

    features, _ = estimators.records(31, seed=2)
    expected = [each["logits"] for each in estimator.predict(input_fn)]
    for name in ("raw", "serving_default", "predict"):
        found = predict(export, name, {"x": features["x"], "word": features["word"]})
        np.testing.assert_allclose(found["logits"], expected, atol=1e-6)
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend(features["x"][0])
    example.features.feature["word"].int64_list.value.append(features["word"][0])
    found = predict(export / "examples", "predict", {"examples": [example.SerializeToString()]})
    np.testing.assert_allclose(found["logits"], expected[:1], atol=1e-6)


def test_without_receivers_the_export_takes_the_training_features(start_estimator, estimators, tmp_path):
    controller, _ = start_estimator(estimators.CustomTrial)
    train(controller, 2)
    controller.export(export := folder(tmp_path / "export"))
    chance = predict(export, "serving_default", estimators.records(31, seed=2)[0])["chance"]
    assert np.median(chance) == pytest.approx(controller.validate()["median"])


@pytest.mark.parametrize(("steps", "records", "warned"), [(5, 30, 1), (6, 31, 0)])
def test_a_step_limit_warns_once_if_it_leaves_records_out(
    start_estimator, estimators, config, warnings_logged, steps, records, warned
):
    config["data"]["steps"] = steps
    controller, _ = start_estimator(estimators.CustomTrial)
    assert [controller.validate()["last_id"] for _ in range(2)] == [records - 1] * 2
    assert len(warnings_logged()) == warned


@pytest.mark.parametrize(("options", "records"), [({}, 700), ({"steps": 100}, 600)])
def test_only_a_step_limit_that_the_user_set_cuts_a_validation_short(
    start_estimator, estimators, config, options, records
):
    class Trial(estimators.CustomTrial):
        def build_validation_spec(self):
            return tf.estimator.EvalSpec(super().build_validation_spec().input_fn, **options)

    config["data"]["held_out"] = 700
    controller, trial = start_estimator(Trial)
    assert controller.validate()["last_id"] == records - 1
    assert trial.build_validation_spec().steps == 100


def test_a_mistyped_metric_is_refused_before_training(start_estimator, estimators, config):
    config["searcher"] = {"metric": "val_loss", "max_length": {"batches": 1}}
    with pytest.raises(HarnessError, match=r"reports only loss, accuracy.*Did you mean loss\?"):
        start_estimator(estimators.CustomTrial)


def test_tables_sparse_features_and_a_keras_model_work_without_the_cache(start_estimator, estimators):
    def input_fn():
        known = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([0, 1], tf.int64))
        table = tf.lookup.StaticHashTable(known, 2)
        texts = tf.data.Dataset.from_tensor_slices((["a b", "b", "c a a"], [[1.0], [0.0], [1.0]])).batch(2)
        return texts.map(lambda text, y: ({"words": table.lookup(tf.strings.split(text).to_sparse())}, y))

    class Words(estimators.EstimatorTrial):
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
        controller, _ = start_estimator(trial_class)
        before = controller.validate()
        train(controller, 20)
        after = controller.validate()
        assert after["loss"] == pytest.approx(after[mean], rel=1e-5)
        assert after["loss"] < before["loss"] / 2


def test_preparing_opens_both_datasets(estimators, config, tmp_path):
    context = estimators.CustomTrial.context_class.from_config(config | {"data": {"notes": str(tmp_path)}})
    estimators.CustomTrial.open_datasets(estimators.CustomTrial(context), context)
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
def test_an_input_fn_that_cannot_be_used_is_refused_at_the_start(
    start_estimator, estimators, input_fn, message
):
    class Trial(estimators.CustomTrial):
        def build_validation_spec(self):
            return tf.estimator.EvalSpec(input_fn)

    with pytest.raises(HarnessError, match=message):
        start_estimator(Trial)

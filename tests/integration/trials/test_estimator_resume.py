"""An Estimator trial that goes on from a checkpoint."""

import pytest
import tensorflow as tf

from tests.support.estimator_controllers import folder, noted, train

pytestmark = pytest.mark.estimator_env


@pytest.fixture
def resume(start_estimator, tmp_path):
    """Saves a controller that has trained so many batches, and gives a new one that goes on from there."""

    def resume(trial_class, controller, batches):
        controller.save(saved := folder(tmp_path / "saved"))
        position = controller.feed.position(batches)
        return start_estimator(trial_class, saved, initial_batch=batches, data_position=position)[0]

    return resume


def test_a_resume_between_two_updates_keeps_gradients_optimizer_and_hooks(
    start_estimator, resume, estimators, config, tmp_path
):
    config["optimizations"] = {"aggregation_frequency": 3}
    first, _ = start_estimator(estimators.CustomTrial)
    train(first, 5)
    second = resume(estimators.CustomTrial, first, 5)
    assert train(second, 4) == train(first, 4)
    assert second.validate() == first.validate()
    second.save(later := folder(tmp_path / "later"))
    assert (later / "count").read_text() == "9"


def test_grouped_and_transformed_records_resume_exactly(
    start_estimator, resume, estimators, tmp_path, warnings_logged
):
    first, _ = start_estimator(estimators.TransformedTrial)
    train(first, 3)
    second = resume(estimators.TransformedTrial, first, 3)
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


def test_the_random_operations_of_a_model_fn_do_not_start_again_after_a_resume(
    start_estimator, resume, estimators, tmp_path
):
    class Trial(estimators.CustomTrial):
        def model_fn(self, features, labels, mode):
            hook = estimators.Noting(self.context, "drawn", number=tf.random.uniform([2]))
            return super().model_fn(features, labels, mode)._replace(training_hooks=[hook])

    first, _ = start_estimator(Trial)
    train(first, 3)
    train(resume(Trial, first, 3), 3)
    assert len({tuple(each["number"]) for each in noted(tmp_path / "drawn-0")}) == 6


def test_estimators_own_early_stopping_sees_the_validations_from_before_a_resume(
    start_estimator, resume, estimators
):
    class Trial(estimators.CustomTrial):
        def build_estimator(self):
            self.estimator = super().build_estimator()
            return self.estimator

        def build_train_spec(self):
            hook = tf.estimator.experimental.stop_if_no_increase_hook(
                self.estimator, "last_id", 2, run_every_secs=None, run_every_steps=1
            )
            return super().build_train_spec()._replace(hooks=[hook])

    first, _ = start_estimator(Trial)
    train(first, 2)
    first.validate()
    second = resume(Trial, first, 2)
    train(second, 2)
    second.validate()
    assert not second.stop_requested
    train(second, 1)
    assert second.stop_requested


def test_wrap_dataset_shares_a_shuffled_dataset_and_resumes_it(start_estimator, estimators, tmp_path):
    class Trial(estimators.CustomTrial):
        def build_train_spec(self):
            def input_fn():
                dataset = tf.data.Dataset.from_tensor_slices(estimators.records(12, seed=1)).shuffle(12)
                return self.context.wrap_dataset(dataset).batch(3)

            return tf.estimator.TrainSpec(input_fn)

    for rank in range(2):
        train(start_estimator(Trial, rank=rank, size=2)[0], 6)
    first, second = (noted(tmp_path / f"trained-{rank}") for rank in range(2))
    for epoch in (slice(0, 2), slice(2, 4), slice(4, 6)):
        assert sorted(id for batch in first[epoch] + second[epoch] for id in batch["ids"]) == list(range(12))
    assert first[:2] != first[2:4]

    unbroken, _ = start_estimator(Trial)
    train(unbroken, 6)
    position = unbroken.feed.position(6)
    train(unbroken, 4)
    train(start_estimator(Trial, initial_batch=6, data_position=position)[0], 4)
    trained = noted(tmp_path / "trained-0")
    assert trained[-4:] == trained[-8:-4]


def test_a_warm_start_takes_the_weights_and_not_the_step(start_estimator, estimators, tmp_path):
    class Trial(estimators.CustomTrial):
        def build_estimator(self):
            return tf.estimator.Estimator(self.model_fn, warm_start_from=str(tmp_path / "saved"))

    first, _ = start_estimator(estimators.CustomTrial)
    train(first, 4)
    first.save(folder(tmp_path / "saved"))
    assert start_estimator(Trial)[0].validate() == first.validate() | {"global_step": 0}

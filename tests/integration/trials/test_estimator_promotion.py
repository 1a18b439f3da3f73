"""An Estimator trial that pauses, or starts from another's checkpoint."""

import numpy as np
import pytest
import tensorflow as tf

from harness import HarnessError
from master_config.sections.length import Length
from tests.support.keras_runs import run_here
from tests.support.tf_draws import check_draws, random_draws

pytestmark = pytest.mark.estimator_env

v1 = tf.compat.v1
X = np.random.default_rng(0).normal(size=(20, 2)).astype("float32")


@pytest.fixture
def run(config, tmp_path):
    from harness.estimator import EstimatorTrial

    def run(name, length, pause_at=None, source=None, width=4, rate=0.05, noise=0.0, kind="Adam"):
        drawn = run.drawn.setdefault(name, [])

        def model_fn(features, labels, mode):
            hidden = tf.keras.layers.Dense(width, name="hidden")(features)
            guess = tf.keras.layers.Dense(1, name="last")(hidden)
            if mode == tf.estimator.ModeKeys.PREDICT:
                return tf.estimator.EstimatorSpec(mode, guess)
            loss = tf.reduce_mean((guess - labels) ** 2)
            if mode == tf.estimator.ModeKeys.EVAL:
                return tf.estimator.EstimatorSpec(mode, loss=loss)
            draws = random_draws()
            noted = tf.numpy_function(lambda each: drawn.append(each.tolist()) or 0, [draws], tf.int64)
            loss *= 1 + noise * tf.sin(tf.reduce_sum(draws))
            optimizer = getattr(tf.keras.optimizers.legacy, kind)(rate)
            optimizer.iterations = v1.train.get_global_step()
            weights = [each for each in loss.graph.get_collection("variables") if each.trainable]
            train_op = tf.group(optimizer.get_updates(loss, weights), noted)
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

        class Trial(EstimatorTrial):
            def build_estimator(self):
                return tf.estimator.Estimator(model_fn)

            def build_train_spec(self):
                return tf.estimator.TrainSpec(
                    lambda: self.batches(self.context.experimental.cache_train_dataset)
                )

            def build_validation_spec(self):
                cache = self.context.experimental.cache_validation_dataset
                return tf.estimator.EvalSpec(lambda: self.batches(cache))

            def batches(self, cache):
                return cache("points", "v1")(lambda: zip(X, X[:, :1] * 2, strict=True))().batch(4)

        searcher = {"metric": "loss", "max_length": {"batches": length}}
        settings = {
            "hyperparameters": {"global_batch_size": 4},
            "searcher": searcher | {"source_checkpoint": source and source.checkpoint},
            "reproducibility": {"experiment_seed": 1},
        }
        return run_here(
            Trial, config | settings, tmp_path / name, None, pause_at and Length(batches=pause_at)
        )

    run.drawn = {}
    return run


def test_a_failed_validation_loses_no_training(run, monkeypatch):
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr("harness.estimator.validation.Validator.run", lambda *_: 1 / 0)
        run("mended", 3)
    assert run("mended", 3).metrics == run("unbroken", 3).metrics
    assert run.drawn["mended"] == run.drawn["unbroken"]


def stored(result, prefix=""):
    reader = tf.train.load_checkpoint(f"{result.checkpoint}/state/model.ckpt")
    names = [name for name in reader.get_variable_to_shape_map() if name.startswith(prefix)]
    assert names
    return {name: np.asarray(reader.get_tensor(name)).tolist() for name in names}


def test_a_promoted_trial_ends_as_one_that_never_paused_even_with_dropout(run):
    unbroken = run("unbroken", 8, noise=0.5)
    assert run("paused", 8, pause_at=3, noise=0.5).paused
    assert stored(run("paused", 8, noise=0.5)) == stored(unbroken)
    assert run.drawn["paused"] == run.drawn["unbroken"]
    check_draws(run.drawn["unbroken"])


def test_a_warm_start_takes_what_was_learned_and_no_setting(run, warnings_logged):
    source = run("source", 5)
    warm = run("warm", 3, source=source)
    assert warm.batches == 3 and stored(warm) == stored(run("longer", 8))
    assert stored(run("still", 1, source=source, rate=0.0), "hidden") == stored(source, "hidden")
    assert not warnings_logged()

    other = run("other", 1, source=source, rate=0.0, kind="RMSprop")
    assert stored(other, "hidden") == stored(source, "hidden") and "start anew" in str(warnings_logged())
    with pytest.raises(HarnessError, match=r"cannot start from .*kernel has shape \(2, 3\), but \(2, 4\)"):
        run("narrow", 1, source=source, width=3)

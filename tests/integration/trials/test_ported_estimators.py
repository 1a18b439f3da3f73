"""What Determined's own Estimator trials do, against values worked out by hand."""

import importlib

import pytest
import tensorflow as tf

from harness import HarnessError
from tests.support.harness_runs import TRIALS, Run
from tests.support.keras_runs import run_here

pytestmark = pytest.mark.estimator_env

v1 = tf.compat.v1
SEARCHER = {"metric": "loss", "max_length": {"batches": 6}}


@pytest.fixture
def ported(monkeypatch):
    monkeypatch.syspath_prepend(TRIALS)
    return importlib.import_module("ported_estimator")


@pytest.fixture
def run(config, tmp_path):
    settings = config | {"searcher": SEARCHER, "min_validation_period": {"batches": 2}}
    return lambda trial_class, **more: run_here(trial_class, settings | more, tmp_path / "out")


def test_two_slots_without_gradients_validate_for_their_steps_and_stop_for_one_ranks_hook(tmp_path):
    settings = {"searcher": SEARCHER, "min_validation_period": {"batches": 2}}
    data = {"steps": 2, "stops": True}
    run = Run(tmp_path, "ported_estimator:PortedTrial", 2, batch=4, length=None, data=data, **settings)
    (validation,) = run.finish().lines("validation")
    assert validation["metrics"] == {"loss": 3.5, "total": sum(range(8)), "global_step": 2}
    assert [(line["batches"], line["metrics"]) for line in run.lines("training")] == [(2, {"loss": 3.5})]
    assert run.stderr.count("EvalSpec's steps=2 may leave records out") == 1


@pytest.mark.parametrize("cached", [False, True])
def test_steps_go_round_a_repeated_dataset_from_its_start_each_time(run, ported, warnings_logged, cached):
    class Trial(ported.PortedTrial):
        def numbers(self):
            if not cached:
                return super().numbers()
            decorator = self.context.experimental.cache_validation_dataset("numbers", "v1")
            return decorator(lambda: map(float, range(10)))().repeat().batch(6).prefetch(2)

    result = run(Trial, data={"steps": 3})
    total = sum(range(10)) + sum(range(8))
    assert result.metrics == pytest.approx({"loss": total / 18, "total": total, "global_step": 6})
    (warning,) = [each for each in warnings_logged() if "steps=3" in each]
    assert "count some twice" in warning


@pytest.mark.parametrize("where", ["EvalSpec", "EstimatorSpec"])
def test_a_validation_hook_stops_the_trial_after_a_whole_validation(run, ported, where):
    class Trial(ported.PortedTrial):
        def model_fn(self, features, mode):
            hooks = [ported.Stopping()] if where == "EstimatorSpec" else []
            return super().model_fn(features, mode)._replace(evaluation_hooks=hooks)

        def build_validation_spec(self):
            hooks = [ported.Stopping()] if where == "EvalSpec" else []
            return tf.estimator.EvalSpec(lambda: self.numbers().unbatch().take(10).batch(4), hooks=hooks)

    result = run(Trial)
    assert (result.batches, result.stopped) == (2, True)
    assert result.metrics == {"loss": 4.5, "total": 45, "global_step": 2}


def by_hand(loss):
    weight = v1.get_variable("weight", [])
    return weight.assign_sub(tf.gradients(weight * loss, weight)[0])


def in_a_branch(loss):
    weight = v1.get_variable("weight", [])
    return tf.cond(loss > 1, lambda: weight.assign_add(1.0), lambda: weight)


def in_a_reference_variable(loss):
    return tf.group(v1.assign(v1.Variable(0.0, use_resource=False), loss))


def at_random(loss):
    return v1.get_variable("weight", []).assign_add(tf.random.normal([]))


@pytest.mark.parametrize("update", [by_hand, in_a_branch, in_a_reference_variable, at_random])
def test_updates_that_no_optimizer_makes_are_refused_where_they_would_have_to_be_combined(
    run, ported, update
):
    class Trial(ported.PortedTrial):
        train_op = staticmethod(update)

    original = v1.train.Optimizer.apply_gradients
    with pytest.raises(HarnessError, match=r"updates the model.*wrap_optimizer"):
        run(Trial, optimizations={"aggregation_frequency": 2})
    assert v1.train.Optimizer.apply_gradients is original


def test_a_train_op_that_only_reads_the_model_has_nothing_to_combine(run, ported):
    class Trial(ported.PortedTrial):
        def train_op(self, loss):
            rows = tf.gather(v1.get_variable("rows", [10]), tf.cast(loss, tf.int32))
            v1.metrics.mean(loss)
            return tf.group(rows)

    result = run(Trial, optimizations={"aggregation_frequency": 2})
    assert (result.batches, result.metrics["total"]) == (6, sum(range(6)))

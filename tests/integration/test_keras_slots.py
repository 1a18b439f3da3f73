"""A Keras 2 or Keras 3 trial that starts on 3 slots and ends on 2, against one slot and scikit-learn."""

from types import SimpleNamespace

import pytest
import tensorflow as tf

import harness
from tests.support.keras_runs import run_here, two_heads_metrics
from tests.support.quick_runs import quick_run
from tests.support.saved_models import serve
from tests.support.trials.two_heads import TwoHeadsTrial, records

pytestmark = pytest.mark.both_envs

# After 5 batches, each rank holds the gradients of one batch that no update has used yet.
OPTIMIZATIONS = {"aggregation_frequency": 2}
FIRST = {"validation_records": 31, "starve_rank_1_of_3": True}
SECOND = {"validation_records": 31, "validation_steps": 2, "stop_at": 8}


def predictions_of(run):
    inputs, _ = records(31, seed=2)
    model = harness.load_checkpoint(run.output / "trial-1")
    outputs = model({name: tf.constant(value) for name, value in inputs.items()})
    return {name: value.numpy() for name, value in outputs.items()}


def scikit_learn_on(predicted, rows):
    _, truth = records(31, seed=2)
    return two_heads_metrics(*({name: each[name][rows] for name in each} for each in (predicted, truth)))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")

    def launch(slots, batches, **options):
        length = {"batches": batches}
        trial = "two_heads:TwoHeadsTrial"
        run = quick_run(folder, trial, slots, batch=12, length=length, optimizations=OPTIMIZATIONS, **options)
        last = run.lines("validation")[-1]
        return SimpleNamespace(**last, predicted=predictions_of(run), run=run)

    config = {
        "hyperparameters": {"global_batch_size": 12},
        "searcher": {"metric": "val_loss", "max_length": {"batches": 20}},
        "reproducibility": {"experiment_seed": 7},
        "optimizations": OPTIMIZATIONS,
        "data": SECOND,
        "data_layer": {"host_storage_path": str(folder / "storage")},
    }
    return {
        3: launch(3, 5, data=FIRST),
        2: launch(2, 20, data=SECOND, resume=True),
        1: run_here(TwoHeadsTrial, config, folder / "alone"),
    }


def test_three_slots_agree_with_scikit_learn_although_one_rank_has_no_record(runs):
    rows = [row for row in range(31) if row % 3 != 1]
    assert runs[3].metrics == pytest.approx(scikit_learn_on(runs[3].predicted, rows), rel=1e-5)


def test_validation_steps_counts_global_batches(runs):
    assert runs[2].metrics == pytest.approx(scikit_learn_on(runs[2].predicted, slice(24)), rel=1e-5)
    assert runs[2].run.stderr.count("validation_steps=2 leaves validation records out") == 1


def test_a_callback_that_stops_one_rank_stops_all_after_the_same_batch(runs):
    assert runs[2].batches == runs[1].batches == 8


def test_gradients_that_three_ranks_added_up_give_two_ranks_the_update_of_one(runs):
    assert runs[2].metrics == pytest.approx(runs[1].metrics, rel=1e-5)


def test_the_export_serves_by_tag_and_signature_name_without_our_packages(runs):
    inputs, _ = records(31, seed=2)
    folder = runs[2].run.output / "trial-1" / "saved_model"
    default, own = serve(
        (folder, "serving_default", inputs), (folder, "decide", {"features": inputs["features"]})
    )
    assert set(default) == {"label", "amount"}
    for name, expected in runs[2].predicted.items():
        assert [row[0] for row in default[name]] == pytest.approx(expected[:, 0], abs=1e-6)
    rows = [row for row in range(31) if inputs["word"][row] == 0]
    assert [own["yes"][row] for row in rows] == [default["label"][row][0] > 0.5 for row in rows] != []

"""The number of slots changes nothing but the speed."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_squared_error, precision_score

import datalayer
from tests.support.environments import tensorflow_only
from tests.support.harness_runs import Run

SLOTS = (1, 2, 3)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parity")
    # Shadows the real package, which one slot must not need.
    (folder / "horovod.py").write_text("raise ImportError('no Horovod here')")
    special = {
        2: {"env": {"HOROVOD_GLOO_TIMEOUT_SECONDS": "8"}, "data": {"build_s": 9}},
        1: {"env": {"PYTHONPATH": f"{folder}:{tensorflow_only()['PYTHONPATH']}"}},
        3: {},
    }
    return {
        slots: Run(
            folder / str(slots),
            "parity:ParityTrial",
            slots,
            batch=12,
            length={"batches": 15},
            min_validation_period={"batches": 6},
            data_layer={"host_storage_path": str(folder / "storage")},
            **options,
        ).finish()
        for slots, options in special.items()
    }


def global_batches(run, slots):
    by_rank = [[step["ids"] for step in run.noted(f"trained-{rank}")] for rank in range(slots)]
    return [np.stack(shares, axis=1).ravel().tolist() for shares in zip(*by_rank, strict=True)]


@pytest.mark.parametrize("slots", SLOTS)
def test_global_batches_are_the_streams_order_through_epoch_ends_and_validations(runs, slots):
    ref = datalayer.open_storage(runs[1].output.parents[1] / "storage").fetch("parity", "v1")
    order = [int(inputs["id"]) for inputs, _ in ref.stream(shuffle=True, seed=7, epochs=4)]
    assert global_batches(runs[slots], slots) == np.reshape(order[:180], (15, 12)).tolist()


@pytest.mark.parametrize("slots", [2, 3])
@pytest.mark.parametrize("kind", ["training", "validation"])
def test_every_metric_equals_that_of_one_slot(runs, slots, kind):
    for line, expected in zip(runs[slots].lines(kind), runs[1].lines(kind), strict=True):
        assert line["metrics"] == pytest.approx(expected["metrics"], rel=1e-4)


@pytest.mark.parametrize("slots", SLOTS)
def test_validation_reads_each_record_once_and_agrees_with_scikit_learn(runs, slots):
    run = runs[slots]
    batches = [batch for rank in range(slots) for batch in run.noted(f"validated-{rank}")]
    ids = [number for batch in batches for number in batch["ids"]]
    assert sorted(ids) == sorted(list(range(31)) * 3)

    last = {n: pair for b in batches for n, *pair in zip(b["ids"], b["label"], b["amount"], strict=True)}
    label, amount = np.transpose([last[number] for number in range(31)])
    storage = datalayer.open_storage(run.output.parents[1] / "storage")
    _, (true_label, true_amount) = storage.fetch("parity", "v1", split="validation").take(range(31))
    label_loss, amount_loss = log_loss(true_label, label), mean_squared_error(true_amount, amount)
    expected = {
        "val_loss": label_loss + amount_loss,
        "val_binary_crossentropy_loss": label_loss,
        "val_mse_loss": amount_loss,
        "val_precision": precision_score(true_label, label > 0.5),
    }
    metrics = run.lines("validation")[-1]["metrics"]
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("slots", SLOTS)
def test_the_chief_alone_writes_a_line_a_report_and_the_loss_falls(runs, slots):
    for kind in ("training", "validation"):
        lines = runs[slots].lines(kind)
        assert [(line["batches"], line["records"]) for line in lines] == [(6, 72), (12, 144), (15, 180)]
    assert lines[-1]["metrics"]["val_loss"] < lines[0]["metrics"]["val_loss"]
    assert f"val_loss={lines[-1]['metrics']['val_loss']:.6g}" in runs[slots].stdout


def test_each_factory_runs_once_although_it_outlasts_the_collectives_timeout(runs):
    assert sorted(runs[2].noted("built")) == ["train", "validation"]
    assert runs[1].noted("built") == runs[3].noted("built") == []


def test_a_later_run_says_once_for_each_dataset_that_it_reuses_it_and_prints_no_noise(runs):
    lines = runs[3].stderr.splitlines()
    assert sum("Reusing cached" in line for line in lines) == 2
    assert [line for line in lines if not line.startswith(("Starting", "Reusing", "batch ", "Still"))] == []

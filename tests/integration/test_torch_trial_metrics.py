"""A PyTorch trial's metrics are those of one pass over all records."""

import numpy as np
import pytest
import torch

from harness.distributed.stopping import Preemption
from harness.errors import HarnessError
from harness.pytorch import MetricReducer, PyTorchCallback, PyTorchTrial, Reducer
from tests.support.torch_trials import run_trial
from tests.support.trials.torch_net import VALIDATION, NetTrial, train_by_hand


def errors_after(steps):
    return (train_by_hand(steps)[0](VALIDATION[0]) - VALIDATION[1]).detach().numpy().ravel()


class Count(MetricReducer):
    def reset(self):
        self.count = 0

    def per_slot_reduce(self):
        return self.count

    def cross_slot_reduce(self, per_slot_metrics):
        return {"seen": sum(per_slot_metrics)}


class Measured(NetTrial):
    def set_up(self):
        self.median = self.context.wrap_reducer(lambda values: np.median(torch.cat(values)), "median")
        self.counter = self.context.wrap_reducer(Count())

    def train_batch(self, batch, epoch_idx, batch_idx):
        self.counter.count += len(batch[0])
        odd = {"odd": batch_idx} if batch_idx % 2 else {}
        return {"loss": super().train_batch(batch, epoch_idx, batch_idx), **odd}

    def evaluate_batch(self, batch, batch_idx):
        assert not self.model.training and not torch.is_grad_enabled()
        errors = (self.model(batch[0]) - batch[1]).ravel()
        self.median.update(errors)
        self.counter.count += len(errors)
        return {
            "val_loss": errors.square().mean(),
            "too_high": (errors > 0).sum(),
            "largest": errors.max().item(),
            "smallest": errors.min().numpy(),
            "means": batch[0].mean(dim=0),
            "last": batch_idx,
        }

    def evaluation_reducer(self):
        return {"too_high": Reducer.SUM, "largest": Reducer.MAX, "smallest": Reducer.MIN, "last": Reducer.MAX}


def test_each_record_counts_once_and_reducers_start_anew_at_each_report(tmp_path, warnings_logged):
    run = run_trial(Measured, tmp_path / "out", 7, min_validation_period={"batches": 4})
    assert list(run.metrics("validation")) == [4, 7]
    for steps, metrics in run.metrics("validation").items():
        errors = errors_after(steps)
        assert metrics.pop("means") == pytest.approx(VALIDATION[0].mean(dim=0).tolist(), abs=1e-6)
        extremes = {"largest": errors.max(), "smallest": errors.min(), "median": np.median(errors)}
        counts = {"too_high": (errors > 0).sum(), "last": 2, "seen": 13}
        assert metrics == pytest.approx({"val_loss": np.mean(errors**2), **extremes, **counts}, abs=1e-6)
    assert [(each["seen"], each["odd"]) for each in run.metrics("training").values()] == [(24, 2), (18, 5)]
    assert warnings_logged() == []


@pytest.mark.parametrize(
    ("counted", "reported", "lines"),
    [
        ([], range(6), {6: {"index": 2.5}}),
        ([], range(2), {6: {"index": 0.5}}),
        ([], [0, 1, 5], {2: {"index": 0.5}, 6: {"index": 5}}),
        (range(6), [], {2: {"seen": 12}, 6: {"seen": 24}}),
        ([4], range(6), {2: {"index": 0.5}, 6: {"index": 3.5, "seen": 6}}),
    ],
)
def test_sigterm_ends_a_line_that_a_mean_of_its_two_parts_would_get_wrong(tmp_path, counted, reported, lines):
    preemption = Preemption()

    class Interrupted(NetTrial):
        def set_up(self):
            self.seen = self.context.wrap_reducer(sum, "seen")

        def train_batch(self, batch, epoch_idx, batch_idx):
            preemption.requested = batch_idx == 1
            if batch_idx in counted:
                self.seen.update(len(batch[0]))
            return {"index": batch_idx} if batch_idx in reported else {}

    assert run_trial(Interrupted, tmp_path / "out", 6, preemption).result.batches == 2
    assert run_trial(Interrupted, tmp_path / "out", 6).metrics("training") == lines


def test_a_callback_gets_each_validation_batchs_metrics_and_a_misspelt_hook_is_named(
    tmp_path, warnings_logged
):
    losses = []

    class Collector(PyTorchCallback):
        def on_validation_epoch_end(self, outputs):
            losses.extend(each["val_loss"].item() for each in outputs)

        def on_train_epoch_end(self, epoch_idx):
            pass

    class Collecting(NetTrial):
        def build_callbacks(self):
            return {"collector": Collector()}

    run_trial(Collecting, tmp_path / "out", 1)
    squares = errors_after(1) ** 2
    assert losses == pytest.approx([squares[start : start + 6].mean() for start in (0, 6, 12)])
    [warning] = warnings_logged()
    assert "on_train_epoch_end, which the harness never calls. Did you mean on_training_epoch_end?" in warning


def test_get_batch_length_gives_the_weights(tmp_path):
    class ByBatch(NetTrial):
        def get_batch_length(self, batch):
            return 1

    squares = errors_after(1) ** 2
    means = [squares[start : start + 6].mean() for start in (0, 6, 12)]
    assert run_trial(ByBatch, tmp_path / "out", 1).result.metrics == {
        "val_loss": pytest.approx(np.mean(means))
    }


def test_evaluate_full_dataset_gets_every_record(tmp_path):
    class Whole(NetTrial):
        evaluate_batch = PyTorchTrial.evaluate_batch

        def evaluate_full_dataset(self, data_loader):
            columns = [torch.cat(column) for column in zip(*data_loader, strict=True)]
            return {"val_loss": self.loss(columns), "records": len(data_loader.dataset)}

    expected = {"val_loss": np.mean(errors_after(2) ** 2), "records": 13}
    assert run_trial(Whole, tmp_path / "out", 2).result.metrics == pytest.approx(expected)


def test_what_is_no_metric_is_left_out_with_a_warning(tmp_path, warnings_logged):
    class Chatty(NetTrial):
        def evaluate_batch(self, batch):
            return {"val_loss": self.loss(batch), "remark": "fine", "outputs": self.model(batch[0])}

        def evaluation_reducer(self):
            return {"val_los": Reducer.SUM}

    assert list(run_trial(Chatty, tmp_path / "out", 1).result.metrics) == ["val_loss"]
    text, shape, typo = warnings_logged()
    assert "'remark' is a str" in text and "'outputs' changes its shape" in shape
    assert "Did you mean val_loss?" in typo


def test_a_reducer_cannot_hide_a_metric(tmp_path):
    class Twice(NetTrial):
        def train_batch(self, batch, epoch_idx, batch_idx):
            return {"seen": 1}

        def set_up(self):
            self.context.wrap_reducer(Count())

    with pytest.raises(HarnessError, match="a reducer gives the metric 'seen', and so does"):
        run_trial(Twice, tmp_path / "out", 1)

"""A PyTorch trial goes on from a checkpoint as if it had never stopped, and can start from another's."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

from harness.distributed.stopping import Preemption
from harness.errors import HarnessError
from harness.pytorch import LRScheduler, PyTorchCallback
from master_config.sections.length import Length
from tests.support.torch_trials import run_trial
from tests.support.trials.torch_net import NetTrial

Mode = LRScheduler.StepMode
AGGREGATED = {"optimizations": {"aggregation_frequency": 2}, "batches_per_step": 1}


class Freezer(PyTorchCallback):
    """Trains the first layers and then the last, and counts epochs in a NumPy number."""

    def __init__(self, model):
        self.model, self.epochs = model, np.float64(0)

    def on_training_start(self):
        self.model[3].requires_grad_(False)

    def on_training_epoch_start(self, epoch_idx):
        self.epochs += 1
        if epoch_idx == 1:
            self.model[3].requires_grad_(True)
            self.model[:2].requires_grad_(False).eval()

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state_dict):
        self.epochs = state_dict["epochs"]


class Everything(NetTrial):
    """Two models and optimizers, a loose tensor, schedulers, a callback, and every global generator."""

    interrupt = None, None

    def make_model(self):
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))

    def set_up(self):
        context = self.context
        self.critic, self.shift = context.wrap_model(nn.Linear(1, 1)), torch.zeros(1, requires_grad=True)
        self.adam = context.wrap_optimizer(torch.optim.Adam([*self.critic.parameters(), self.shift], 0.01))
        context.wrap_lr_scheduler(lr_scheduler.MultiStepLR(self.optimizer, [1, 2]), Mode.STEP_EVERY_EPOCH)
        cosine = lr_scheduler.LambdaLR(self.adam, lambda step: np.cos(step / 10))
        context.wrap_lr_scheduler(cosine, Mode.STEP_EVERY_BATCH)
        self.freezer = Freezer(self.model)

    def build_callbacks(self):
        return {"freezer": self.freezer}

    def loss(self, batch):
        noise = random.random() + np.random.rand() + torch.rand(()) + self.freezer.epochs
        return (self.critic(self.model(batch[0])) + self.shift - batch[1] - noise / 10).square().mean()

    def train_batch(self, batch, epoch_idx, batch_idx):
        # The second pass leaves gradients in the first model, which its next step uses.
        super().train_batch(batch, epoch_idx, batch_idx)
        loss = self.loss(batch)
        self.context.backward(loss)
        self.context.step_optimizer(self.adam)
        if batch_idx + 1 == self.interrupt[0]:
            self.interrupt[1].request()
        return loss


def assert_same_training(run, unbroken):
    assert run.metrics("training") == unbroken.metrics("training")
    assert_close([run.weights, run.trial.shift], [unbroken.weights, unbroken.trial.shift], rtol=0, atol=0)


def test_a_resume_after_every_batch_changes_nothing(tmp_path):
    unbroken = run_trial(Everything, tmp_path / "unbroken", 10, **AGGREGATED)
    for batches in range(1, 11):
        preemption = Preemption()
        trial_class = type("Interrupted", (Everything,), {"interrupt": (batches, preemption)})
        run = run_trial(trial_class, tmp_path / "out", 10, preemption, **AGGREGATED)
        assert (run.result.batches, run.result.preempted) == (batches, batches < 10)
    assert_same_training(run, unbroken)
    assert run.result.metrics == unbroken.result.metrics
    assert run.checkpoint["callbacks"] == {"freezer": {"epochs": 3}}


def test_a_promoted_trial_goes_on_as_if_it_had_never_paused(tmp_path):
    class Halver(PyTorchCallback):
        def __init__(self, optimizer):
            self.optimizer = optimizer

        def on_validation_end(self, metrics):
            self.optimizer.param_groups[0]["lr"] /= 2

    class Watched(Everything):
        def build_callbacks(self):
            return super().build_callbacks() | {"halver": Halver(self.optimizer)}

    settings = AGGREGATED | {"min_validation_period": {"batches": 6}}
    for rung in (3, 6):
        result = run_trial(Watched, tmp_path / "out", 10, pause_at=Length(batches=rung), **settings).result
        assert (result.batches, result.paused, result.export) == (rung, True, None)
    promoted = run_trial(Watched, tmp_path / "out", 10, **settings)
    assert_same_training(promoted, run_trial(Watched, tmp_path / "unbroken", 10, **settings))


def test_validations_do_not_change_training(tmp_path):
    often = {"min_validation_period": {"batches": 3}, "perform_initial_validation": True}
    run = run_trial(Everything, tmp_path / "often", 10, **AGGREGATED, **often)
    assert_same_training(run, run_trial(Everything, tmp_path / "once", 10, **AGGREGATED))
    assert [layer.training for layer in run.trial.model] == [False, False, True, True]


def test_a_state_that_would_not_load_is_refused_after_the_first_batch(tmp_path):
    trained = []

    class Arrays(PyTorchCallback):
        def state_dict(self):
            return {"history": [1, np.zeros(2)]}

    class Keeping(NetTrial):
        def build_callbacks(self):
            return {"arrays": Arrays()}

        def train_batch(self, batch, epoch_idx, batch_idx):
            trained.append(batch_idx)
            return super().train_batch(batch, epoch_idx, batch_idx)

    with pytest.raises(HarnessError, match=r"\['callbacks'\]\['arrays'\]\['history'\]\[1\] is a ndarray"):
        run_trial(Keeping, tmp_path / "out", 50)
    assert trained == [0]


def test_callbacks_add_to_a_checkpoint_and_adapt_it_to_a_changed_model(tmp_path):
    class Adapter(PyTorchCallback):
        def on_checkpoint_save_start(self, checkpoint):
            checkpoint["prefix"] = "0."

        def on_checkpoint_end(self, checkpoint_dir):
            torch.save(7, f"{checkpoint_dir}/extra.pt")

        def on_checkpoint_load_start(self, checkpoint):
            [old] = checkpoint["models_state_dict"]
            checkpoint["models_state_dict"] = [{checkpoint["prefix"] + key: old[key] for key in old}]

    class Nested(NetTrial):
        def make_model(self):
            return nn.Sequential(super().make_model())

    adapting = {"build_callbacks": lambda self: {"adapter": Adapter()}}
    first = run_trial(type("First", (NetTrial,), adapting), tmp_path / "out", 2)
    assert torch.load(f"{first.result.checkpoint}/state/extra.pt") == 7
    with pytest.raises(HarnessError, match=r"does not fit the trial's model 1: .*Missing key.*0\.0\.weight"):
        run_trial(Nested, tmp_path / "out", 4)
    run = run_trial(type("Second", (Nested,), adapting), tmp_path / "out", 4)
    assert_close(run.trial.model[0].state_dict(), run_trial(NetTrial, tmp_path / "plain", 4).weights[0])


class Decaying(NetTrial):
    def set_up(self):
        self.rates = []
        self.context.wrap_lr_scheduler(self.make_scheduler(), Mode.STEP_EVERY_BATCH)

    def make_scheduler(self):
        return lr_scheduler.ExponentialLR(self.optimizer, 0.5)

    def train_batch(self, batch, epoch_idx, batch_idx):
        if not self.rates:
            self.first_state = [each["momentum_buffer"].clone() for each in self.optimizer.state.values()]
        self.rates.append(self.optimizer.param_groups[0]["lr"])
        return super().train_batch(batch, epoch_idx, batch_idx)


def starting_from(run):
    return {"searcher": {"source_checkpoint": run.result.checkpoint}}


def test_a_warm_start_with_the_same_settings_is_a_resume_that_counts_from_zero(tmp_path):
    source = run_trial(Decaying, tmp_path / "source", 4)
    run = run_trial(Decaying, tmp_path / "out", 3, **starting_from(source))
    assert run.result.batches == 3
    assert_close(run.weights, run_trial(Decaying, tmp_path / "long", 7).weights, rtol=0, atol=0)


def test_a_warm_start_keeps_its_own_rate_and_takes_the_momentum_and_the_schedules_position(tmp_path):
    source = run_trial(Decaying, tmp_path / "source", 4)
    run = run_trial(Decaying, tmp_path / "out", 2, rate=0.8, **starting_from(source))
    assert run.trial.rates == pytest.approx([0.8 / 16, 0.8 / 32])
    momentum = [each["momentum_buffer"] for each in source.trial.optimizer.state.values()]
    assert_close(run.trial.first_state, momentum)


@pytest.mark.parametrize("rate", [0.1, 0.2])
@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 4),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, optimizer.defaults["lr"], total_steps=4),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / 4)),
    ],
)
def test_a_schedule_that_has_run_out_starts_again(tmp_path, warnings_logged, make, rate):
    trial_class = type("Ending", (Decaying,), {"make_scheduler": lambda self: make(self.optimizer)})
    source = run_trial(trial_class, tmp_path / "source", 4)
    run = run_trial(trial_class, tmp_path / "out", 4, rate=rate, **starting_from(source))
    assert run.trial.rates == pytest.approx([each * rate / 0.1 for each in source.trial.rates])
    assert ["had run out" in each for each in warnings_logged()] == [True]


def test_another_optimizer_starts_without_state_and_another_model_is_refused(tmp_path, warnings_logged):
    class HeadOnly(NetTrial):
        def make_optimizer(self):
            return torch.optim.Adam(self.model[2].parameters())

    class Wider(NetTrial):
        def make_model(self):
            return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))

    source = run_trial(NetTrial, tmp_path / "source", 4)
    run = run_trial(HeadOnly, tmp_path / "out", 2, **starting_from(source))
    assert_close(run.trial.model[0].weight, source.trial.model[0].weight)
    assert [each["step"] for each in run.trial.optimizer.state.values()] == [2, 2]
    assert ["starts without state" in each for each in warnings_logged()] == [True]
    with pytest.raises(HarnessError, match=r"0\.weight.*\[4, 3\].*\[5, 3\]"):
        run_trial(Wider, tmp_path / "wider", 2, **starting_from(source))

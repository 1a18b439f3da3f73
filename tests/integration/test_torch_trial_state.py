"""A PyTorch trial goes on from a checkpoint as if it had never stopped."""

import copy
import random
from types import SimpleNamespace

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
from tests.support.trials.torch_net import NetTrial, train_by_hand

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


class WarmUp(lr_scheduler.LRScheduler):
    """Holds a config object, a table, a function and another scheduler, as users' classes do."""

    def __init__(self, optimizer):
        self.config, self.table = SimpleNamespace(steps=2), np.array([0.01, 0.05])
        self.after, self.look_up = lr_scheduler.StepLR(optimizer, 2, 0.5), lambda step: self.table[step]
        super().__init__(optimizer)

    def get_lr(self):
        if self.last_epoch < self.config.steps:
            return [self.look_up(self.last_epoch)]
        self.after.step()
        return self.after.get_last_lr()


class OwnScheduler(NetTrial):
    def set_up(self):
        self.scheduler = self.context.wrap_lr_scheduler(WarmUp(self.optimizer), Mode.STEP_EVERY_BATCH)


class NothingWrapped(NetTrial):
    """Learns from a moving average of itself and from a teacher, and steps a scheduler itself."""

    def set_up(self):
        self.average = torch.optim.swa_utils.AveragedModel(self.model)
        self.teacher, self.head = copy.deepcopy(self.model), self.model[2]
        self.scheduler = lr_scheduler.StepLR(self.optimizer, 2, 0.5)

    def loss(self, batch):
        with torch.no_grad():
            targets = batch[1] + self.average(batch[0]) - self.teacher(batch[0])
        return super().loss([batch[0], targets])

    def train_batch(self, batch, epoch_idx, batch_idx):
        loss = super().train_batch(batch, epoch_idx, batch_idx)
        self.average.update_parameters(self.model)
        self.scheduler.step()
        return loss


class Thawing(NetTrial):
    def make_optimizer(self):
        return torch.optim.SGD(self.model[2].parameters(), 0.1, momentum=0.9)

    def train_batch(self, batch, epoch_idx, batch_idx):
        if batch_idx == 1:
            self.optimizer.add_param_group({"params": self.model[0].parameters(), "lr": 0.02})
        return super().train_batch(batch, epoch_idx, batch_idx)


class LazyAndTied(NetTrial):
    def make_model(self):
        shared = nn.Linear(4, 4)
        return nn.Sequential(
            nn.LazyLinear(4), shared, nn.Dropout(), shared, nn.LazyBatchNorm1d(), nn.Linear(4, 1)
        )


class Overflowing(NetTrial):
    """The scaler must skip the update of batches 3 and 4, whose first is infinite."""

    def set_up(self):
        self.scaler = self.context.wrap_scaler(torch.amp.GradScaler("cpu"))

    def train_batch(self, batch, epoch_idx, batch_idx):
        loss = self.loss(batch)
        self.context.backward(self.scaler.scale(loss * (1e38 if batch_idx == 2 else 1)))
        self.context.step_optimizer(self.optimizer, scaler=self.scaler)
        if batch_idx % 2:
            self.scaler.update()
        return loss


@pytest.mark.parametrize("trial_class", [OwnScheduler, NothingWrapped, Thawing, LazyAndTied, Overflowing])
def test_a_resume_is_exact_for_a_trial_with(tmp_path, trial_class):
    settings = AGGREGATED if trial_class is Overflowing else {}
    run_trial(trial_class, tmp_path / "out", 3, **settings)
    run, unbroken = (run_trial(trial_class, tmp_path / name, 8, **settings) for name in ("out", "unbroken"))
    assert_close(run.weights, unbroken.weights, rtol=0, atol=0)
    assert list(run.checkpoint["other_modules"]) == ["average"] * (trial_class is NothingWrapped)


def test_a_scheduler_is_refused_once_it_changes_what_no_checkpoint_can_hold(tmp_path):
    class Changing(OwnScheduler):
        def loss(self, batch):
            self.scheduler.table *= 2
            return super().loss(batch)

    with pytest.raises(HarnessError, match=r"WarmUp\.state_dict\(\)\['table'\] has the type ndarray"):
        run_trial(Changing, tmp_path / "out", 3)


def test_a_compiled_models_checkpoint_resumes_without_compiling(tmp_path):
    class Compiled(NetTrial):
        def make_model(self):
            return torch.compile(super().make_model(), backend="eager")

    run_trial(Compiled, tmp_path / "out", 2)
    assert_close(run_trial(NetTrial, tmp_path / "out", 4).weights[0], train_by_hand(4)[0].state_dict())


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

    with pytest.raises(
        HarnessError, match=r"\['callbacks'\]\['arrays'\]\['history'\]\[1\] has the type ndarray"
    ):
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

"""A PyTorch trial that starts from another's checkpoint, or gets longer, keeps its own settings."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

from harness.errors import HarnessError
from harness.pytorch import LRScheduler, PyTorchCallback
from tests.support.torch_trials import run_trial
from tests.support.trials.torch_net import NetTrial

Mode = LRScheduler.StepMode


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


def test_a_warm_start_takes_its_first_rate_from_its_own_lambda(tmp_path):
    def decaying_by(factor):
        class ByLambda(Decaying):
            def make_scheduler(self):
                return lr_scheduler.LambdaLR(self.optimizer, lambda step: factor**step)

        return ByLambda

    source = run_trial(decaying_by(0.5), tmp_path / "source", 4)
    run = run_trial(decaying_by(0.9), tmp_path / "out", 2, **starting_from(source))
    assert run.trial.rates == pytest.approx([0.1 * 0.9**4, 0.1 * 0.9**5])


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


def warmed_up_cosine(optimizer, steps):
    parts = [
        lr_scheduler.ConstantLR(optimizer, 0.5, 1),
        lr_scheduler.CosineAnnealingLR(optimizer, steps - 1, 0.01),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [1])


@pytest.mark.parametrize(
    "make",
    [
        warmed_up_cosine,
        lambda optimizer, steps: lr_scheduler.OneCycleLR(optimizer, 0.1, steps),
        lambda optimizer, steps: lr_scheduler.LinearLR(optimizer, 1, 0, steps),
        lambda optimizer, steps: lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps),
    ],
)
def test_a_longer_trial_follows_its_own_schedule_after_a_resume_and_a_warm_start(tmp_path, make):
    class Sized(Decaying):
        def make_scheduler(self):
            return make(self.optimizer, self.context.get_total_batches())

        def train_batch(self, batch, epoch_idx, batch_idx):
            self.rates.append(self.optimizer.param_groups[0]["lr"])
            return NetTrial.train_batch(self, batch, epoch_idx, batch_idx)

    rates = run_trial(Sized, tmp_path / "long", 8).trial.rates
    source = run_trial(Sized, tmp_path / "out", 4)
    assert run_trial(Sized, tmp_path / "warm", 8, **starting_from(source)).trial.rates == rates
    assert run_trial(Sized, tmp_path / "out", 8).trial.rates == pytest.approx(rates[4:])


def test_a_warm_start_says_how_much_of_a_schedule_is_left(tmp_path, warnings_logged):
    class Cosine(Decaying):
        def make_scheduler(self):
            return lr_scheduler.CosineAnnealingLR(self.optimizer, 10)

    run_trial(Cosine, tmp_path / "out", 1, **starting_from(run_trial(Cosine, tmp_path / "source", 4)))
    assert ["step 4, so only 6 of its steps are left" in each for each in warnings_logged()] == [True]


def test_a_warm_start_does_not_take_the_rate_that_plateaus_have_left(tmp_path):
    class Stalling(Decaying):
        def set_up(self):
            self.rates, plateau = [], lr_scheduler.ReduceLROnPlateau(self.optimizer, factor=0.5, patience=0)
            self.plateau = self.context.wrap_lr_scheduler(plateau, Mode.MANUAL_STEP)

        def loss(self, batch):
            self.plateau.step(1.0)
            return super().loss(batch)

    source = run_trial(Stalling, tmp_path / "source", 4)
    run = run_trial(Stalling, tmp_path / "out", 4, **starting_from(source))
    assert run.trial.rates == source.trial.rates == [0.1, 0.1, 0.05, 0.025]


def test_the_manuals_callback_gives_a_warm_start_a_new_head_and_a_resume_keeps_it(tmp_path):
    page = (Path(__file__).parents[2] / "docs/training/pytorch.md").read_text()
    names = {"PyTorchCallback": PyTorchCallback}
    exec(re.search(r"```python\n(class NewHead.*?)```", page, re.DOTALL)[1], names)

    def with_outputs(count):
        class Headed(NetTrial):
            def make_model(self):
                return nn.ModuleDict({"body": nn.Linear(3, 4), "head": nn.Linear(4, count)})

            def build_callbacks(self):
                return {"new head": names["NewHead"](self.context)}

            def loss(self, batch):
                return (self.model.head(self.model.body(batch[0])) - batch[1]).square().mean()

        return Headed

    warm = starting_from(run_trial(with_outputs(1), tmp_path / "source", 2))
    run_trial(with_outputs(3), tmp_path / "out", 2, **warm)
    run, unbroken = (run_trial(with_outputs(3), tmp_path / name, 4, **warm) for name in ("out", "unbroken"))
    assert_close(run.weights, unbroken.weights, rtol=0, atol=0)

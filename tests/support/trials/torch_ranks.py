"""A PyTorch trial that notes what each rank does, and fails on cue."""

import json
import os
import signal
from pathlib import Path

import torch
from torch import nn

from harness.pytorch import DataLoader, LRScheduler, PyTorchCallback, PyTorchTrial

RECORDS = 50
# So few that a rank gets none.
VALIDATION_RECORDS = 3


def make_model():
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.arange(parameter.numel()).cos().view_as(parameter) / 2)
    return model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def loss_of(model, ids):
    x = torch.stack([ids.sin(), ids.cos(), ids / RECORDS], dim=1)
    return (model(x)[:, 0] - x.prod(dim=1)).square().mean()


def clip(parameters):
    nn.utils.clip_grad_norm_(parameters, 0.5)


class Trial(PyTorchTrial):
    """`data.cues` maps a batch to the signal that rank 1 sends itself there, the first time only."""

    def __init__(self, context):
        self.context, self.rank = context, context.distributed.get_rank()
        self.notes = Path(context.get_data_config()["notes"])
        model, optimizer = make_model()
        model[0].bias.data += self.rank
        self.model, self.optimizer = context.wrap_model(model), context.wrap_optimizer(optimizer)
        self.id_sum = context.wrap_reducer(sum, "id_sum", for_training=False)

    def build_training_data_loader(self):
        cached = self.context.experimental.cache_train_dataset("ids", "v1", shuffle=True)
        return cached(lambda: range(RECORDS))().to_torch_loader(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self):
        return DataLoader(range(VALIDATION_RECORDS), self.context.get_per_slot_batch_size())

    def train_batch(self, batch, epoch_idx, batch_idx):
        cue = self.context.get_data_config().get("cues", {}).get(str(batch_idx))
        if cue and self.rank == 1 and not (self.notes / f"cue-{batch_idx}").exists():
            (self.notes / f"cue-{batch_idx}").touch()
            os.kill(os.getpid(), getattr(signal, cue))
        with (self.notes / f"trained-{self.rank}").open("a") as file:
            print(json.dumps({"batch": batch_idx}), file=file)
        loss = loss_of(self.model, batch)
        self.context.backward(loss)
        self.context.step_optimizer(self.optimizer, clip_grads=clip)
        return loss

    def evaluate_batch(self, batch):
        self.id_sum.update(batch.sum().item())
        return {"val_loss": loss_of(self.model, batch)}


class Uneven(Trial):
    """Each rank draws its own dropout, the chief alone halves the rate, and rank 1 alone asks to stop."""

    evaluate_batch = PyTorchTrial.evaluate_batch

    def __init__(self, context):
        super().__init__(context)
        self.model.insert(2, nn.Dropout())
        halving = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)
        self.scheduler = context.wrap_lr_scheduler(halving, LRScheduler.StepMode.MANUAL_STEP)
        self.seen = context.wrap_reducer(sum, "seen", for_validation=False)

    def train_batch(self, batch, epoch_idx, batch_idx):
        loss = super().train_batch(batch, epoch_idx, batch_idx)
        self.seen.update(len(batch))
        self.context.set_stop_requested(self.rank == 1 and batch_idx == 48)
        with (self.notes / f"drawn-{self.rank}").open("a") as file:
            print(torch.rand(()).item(), file=file)
        return {"loss": loss, "rate": self.optimizer.param_groups[0]["lr"]}

    def evaluate_full_dataset(self, data_loader):
        self.scheduler.step()
        return {"val_loss": loss_of(self.model, torch.cat(list(data_loader)))}


class FailsToValidate(Trial):
    """Rank 1 alone raises, once, as the validation ends."""

    def build_callbacks(self):
        trial = self

        class Failing(PyTorchCallback):
            def on_validation_end(self, metrics):
                if trial.rank == 1 and not (trial.notes / "failed").exists():
                    (trial.notes / "failed").touch()
                    raise ValueError("a mistake")

        return {"failing": Failing()}

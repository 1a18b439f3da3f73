"""The loop of `pytorch_loop.py` as a trial."""

from typing import Any

import torch

from benchmarks.training.pytorch_loop import Images, make_model
from benchmarks.training.rates import StepTimer
from harness.pytorch import DataLoader, PyTorchTrial, PyTorchTrialContext


class Trial(PyTorchTrial):
    def __init__(self, context: PyTorchTrialContext) -> None:
        self.context = context
        self.model = context.wrap_model(make_model(context.get_hparam("model")))
        self.optimizer = context.wrap_optimizer(torch.optim.Adam(self.model.parameters()))
        self.timer = StepTimer(context.get_hparam("steps"))
        self.is_chief = context.distributed.get_rank() == 0

    def build_training_data_loader(self) -> Any:
        return DataLoader(Images(), self.context.get_per_slot_batch_size(), shuffle=True, drop_last=True)

    def build_validation_data_loader(self) -> Any:
        return DataLoader(Images(2), self.context.get_per_slot_batch_size())

    def train_batch(self, batch: Any, epoch_idx: int, batch_idx: int) -> Any:
        if self.is_chief:
            self.timer.begin_step()
        loss = self._loss(*batch)
        self.context.backward(loss)
        self.context.step_optimizer(self.optimizer)
        return loss

    def evaluate_batch(self, batch: Any) -> dict[str, Any]:
        return {"val_loss": self._loss(*batch)}

    def _loss(self, images: Any, labels: Any) -> Any:
        return torch.nn.functional.cross_entropy(self.model(images), labels)

"""Classify the 1,797 handwritten digits that come with scikit-learn, with PyTorch."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from harness.pytorch import LRScheduler, PyTorchTrial, PyTorchTrialContext

Batch = tuple[torch.Tensor, torch.Tensor]


def read_digits(split: str) -> Iterator[tuple[np.ndarray, int]]:
    """Every fifth digit is held out for validation."""
    # Imported here, so that a run on the cached dataset does not wait for it.
    from sklearn.datasets import load_digits

    print(f"Preparing the {split} digits. This happens once: later runs read the cache.")
    images, labels = load_digits(return_X_y=True)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        if (index % 5 == 0) == (split == "validation"):
            yield (image / 16).astype("float32"), int(label)


class DigitsTrial(PyTorchTrial):
    def __init__(self, context: PyTorchTrialContext) -> None:
        self.context = context
        units = context.get_hparam("hidden_units")
        self.model = context.wrap_model(nn.Sequential(nn.Linear(64, units), nn.ReLU(), nn.Linear(units, 10)))
        optimizer = torch.optim.Adam(self.model.parameters(), context.get_hparam("learning_rate"))
        self.optimizer = context.wrap_optimizer(optimizer)
        decay = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, gamma=0.98)
        context.wrap_lr_scheduler(decay, LRScheduler.StepMode.STEP_EVERY_EPOCH)

    def build_training_data_loader(self) -> DataLoader:
        cache = self.context.experimental.cache_train_dataset("digits_pytorch", "v1", shuffle=True)
        return cache(read_digits)("train").to_torch_loader(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self) -> DataLoader:
        cache = self.context.experimental.cache_validation_dataset("digits_pytorch", "v1")
        return cache(read_digits)("validation").to_torch_loader(self.context.get_per_slot_batch_size())

    def train_batch(self, batch: Batch, epoch_idx: int, batch_idx: int) -> dict[str, torch.Tensor]:
        images, labels = batch
        loss = cross_entropy(self.model(images), labels)
        self.context.backward(loss)
        self.context.step_optimizer(self.optimizer)
        return {"loss": loss}

    def evaluate_batch(self, batch: Batch) -> dict[str, torch.Tensor]:
        images, labels = batch
        scores = self.model(images)
        accuracy = (scores.argmax(dim=1) == labels).float().mean()
        return {"val_loss": cross_entropy(scores, labels), "val_accuracy": accuracy}

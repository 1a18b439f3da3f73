"""A first trial: tell which of three spirals a point lies on. Put your own data and model in their place."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from harness.pytorch import PyTorchTrial, PyTorchTrialContext

SPIRALS = 3
Batch = tuple[torch.Tensor, torch.Tensor]


def make_points(count: int, seed: int) -> Iterator[tuple[np.ndarray, int]]:
    """Slow preprocessing belongs here. It runs once for each set of arguments."""
    print(f"Making {count} points. This happens once: later runs read the cache.")
    generator = np.random.default_rng(seed)
    for index in range(count):
        label, radius = index % SPIRALS, generator.uniform(0.2, 2.0)
        angle = 2 * np.pi * label / SPIRALS + 2 * radius + generator.normal(scale=0.3)
        yield np.array([radius * np.cos(angle), radius * np.sin(angle)], "float32"), label


class SpiralTrial(PyTorchTrial):
    def __init__(self, context: PyTorchTrialContext) -> None:
        self.context = context
        units = context.get_hparam("hidden_units")
        hidden = nn.Linear(2, units), nn.ReLU(), nn.Linear(units, units), nn.ReLU()
        self.model = context.wrap_model(nn.Sequential(*hidden, nn.Linear(units, SPIRALS)))
        optimizer = torch.optim.Adam(self.model.parameters(), context.get_hparam("rate"))
        self.optimizer = context.wrap_optimizer(optimizer)

    def build_training_data_loader(self) -> DataLoader:
        # The decorator caches, shuffles and shards. If you edit make_points, it runs again.
        cache = self.context.experimental.cache_train_dataset("spirals", "v1", shuffle=True)
        return cache(make_points)(3000, seed=1).to_torch_loader(self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self) -> DataLoader:
        cache = self.context.experimental.cache_validation_dataset("spirals", "v1")
        return cache(make_points)(600, seed=2).to_torch_loader(self.context.get_per_slot_batch_size())

    def train_batch(self, batch: Batch, epoch_idx: int, batch_idx: int) -> dict[str, torch.Tensor]:
        points, labels = batch
        loss = cross_entropy(self.model(points), labels)
        self.context.backward(loss)
        self.context.step_optimizer(self.optimizer)
        return {"loss": loss}

    def evaluate_batch(self, batch: Batch) -> dict[str, torch.Tensor]:
        points, labels = batch
        scores = self.model(points)
        accuracy = (scores.argmax(dim=1) == labels).float().mean()
        return {"val_loss": cross_entropy(scores, labels), "val_accuracy": accuracy}

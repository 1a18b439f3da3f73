import random

import numpy as np
import torch

from harness.pytorch import DataLoader, LRScheduler, PyTorchCallback, PyTorchTrial


class Points:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        x = torch.tensor([index / 6 - 1 + (random.random() + np.random.random()) / 10])
        return x, x**3 + 1


class Counter(PyTorchCallback):
    batches = 0

    def state_dict(self):
        return {"batches": self.batches}

    def load_state_dict(self, state_dict):
        self.batches = state_dict["batches"]


class Trial(PyTorchTrial):
    """Each loss depends on the records' draws, on torch's generator and on the callback's state."""

    def __init__(self, context):
        self.context, self.counter = context, Counter()
        self.model = context.wrap_model(torch.nn.Linear(1, 1))
        torch.nn.init.zeros_(self.model.weight)
        torch.nn.init.zeros_(self.model.bias)
        self.optimizer = context.wrap_optimizer(torch.optim.Adam(self.model.parameters(), 0.1))
        decay = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        context.wrap_lr_scheduler(decay, LRScheduler.StepMode.STEP_EVERY_BATCH)

    def build_training_data_loader(self):
        return DataLoader(torch.utils.data.Subset(Points(), range(1, 11)), 4, shuffle=True)

    def build_validation_data_loader(self):
        return DataLoader(torch.ones(1, 1))

    def build_callbacks(self):
        return {"counter": self.counter}

    def train_batch(self, batch, epoch_idx, batch_idx):
        self.counter.batches += 1
        x, y = batch
        loss = ((self.model(x) - y) ** 2).mean() * (self.counter.batches + torch.rand(()))
        self.context.backward(loss)
        self.context.step_optimizer(self.optimizer)
        return loss

    def evaluate_batch(self, batch):
        return {"val_loss": (self.model(batch) ** 2).mean()}

"""A small PyTorch trial whose parts tests replace, and the same training written by hand."""

import torch
from torch.nn.functional import mse_loss
from torch.utils.data import TensorDataset

from harness.pytorch import DataLoader, PyTorchTrial

_DRAWS = torch.Generator().manual_seed(0)
X = torch.randn(24, 3, generator=_DRAWS)
Y = X.sum(dim=1, keepdim=True) + torch.randn(24, 1, generator=_DRAWS)
# In batches of 6, the last one has a single record.
VALIDATION = X[:13], Y[:13]


def new_net():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))


class NetTrial(PyTorchTrial):
    """An epoch is 4 batches of 6, in order."""

    clip_grads = None

    def __init__(self, context):
        self.context = context
        self.model = context.wrap_model(self.make_model())
        self.optimizer = context.wrap_optimizer(self.make_optimizer())
        self.set_up()

    def make_model(self):
        return new_net()

    def make_optimizer(self):
        return torch.optim.SGD(self.model.parameters(), self.context.get_hparam("rate"), momentum=0.9)

    def set_up(self):
        pass

    def build_training_data_loader(self):
        return DataLoader(TensorDataset(X, Y), self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self):
        return DataLoader(TensorDataset(*VALIDATION), self.context.get_per_slot_batch_size())

    def loss(self, batch):
        return mse_loss(self.model(batch[0]), batch[1])

    def train_batch(self, batch, epoch_idx, batch_idx):
        loss = self.loss(batch)
        self.context.backward(loss)
        self.context.step_optimizer(self.optimizer, self.clip_grads)
        return loss

    def evaluate_batch(self, batch):
        return {"val_loss": self.loss(batch)}


def train_by_hand(steps, size=6, rate=0.1, clip_grads=lambda parameters: None):
    """The net, and each step's loss."""
    net, losses = new_net(), []
    optimizer = torch.optim.SGD(net.parameters(), rate, momentum=0.9)
    for step in range(steps):
        rows = torch.arange(step * size, (step + 1) * size) % len(X)
        loss = mse_loss(net(X[rows]), Y[rows])
        optimizer.zero_grad()
        loss.backward()
        clip_grads(list(net.parameters()))
        optimizer.step()
        losses.append(loss.item())
    return net, losses

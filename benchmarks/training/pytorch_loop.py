"""The models and their data, and a training loop as PyTorch's users write it by hand."""

import itertools
import os
import sys
import tempfile
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

from benchmarks.training.rates import StepTimer


class Images:
    """Read record by record on both sides. The harness has a faster way for a `TensorDataset`."""

    def __init__(self, records: int = 60_000) -> None:
        self._images, self._labels = torch.rand(records, 1, 28, 28), torch.randint(10, (records,))

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> Any:
        return self._images[index], self._labels[index]


def make_model(name: str) -> Any:
    if name == "perceptron":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    blocks = [nn.Sequential(nn.Conv2d(32, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(4)]
    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, 10)]
    return nn.Sequential(nn.Conv2d(1, 32, 4, 4), *blocks, *head)


def train(rank: int, store: str, name: str, batch_size: int, steps: int, slots: int) -> None:
    has_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{rank}" if has_gpu else "cpu")
    data, model, sampler = Images(), make_model(name).to(device), None
    if slots > 1:
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // slots))
        backend = "nccl" if has_gpu else "gloo"
        torch.distributed.init_process_group(backend, f"file://{store}", rank=rank, world_size=slots)
        model, sampler = nn.parallel.DistributedDataParallel(model), DistributedSampler(data)
    loader = DataLoader(data, batch_size, shuffle=sampler is None, sampler=sampler, drop_last=True)
    optimizer = torch.optim.Adam(model.parameters())
    timer, total_loss = StepTimer(steps), 0.0
    for images, labels in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps):
        if rank == 0:
            timer.begin_step()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total_loss += loss.detach()
    print(f"mean loss {total_loss / steps:.3f}")
    if slots > 1:
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def main(name: str, *numbers: str) -> None:
    batch_size, steps, slots = map(int, numbers)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    with tempfile.TemporaryDirectory() as private:
        arguments = (f"{private}/store", name, batch_size, steps, slots)
        torch.multiprocessing.start_processes(train, arguments, slots, start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])

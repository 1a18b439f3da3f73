"""DistributedDataParallel, under torchrun or torch.multiprocessing.spawn."""

import itertools
import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from tests.support.records import lists
from tests.support.torch_runs import BATCH, numbers, refusal, report


def train(model, batches):
    seen = []
    for batch in batches:
        model(batch.float()[:, None]).sum().backward()
        seen.append(batch.tolist())
    return seen


def main(rank, folder, loader, dataset):
    ref = numbers(folder)
    found = {"before_the_group": refusal(lambda: len(loader))}
    dist.init_process_group("gloo", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    if rank == 0:
        next(iter(loader))
    found["epochs"] = train(model, loader) + train(model, loader) + train(model, itertools.islice(loader, 3))
    states = [loader.state_dict()]
    dist.broadcast_object_list(states)
    resumed = ref.stream(shuffle=True, rank="auto").to_torch_loader(BATCH)
    resumed.load_state_dict(states[0])
    found["epochs"] += train(model, resumed)

    context = "fork" if "RANK" in os.environ else "spawn"
    old = DataLoader(dataset, None, num_workers=1, multiprocessing_context=context, persistent_workers=True)
    if rank == 0:
        next(iter(old))
    found["dataset"] = lists(old) + lists(old)
    found["default_loader"] = refusal(lambda: list(ref.stream().to_torch_loader(BATCH)))
    found["default_dataset"] = refusal(lambda: list(DataLoader(ref.stream().to_torch())))
    found["whole"] = [len(list(ref.stream(rank=0, world_size=1).to_torch_loader(1))), len(list(ref))]
    report(folder, "plain", rank, found)
    dist.destroy_process_group()


if __name__ == "__main__":
    folder = sys.argv[1]
    loader = numbers(folder).stream(shuffle=True, rank="auto")
    loader = loader.to_torch_loader(BATCH, num_workers=2, multiprocessing_context="fork")
    dataset = numbers(folder).stream(shuffle=True, rank="auto").to_torch(7)
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]), folder, loader, dataset)
    else:
        torch.multiprocessing.spawn(main, (folder, loader, dataset), nprocs=2)

"""Accelerate's prepare, save_state and load_state, under torchrun."""

import sys

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

from tests.support.records import lists
from tests.support.torch_runs import BATCH, numbers, refusal, report

folder = sys.argv[1]
ref, found = numbers(folder), {}


def prepared(rank, **options):
    loader = ref.stream(shuffle=True, rank=rank).to_torch_loader(BATCH, **options)
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=3), torch.nn.Linear(1, 1)
    return accelerator, *accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.0), loader)


def train(name, accelerator, model, optimizer, loader, epochs, save_after=None):
    seen = found[name] = {"batches": [], "gathered": [], "synced": []}
    for _ in range(epochs):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch.float()[:, None]).sum())
                optimizer.step()
            seen["batches"].append(batch.tolist())
            seen["gathered"] += accelerator.gather_for_metrics({"n": batch})["n"].tolist()
            seen["synced"].append(accelerator.sync_gradients)
            if len(seen["batches"]) == save_after:
                accelerator.save_state("state")
                accelerator.wait_for_everyone()


train("first", *prepared("auto", num_workers=2), epochs=2, save_after=10)
accelerator, *rest = prepared(None)
accelerator.load_state("state")
found["skipping"] = refusal(lambda: accelerator.skip_first_batches(rest[-1], 3))
train("resumed", accelerator, *rest, epochs=2)


def old(rank=None, records=96, **config):
    dataset = ref.subset(slice(records)).stream(shuffle=True, rank=rank).to_torch()
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**config))
    return accelerator.prepare(DataLoader(dataset, BATCH))


loader = old()
found["dataset"] = [lists(loader), lists(loader)]
found["dataset_state"] = refusal(loader.dataset.state_dict)
found["dataset_shares"] = [refusal(lambda: list(old("auto", dispatch_batches=on))) for on in (True, False)]  # noqa: B023
found["dataset_stateful"] = refusal(lambda: list(old(use_stateful_dataloader=True)))
splitting = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(split_batches=True))
found["splitting"] = refusal(lambda: splitting.prepare(ref.stream().to_torch_loader(BATCH)))
report(folder, "accelerate", accelerator.process_index, found)
accelerator.end_training()

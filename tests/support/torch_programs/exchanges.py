"""Trains in many ways on three ranks, and writes what each found to the folder that is its argument.

A way of training is a function of a `Trainer`. It runs once over the ranks, and once in plain PyTorch with
the mean of all ranks' losses.
"""

import json
import multiprocessing
import os
import random
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch._dynamo
from torch import nn
from torch.utils.checkpoint import checkpoint

from harness.distributed.hosts import LOOPBACK, Host
from harness.distributed.torch.buckets import Bucket
from harness.errors import HarnessError
from harness.pytorch.framework import PyTorch
from harness.pytorch.gradients import GradientExchange
from harness.pytorch.replicas import copy_weights_from_chief, match_chief

RANKS = 3
BATCHES = 6


class Trainer:
    def __init__(self, collective=None, compress=False):
        torch.manual_seed(0)
        self.models, self.optimizers, self.batch = [], [], 0
        self.ranks = [collective.slot.rank] if collective else range(RANKS)
        self.exchange = collective and GradientExchange(collective, self.models, self.optimizers, compress)

    def add(self, model, kind=torch.optim.SGD, **options):
        """Momentum and decay move a weight whose gradient is zero, and not one that has none."""
        options = {"momentum": 0.9, "weight_decay": 0.1} if kind is torch.optim.SGD else options
        self.models.append(model)
        self.optimizers.append(kind(model.parameters(), lr=0.05, **options))
        return model, self.optimizers[-1]

    def batches(self, count=BATCHES):
        for self.batch in range(count):
            if self.exchange:
                self.exchange.begin_batch(self.batch)
            yield self.batch

    def loss(self, function):
        def records(rank):
            return torch.randn(5, 4, generator=torch.Generator().manual_seed(self.batch * RANKS + rank))

        return sum(function(records(rank), rank).square().mean() for rank in self.ranks) / len(self.ranks)

    def backward(self, function, scale=lambda loss: loss):
        loss = scale(self.loss(function))
        with self.exchange.during_backward() if self.exchange else nullcontext():
            loss.backward()

    def step(self, optimizer, scaler=None):
        if self.exchange:
            self.exchange.before_step(optimizer)
        scaler.step(optimizer) if scaler else optimizer.step()
        optimizer.zero_grad()

    def weights(self):
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        return torch.cat([each.detach().flatten() for group in groups for each in group["params"]])


def layers(count=3):
    return nn.Sequential(*(nn.Linear(4, 4) for _ in range(count)))


def wide():
    return nn.Sequential(nn.Linear(4, 600), nn.Tanh(), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 1))


def several_buckets(trainer):
    model, optimizer = trainer.add(wide())
    for _ in trainer.batches():
        trainer.backward(lambda x, rank: model(x) / 10)
        trainer.step(optimizer)


def gan(trainer):
    (generator, first), (critic, second) = trainer.add(layers(2)), trainer.add(layers(1))
    for batch in trainer.batches():
        second.zero_grad()
        critic.requires_grad_(True)
        trainer.backward(lambda x, rank: critic(x) - 1)
        trainer.backward(lambda x, rank: critic(generator(x).detach()))
        trainer.step(second)
        critic.requires_grad_(batch < 3)
        if batch != 2:
            trainer.backward(lambda x, rank: critic(generator(x)) - 1)
            trainer.step(first)


def one_pass_for_two_optimizers(trainer):
    (body, first), (head, second) = trainer.add(layers()), trainer.add(layers(1).double())
    for _ in trainer.batches():
        trainer.backward(lambda x, rank: head(body(x).double()))
        trainer.step(first)
        trainer.step(second)


def accumulation_with_a_checkpoint_between(trainer):
    model, optimizer = trainer.add(layers())
    for batch in trainer.batches():
        if batch % 3 == 2:
            trainer.backward(lambda x, rank: model[:2](x))
            trainer.step(optimizer)
            continue
        trainer.loss(lambda x, rank: model(x)).backward()
        if batch == 3 and trainer.exchange:
            trainer.exchange.average()


def random_branches(trainer):
    model, optimizer = trainer.add(layers(5))

    def branches(x, rank):
        draw = random.Random(trainer.batch * RANKS + rank)
        return nn.Sequential(*draw.choices(model[:4], k=draw.randint(1, 3)))(x)

    for batch in trainer.batches(24):
        for _ in range(1 + batch % 6):
            trainer.backward(lambda x, rank: branches(x, rank) / 3)
        trainer.step(optimizer)


def thawed_and_added_later(trainer):
    model, optimizer = trainer.add(layers())
    gain = torch.ones(4, requires_grad=True)
    for batch in trainer.batches():
        model[0].requires_grad_(batch in (2, 3, 5))
        if batch == 3:
            gain.grad = None
            optimizer.add_param_group({"params": [gain]})
        trainer.backward(lambda x, rank: model(x) * gain)
        trainer.step(optimizer)


def shared_under_reentrant_checkpointing(trainer):
    model, optimizer = trainer.add(layers(1))

    def twice(x, rank):
        once = checkpoint(model, x.requires_grad_(), use_reentrant=True)
        return checkpoint(model, once, use_reentrant=True)

    for _ in trainer.batches():
        trainer.backward(twice)
        trainer.step(optimizer)


def sparse(trainer):
    table, first = trainer.add(nn.Embedding(9, 4, sparse=True), torch.optim.SparseAdam)
    head, second = trainer.add(layers(1))

    def look_up(x, rank):
        is_used = rank != trainer.batch % 4
        return head(x + table((x[:, 0].abs() * 4).long() % 9) if is_used else x)

    for batch in trainer.batches():
        for _ in range(1 + batch % 2):
            trainer.backward(look_up)
        trainer.step(first)
        trainer.step(second)


def clipped_by_hand(trainer):
    model, optimizer = trainer.add(layers())
    for _ in trainer.batches():
        trainer.backward(lambda x, rank: model(x))
        nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        trainer.step(optimizer)


def gradients_set_by_hand(trainer):
    model, optimizer = trainer.add(layers())
    for batch in trainer.batches():
        if batch % 2:
            trainer.backward(lambda x, rank: model(x))
        (model[0].weight.grad,) = torch.autograd.grad(
            trainer.loss(lambda x, rank: model(-x)), model[0].weight
        )
        trainer.step(optimizer)


def one_rank_without_a_backward_pass(trainer):
    model, optimizer = trainer.add(layers())
    for batch in trainer.batches():
        if trainer.ranks != [batch % 4]:
            trainer.backward(lambda x, rank: model(x) * (rank != trainer.batch % 4))
        trainer.step(optimizer)


def overflow_on_one_rank(trainer):
    model, optimizer = trainer.add(layers())
    scaler = torch.amp.GradScaler("cpu")
    for _ in trainer.batches():
        trainer.backward(lambda x, rank: model(x) * (1e30 if trainer.batch == rank == 2 else 1), scaler.scale)
        scaler.unscale_(optimizer)
        trainer.step(optimizer, scaler)
        scaler.update()


def complex_numbers(trainer):
    model, optimizer = trainer.add(nn.Linear(4, 2, dtype=torch.complex64))
    for _ in trainer.batches():
        trainer.backward(lambda x, rank: model(x * 1j).abs())
        trainer.step(optimizer)


def channels_last(trainer):
    model, optimizer = trainer.add(nn.Conv2d(5, 3, 2).to(memory_format=torch.channels_last))
    for _ in trainer.batches():
        trainer.backward(lambda x, rank: model(x.view(1, 5, 2, 2)))
        trainer.step(optimizer)


WAYS = [
    several_buckets,
    gan,
    one_pass_for_two_optimizers,
    accumulation_with_a_checkpoint_between,
    random_branches,
    thawed_and_added_later,
    shared_under_reentrant_checkpointing,
    sparse,
    clipped_by_hand,
    gradients_set_by_hand,
    one_rank_without_a_backward_pass,
    overflow_on_one_rank,
    complex_numbers,
    channels_last,
]


def compare(way, collective, compress=False):
    weights = []
    for each in (collective, None):
        trainer = Trainer(each, compress)
        way(trainer)
        weights.append(trainer.weights())
    return {"error": (weights[0] - weights[1]).abs().max().item(), "sum": weights[0].abs().sum().item()}


def compare_as_on_gpus(collective):
    """There the ranks compare notes in a message of its own."""
    with mock.patch.object(collective, "has_gpus", True):
        return compare(gan, collective)


def is_exact_after_a_pause(collective):
    """A resumed trial has a new exchange. The order of a sum over three ranks shows in its last bit."""

    def weights(pause):
        trainer = Trainer(collective)
        model, optimizer = trainer.add(wide())
        for batch in trainer.batches():
            if batch == pause:
                trainer.exchange = GradientExchange(collective, [model], [optimizer])
            trainer.backward(lambda x, rank: model(x))
            trainer.step(optimizer)
        return trainer.weights()

    return torch.equal(weights(None), weights(3))


def order_of_events(collective):
    """In the last batch: when a bucket starts, and when the backward pass reaches the first layer."""
    trainer, events = Trainer(collective), []
    model = wide()
    _, optimizer = trainer.add(nn.ModuleList([model[4], model[2], model[0]]))
    model[0].weight.register_hook(lambda gradient: events.append("first layer"))
    start = Bucket.start

    def noting(*arguments, **options):
        events.append("bucket")
        return start(*arguments, **options)

    with mock.patch.object(Bucket, "start", noting):
        for _ in trainer.batches(3):
            events.clear()
            trainer.backward(lambda x, rank: model(x))
            trainer.step(optimizer)
    return events


def copy_replicas(collective):
    rank = collective.slot.rank

    def build(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)).to(memory_format=torch.channels_last)
        model.register_buffer("mask", torch.rand(9) > 0.5)
        model.register_buffer("corner", torch.rand(2, 2)[1:, 1])
        return model, torch.rand(2, dtype=torch.bfloat16, requires_grad=True)

    def equal(model, other):
        return all(map(torch.equal, model.state_dict().values(), other.state_dict().values()))

    (model, loose), (chiefs, chiefs_loose) = build(rank), build(0)
    copy_weights_from_chief(collective, [model], [torch.optim.SGD([loose], lr=1)])
    found = {"weights": equal(model, chiefs) and torch.equal(loose, chiefs_loose)}
    model.register_buffer("cache", torch.zeros(rank + 1), persistent=False)
    for _ in range(rank + 1):
        model(torch.full((2, 2, 3, 3), rank + 1.0))
    chiefs(torch.ones(2, 2, 3, 3))
    model[1].bias.data += rank == 2
    match_chief(collective, [model])
    return found | {"buffers": equal(model, chiefs)}


@contextmanager
def noting_error(found, name):
    try:
        yield
    except HarnessError as error:
        found[name] = str(error)


def make_mistakes(collective):
    rank, found = collective.slot.rank, {}
    with noting_error(found, "other model"):
        copy_weights_from_chief(collective, [nn.Linear(4, 4 + (rank == 2))], [])
    with noting_error(found, "lazy model"):
        copy_weights_from_chief(collective, [nn.LazyLinear(4)], [])
    with noting_error(found, "own gradients clipped"):
        trainer = Trainer(collective)
        model, optimizer = trainer.add(layers())
        for _ in trainer.batches(2):
            trainer.loss(lambda x, rank: model(x)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.05)
            trainer.step(optimizer)
    with noting_error(found, "one more pass"):
        trainer = Trainer(collective)
        model, optimizer = trainer.add(layers())
        for batch in trainer.batches(3):
            for _ in range(2 - (batch == 1 and rank == 1)):
                trainer.backward(lambda x, rank: model(x))
            trainer.step(optimizer)
    with noting_error(found, "a pass during a gather"):
        collective.gather("") if rank else Trainer(collective).exchange.average()
    return found


def wait_in_vain(collective):
    """The chief's planned exchange meets the others' gather. They cannot go on afterwards."""
    trainer = Trainer(collective)
    model, optimizer = trainer.add(layers())
    for batch in trainer.batches(2):
        if batch and collective.slot.rank:
            collective.gather("a vote")
        trainer.backward(lambda x, rank: model(x))
        trainer.step(optimizer)


def run_rank(variables, folder):
    os.environ.update(variables, OMP_NUM_THREADS="1")
    PyTorch().start()
    slot, collective = PyTorch().join()
    array = np.arange(6, dtype=np.uint16).reshape(2, 3).T + slot.rank
    found = {
        "gathered": collective.gather("x" * slot.rank * 1000),
        "broadcast": [collective.broadcast(each).tolist() for each in (array, array[:0], array[0, 0, ...])],
        "ways": {way.__name__: compare(way, collective) for way in WAYS},
        "compressed": compare(gan, collective, compress=True),
        "as on GPUs": compare_as_on_gpus(collective),
        "exact": is_exact_after_a_pause(collective),
        "events": order_of_events(collective),
        "replicas": copy_replicas(collective),
        "mistakes": make_mistakes(collective),
    }
    Path(folder, f"{slot.rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()
    try:
        wait_in_vain(collective)
    except (HarnessError, RuntimeError) as error:
        Path(folder, f"{slot.rank}.txt").write_text(str(error))
    os._exit(0)


if __name__ == "__main__":
    with PyTorch().rendezvous([Host("localhost", RANKS)], LOOPBACK) as by_rank:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run_rank, args=(each, sys.argv[1]), daemon=True) for each in by_rank]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + 200
        while any(process.is_alive() for process in ranks) and time.monotonic() < deadline:
            if any(process.exitcode for process in ranks):
                break
            time.sleep(0.05)
        sys.exit(any(process.exitcode != 0 for process in ranks))

"""A PyTorch trial's loaders with worker processes."""

import multiprocessing
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import SubsetRandomSampler

from tests.support.torch_feeds import Noisy, Ranks, cached_loader, loader_of, noisy_collation

pytestmark = pytest.mark.filterwarnings("ignore:This (process|DataLoader)")

LOADERS = {
    "map-style": lambda **options: loader_of(Noisy(), shuffle=True, **options),
    "cached": cached_loader,
    "collated": lambda **options: cached_loader(collate_fn=noisy_collation, **options),
}


def children():
    return {process.pid for process in multiprocessing.active_children()}


@pytest.mark.parametrize("name", LOADERS)
def test_workers_change_no_batch_and_end_with_the_feeds(config, name):
    before, without = children(), Ranks(config, 1, LOADERS[name](), LOADERS[name]())
    loader = LOADERS[name](num_workers=2, persistent_workers=True)
    first = Ranks(config, 1, loader, loader)
    steps = first.train(3)
    ranks = first.resumed(1)
    assert steps + ranks.train(4) == without.train(7)
    assert ranks.validate() == without.validate()
    workers = children() - before
    assert ranks.validate() == without.validate()
    assert children() - before == workers and len(workers) == 4
    ranks.close()
    assert children() == before


def test_a_worker_outlives_the_sigterm_that_a_scheduler_sends_to_every_process(config):
    before, ranks = children(), Ranks(config, 1, loader_of(range(60), num_workers=1))
    assert ranks.records(1) == list(range(6))
    (worker,) = (each for each in multiprocessing.active_children() if each.pid not in before)
    subprocess.run(
        [sys.executable, "-S", "-c", f"import os; os.kill({worker.pid}, {signal.SIGTERM:d})"], check=True
    )
    assert ranks.records(9) == list(range(6, 60))
    os.kill(worker.pid, signal.SIGTERM)
    worker.join(timeout=60)
    assert worker.exitcode == 0
    ranks.close()


def test_a_sampler_that_runs_ahead_for_workers_leaves_numpys_spare_normal(config):
    ranks = Ranks(config, 1, loader_of(range(10), sampler=SubsetRandomSampler(range(10)), num_workers=1))
    np.random.seed(1)
    first = np.random.normal()
    ranks.train(3)
    ranks.close()
    assert [first, np.random.normal()] == np.random.RandomState(1).normal(size=2).tolist()


class Growing:
    epoch = worker = -1

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return torch.tensor([self.epoch, self.worker])

    def set_epoch(self, epoch):
        self.epoch = epoch


def name_worker(number):
    torch.utils.data.get_worker_info().dataset.worker = number


def test_workers_set_up_the_users_own_dataset_and_tell_it_the_epoch(config, warnings_logged):
    dataset = Growing()
    ranks = Ranks(config, 1, loader_of(dataset, num_workers=2, worker_init_fn=name_worker))
    assert ranks.train(5) == [[[pair] * 6] for pair in ([0, 0], [0, 1], [1, 0], [1, 1], [2, 0])]
    for epoch in (1, 2):
        with ranks.feeds[0].warning_of_changes():
            dataset.epoch = epoch
    assert ["set 'epoch' on the training dataset" in each for each in warnings_logged()] == [True]
    resumed = ranks.resumed(2, loader_of(Growing()))
    assert resumed.records(3) == [[3, -1]] * 12 + [[4, -1]] * 6
    resumed.close()

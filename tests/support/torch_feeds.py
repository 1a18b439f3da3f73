"""Several PyTorch ranks' feeds in one process, stopped and resumed as a checkpoint would."""

import json
import random

import numpy as np
import torch

from harness.distributed.collective import Alone
from harness.job.spec import Slot
from harness.pytorch.data_loader import DataLoader
from harness.pytorch.feed.feeds import make_feeds
from harness.search.plan import plan_trials
from harness.trial.context import TrialContext
from harness.trial.env import EnvContext
from master_config import parse_experiment


class Context(TrialContext):
    def wrap_optimizer(self, optimizer):
        return optimizer


class Noisy:
    """A record is its index, and a draw from each global generator."""

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return np.array([index, random.random(), np.random.normal(), torch.rand(()).item()])


def noisy_collation(records):
    return torch.tensor(records) + random.random() + np.random.random() + torch.rand(())


class Ranks:
    """`training` and `validation` make a rank's loader from its context."""

    def __init__(self, config, slots, training=None, validation=None, done=0, position=None, **options):
        self._arguments = config, training, validation, options
        self.done, self.feeds, self.validation_feeds = done, [], []
        experiment = parse_experiment({"reproducibility": {"experiment_seed": 3}} | config)
        for rank in range(slots):
            trial, slot = plan_trials(experiment)[0], Slot(rank, slots, rank)
            env = EnvContext(experiment, trial, slot, initial_batch=done, data_position=position)
            context = Context(env, Alone())
            loaders = [(make or loader_of(range(10)))(context) for make in (training, validation)]
            feed, validation_feed = make_feeds(*loaders, env, context.data_layer.opened, **options)
            self.feeds.append(feed)
            self.validation_feeds.append(validation_feed)

    def train(self, steps):
        """For each step, each rank's batch."""
        self.done += steps
        return [[feed.next().tolist() for feed in self.feeds] for _ in range(steps)]

    def records(self, steps):
        """The records of whole global batches, in the order of their positions."""
        return [record for step in self.train(steps) for turn in zip(*step, strict=True) for record in turn]

    def validate(self):
        """All ranks' records."""
        shares = [each for feed in self.validation_feeds for each in feed.share()]
        assert [len(batch) for batch, _ in shares] == [size for _, size in shares]
        return [record for batch, _ in shares for record in batch.tolist()]

    def position(self):
        return json.loads(json.dumps(self.feeds[0].position(self.done)))

    def resumed(self, slots, training=None):
        config, before, validation, options = self._arguments
        self.close()
        return Ranks(config, slots, training or before, validation, self.done, self.position(), **options)

    def close(self):
        for feed in self.feeds + self.validation_feeds:
            feed.close()


def loader_of(dataset, **options):
    return lambda context: DataLoader(dataset, context.get_per_slot_batch_size(), **options)


def cached_loader(count=10, stream=None, **options):
    def make(context):
        cache = context.experimental.cache_train_dataset(f"n{count}", "v1", shuffle=True, **stream or {})
        return cache(lambda: range(count))().to_torch_loader(context.get_per_slot_batch_size(), **options)

    return make

"""Several ranks' feeds in one process, stopped and resumed as a checkpoint would."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from harness.job.spec import Slot
from harness.search.plan import plan_trials
from harness.tf.context import TFContext
from harness.tf.feed.datasets import make_feeds
from harness.trial.env import EnvContext
from master_config import parse_experiment


class Context(TFContext):
    def wrap_optimizer(self, optimizer):
        return optimizer


class ThreadRank:
    def __init__(self, rank, values, barrier):
        self._rank, self._values, self._barrier = rank, values, barrier

    def gather(self, value):
        self._values[self._rank] = value
        self._barrier.wait(timeout=60)
        return list(self._values)


class Ranks:
    """`training` and `validation` make a rank's data from its context."""

    def __init__(self, config, slots, training, validation=None, done=0, position=None, **options):
        self._arguments = config, training, validation, options
        self.done = done
        self.contexts, self.feeds, self.validation_feeds, self._iterators = [], [], [], None
        experiment = parse_experiment(config)
        values, barrier = [None] * slots, threading.Barrier(slots)
        for rank in range(slots):
            trial, slot = plan_trials(experiment)[0], Slot(rank, slots, rank)
            env = EnvContext(experiment, trial, slot, initial_batch=done, data_position=position)
            context = Context(env, ThreadRank(rank, values, barrier))
            context.seeds.same_on_all_ranks()
            data = training(context), (validation or _some_validation)(context)
            feed, validation_feed = make_feeds(
                *data, env, context.data_layer.opened, context.collective, **options
            )
            self.contexts.append(context)
            self.feeds.append(feed)
            self.validation_feeds.append(validation_feed)

    def train(self, steps):
        """For each step, each rank's batch."""
        self._iterators = self._iterators or [f.endless(self.done).as_numpy_iterator() for f in self.feeds]
        self.done += steps
        shares = [[_plain(batch) for batch in islice(each, steps)] for each in self._iterators]
        return [list(step) for step in zip(*shares, strict=True)]

    def validate(self):
        """All ranks' batches."""
        batches = []
        for feed in self.validation_feeds:
            with feed.one_pass() as dataset:
                batches += map(_plain, dataset.as_numpy_iterator())
        return batches

    def position(self):
        with ThreadPoolExecutor(len(self.feeds)) as pool:
            chiefs, *_ = pool.map(lambda feed: feed.position(self.done), self.feeds)
        return json.loads(json.dumps(chiefs))

    def resumed(self, slots):
        config, training, validation, options = self._arguments
        return Ranks(config, slots, training, validation, self.done, self.position(), **options)


def cached(context, count=10, shuffle=True):
    decorator = context.experimental.cache_train_dataset(f"n{count}", "v1", shuffle=shuffle)
    return decorator(lambda: range(count))()


def in_order(steps):
    """The records of whole global batches, in the order of their positions."""
    return [record for step in steps for turn in zip(*step, strict=True) for record in turn]


def _some_validation(context):
    return context.experimental.cache_validation_dataset("n7", "v1")(lambda: range(7))().batch(2)


def _plain(batch):
    if isinstance(batch, dict):
        return {key: _plain(item) for key, item in batch.items()}
    return tuple(map(_plain, batch)) if isinstance(batch, tuple) else batch.tolist()

"""A whole framework in NumPy, and a trial that fits a line with it."""

import numpy as np

from harness.trial.base import Trial
from harness.trial.context import TrialContext

X = np.linspace(-1, 1, 10)


class Context(TrialContext):
    def wrap_optimizer(self, optimizer):
        return optimizer


class Descent:
    """The controller, which is also its own feed."""

    watches_epochs = verbose = may_stop = stop_requested = False
    latest_loss, waited_s = None, 0.0

    def __init__(self, stream, context):
        self.feed, self.cached_records = self, len(stream.ref)
        self.slope, self.batch_size = 0.0, context.get_global_batch_size()
        stream.read_endlessly(context.get_initial_batch() * self.batch_size)
        self.records = iter(stream)

    def position(self, batches_done):
        return {"epoch": batches_done * self.batch_size // self.cached_records}

    def train(self, batches, should_continue):
        losses = []
        for _ in range(batches):
            x, y = np.transpose([next(self.records) for _ in range(self.batch_size)])
            errors = self.slope * x - y
            losses.append(np.mean(errors**2))
            self.slope -= np.random.uniform(0.1, 0.5) * np.mean(errors * x)
            if not should_continue():
                break
        return len(losses), {"loss": float(np.mean(losses))}

    def validate(self):
        return {"val_loss": float(self.slope - 3) ** 2}

    def save(self, folder):
        np.save(folder / "slope.npy", self.slope)

    def restore(self, folder):
        self.slope = float(np.load(folder / "slope.npy"))

    def begin(self, schedule):
        pass

    end = end_epoch = export = begin


class LineTrial(Trial):
    context_class = Context

    @classmethod
    def open_datasets(cls, trial, context):
        cached = context.experimental.cache_train_dataset("line", "v1", shuffle=True)
        return cached(lambda: zip(X, 3 * X, strict=True))()

    @classmethod
    def make_controller(cls, trial, context):
        return Descent(cls.open_datasets(trial, context), context)

    @classmethod
    def load_model(cls, trial, context, folder):
        return float(np.load(folder / "slope.npy"))

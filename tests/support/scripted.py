"""A framework of the tests' own, with scripted validation losses, and a launcher without processes."""

import json
from pathlib import Path
from types import SimpleNamespace

from harness.errors import HarnessError
from harness.job.spec import Slot
from harness.launch.failures import as_error, describe_error
from harness.trial.base import Trial
from harness.trial.context import TrialContext
from harness.worker.rank import run_rank


class InProcess:
    """Runs one rank in this process. `events` maps a batch to an error, a function, "preempt" or "stop"."""

    current = None

    def __init__(self, events=None):
        self.events, self.starts = dict(events or {}), []

    def run(self, job, preemption, on_progress):
        InProcess.current, self.preemption = self, preemption
        try:
            return run_rank(job, Slot(), preemption, on_progress)
        except Exception as error:
            raise as_error(describe_error(0, error), 1, job.secrets) from error


class Context(TrialContext):
    def wrap_optimizer(self, optimizer):
        return optimizer


class Counter:
    """Its one weight counts the batches, and a batch's loss is its number."""

    latest_loss = None
    watches_epochs = verbose = stop_requested = may_stop = False
    feed = SimpleNamespace(cached_records=None, waited_s=0.0, position=lambda batches: {"batches": batches})

    def __init__(self, context):
        self.context, self.weight = context, 0

    def restore(self, folder):
        self.weight = json.loads((folder / "weight").read_text())
        assert self.context.env.data_position == {"batches": self.weight, "revisions": {}}

    def begin(self, schedule):
        assert self.context.get_initial_batch() == self.weight
        InProcess.current.starts.append((self.context.get_trial_id(), self.weight))
        if self.context.get_hparams().get("broken"):
            raise HarnessError("this trial is broken")

    def train(self, batches, should_continue):
        losses = []
        while len(losses) < batches:
            self.weight += 1
            losses.append(self.weight)
            event = InProcess.current.events.pop(self.weight, None)
            if isinstance(event, Exception):
                raise event
            if callable(event):
                event()
            if event == "preempt":
                InProcess.current.preemption.request()
            self.stop_requested = event == "stop"
            if not should_continue():
                break
        return len(losses), {"loss": sum(losses) / len(losses)}

    def validate(self):
        own = json.loads(self.context.get_hparams().get("losses", "{}"))
        losses = {int(batch): loss for batch, loss in own.items()} or self.context.get_data_config().get(
            "losses", {}
        )
        return {"val_loss": float(losses.get(self.weight, 9))}

    def save(self, folder):
        (folder / "weight").write_text(json.dumps(self.weight))

    export = save

    def end(self, metrics):
        pass

    end_epoch = end


class ScriptedTrial(Trial):
    context_class = Context

    @classmethod
    def make_controller(cls, trial, context):
        return Counter(context)

    @classmethod
    def open_datasets(cls, trial, context):
        pass

    @classmethod
    def load_model(cls, trial, context, folder):
        return json.loads(Path(folder, "weight").read_text()), context.get_hparams()

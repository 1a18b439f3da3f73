"""A NumPy trial for searches, which notes what it does and can be held at a batch."""

import os
import sys
import time
from pathlib import Path

from notes import note
from numpy_only import Descent, LineTrial, X

import harness


class Noting(Descent):
    """While the file `hold` exists, a trial that has reached batch `data.hold_at` trains slowly."""

    def __init__(self, stream, context):
        super().__init__(stream, context)
        self.context, self.batches = context, context.get_initial_batch()

    def train(self, batches, should_continue):
        data, trial = self.context.get_data_config(), self.context.get_trial_id()

        def after_batch():
            self.batches += 1
            note(self.context, "batches", [trial, self.batches])
            if (crash := Path(data["notes"], f"crash-{trial}")).exists():
                crash.unlink()
                os._exit(3)
            if self.batches >= data.get("hold_at", 1) and Path(data["notes"], "hold").exists():
                if self.batches == data["hold_at"]:
                    note(self.context, "held", trial)
                time.sleep(0.4)
            return should_continue()

        return super().train(batches, after_batch)

    def validate(self):
        return {"val_loss": self.context.get_hparam("handicap") + 1e-3 * super().validate()["val_loss"]}


class NotingTrial(LineTrial):
    @classmethod
    def open_datasets(cls, trial, context):
        scale = context.get_hparams().get("scale", 3)

        @context.experimental.cache_train_dataset("line", "v1", shuffle=True)
        def make_dataset():
            note(context, "builds", scale)
            time.sleep(0.3)
            return zip(X, scale * X, strict=True)

        return make_dataset()

    @classmethod
    def make_controller(cls, trial, context):
        if context.get_hparam("handicap") < 0:
            raise harness.InvalidHP("no head starts")
        number = context.get_trial_id()
        gpu, threads = map(os.environ.get, ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"))
        note(context, "starts", {"trial": number, "pid": os.getpid(), "gpu": gpu, "threads": threads})
        print(f"printed by {number}")
        print(f"50%\r100% of {number}", file=sys.stderr)
        return Noting(cls.open_datasets(trial, context), context)

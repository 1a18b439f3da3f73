"""A NumPy trial that notes how its process began."""

import os
import signal
import sys

import numpy as np
from notes import note
from numpy_only import LineTrial

import harness

DRAWN_AT_IMPORT = np.random.random()
TRIALS_SEEN = []


class NotingTrial(LineTrial):
    @classmethod
    def make_controller(cls, trial, context):
        TRIALS_SEEN.append(context.get_trial_id())
        facts = {
            "pid": os.getpid(),
            "parent": os.getppid(),
            "session": os.getsid(0),
            "is_forked": "fork_server" in sys.argv[0],
            "own": os.environ.get("OWN"),
            "drawn": DRAWN_AT_IMPORT,
            "trials_seen": TRIALS_SEEN,
        }
        note(context, "starts", facts)
        action = context.get_data_config().get("action")
        if action == "die":
            os.kill(os.getpid(), signal.SIGUSR1)
        if action == "invalid":
            raise harness.InvalidHP("too wide")
        return super().make_controller(trial, context)

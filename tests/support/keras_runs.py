"""Runs a Keras trial on one slot in this process, and works out its metrics independently."""

import sys
import types
from unittest import mock

from sklearn import metrics

from harness.checkpoints.source import keep_source
from harness.job.spec import Job, Slot
from harness.search.plan import plan_trials
from harness.worker.rank import run_rank
from master_config import parse_experiment


def run_here(trial_class, config, output, preemption=None, pause_at=None):
    """Goes on from the newest checkpoint in `output`, if there is one."""
    experiment = parse_experiment({"entrypoint": "under_test:Trial"} | config)
    model_dir = output.parent / "code"
    model_dir.mkdir(parents=True, exist_ok=True)
    job = Job(
        experiment, plan_trials(experiment)[0], model_dir, output, resume=output.exists(), pause_at=pause_at
    )
    keep_source(experiment, output, job.run_id, job.resume)
    job.trial_dir.mkdir(parents=True, exist_ok=True)
    sys.modules["under_test"] = types.SimpleNamespace(Trial=trial_class)
    try:
        with mock.patch.object(sys, "path", list(sys.path)):
            return run_rank(job, Slot(), preemption)
    finally:
        del sys.modules["under_test"]


def two_heads_metrics(predicted, truth):
    """What scikit-learn makes of the predictions of `two_heads.TwoHeadsTrial`."""
    label, score = truth["label"][:, 0], [row[0] for row in predicted["label"]]
    decided = [each > 0.5 for each in score]
    label_loss = metrics.log_loss(label, score)
    amount_loss = metrics.mean_squared_error(truth["amount"], predicted["amount"])
    return {
        "val_loss": label_loss + amount_loss,
        "val_label_loss": label_loss,
        "val_amount_loss": amount_loss,
        "val_label_accuracy": metrics.accuracy_score(label, decided),
        "val_label_precision": metrics.precision_score(label, decided),
        "val_label_auc": metrics.roc_auc_score(label, score),
    }

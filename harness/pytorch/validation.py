"""One pass of a PyTorch trial over the validation records."""

import copy
import inspect
import logging
from collections.abc import Mapping
from typing import Any

import torch

from harness.errors import ExperimentError, HarnessError, did_you_mean
from harness.job.metrics import Metrics
from harness.pytorch.batches import map_leaves, on_cpu
from harness.pytorch.callbacks import Callbacks
from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.feed.feeds import ValidationFeed
from harness.pytorch.metrics import BatchMetrics, Reducer, as_metrics, require_dict
from harness.pytorch.modes import evaluating
from harness.pytorch.options import copy_options_from_chief
from harness.pytorch.random_state import keeping_random_state
from harness.pytorch.reducers import reset_all, with_reduced
from harness.pytorch.replicas import match_chief

log = logging.getLogger("harness")


class Validator:
    """Computes what one process would over all records. `own_methods` are those that the trial defines."""

    def __init__(
        self,
        trial: Any,
        own_methods: set[str],
        context: PyTorchTrialContext,
        feed: ValidationFeed,
        callbacks: Callbacks,
    ) -> None:
        self._trial, self._context, self._feed, self._callbacks = trial, context, feed, callbacks
        self._is_by_batch = "evaluate_batch" in own_methods
        self._counts_records = "get_batch_length" in own_methods
        self._takes_index = "batch_idx" in inspect.signature(trial.evaluate_batch).parameters
        _check_signature(trial, "evaluate_batch" if self._is_by_batch else "evaluate_full_dataset")
        self._reducers = _checked_reducers(trial.evaluation_reducer())

    def run(self) -> Metrics:
        context = self._context
        match_chief(context.collective, context.models)
        with keeping_random_state(), evaluating(context.models):
            reset_all(context.reducers)
            self._callbacks.call("on_validation_start")
            with torch.no_grad():
                self._callbacks.call("on_validation_epoch_start")
                metrics, had_batches = self._by_batch() if self._is_by_batch else self._on_chief()
                reducers = [each for each in context.reducers if each.for_validation]
                metrics = with_reduced(metrics, reducers, context.collective, had_batches)
        # Outside eval mode, so that what a callback freezes here stays frozen.
        self._callbacks.call("on_validation_end", copy.deepcopy(metrics))
        return metrics

    def _by_batch(self) -> tuple[Metrics, bool]:
        totals, had_batches = BatchMetrics(self._reducers), False
        outputs, keeps_outputs = [], self._callbacks.any_defines("on_validation_epoch_end")
        for batch_idx, (batch, records) in enumerate(self._feed.share()):
            batch = self._context.to_device(batch)
            if records is None or self._counts_records:
                records = self._trial.get_batch_length(batch)
            index = {"batch_idx": batch_idx} if self._takes_index else {}
            values = require_dict(self._trial.evaluate_batch(batch, **index), "evaluate_batch")
            had_batches = True
            if keeps_outputs:
                outputs.append(map_leaves(on_cpu, dict(values)))
            if records:
                totals.add(values, float(records))
        if not any(self._context.collective.gather(had_batches)):
            raise self._feed.no_batches_error()
        self._callbacks.call("on_validation_epoch_end", outputs)
        metrics = totals.merged(self._context.collective)
        self._warn_of_unused_reducers(metrics)
        return metrics, had_batches

    def _on_chief(self) -> tuple[Metrics, bool]:
        is_chief, metrics = self._context.env.rank == 0, {}
        if is_chief:
            values = self._trial.evaluate_full_dataset(self._feed.whole())
            metrics = as_metrics(require_dict(values, "evaluate_full_dataset"))
        copy_options_from_chief(self._context)
        return self._context.collective.gather(metrics)[0], is_chief

    def _warn_of_unused_reducers(self, metrics: Metrics) -> None:
        for name in self._reducers.keys() - metrics.keys() if isinstance(self._reducers, Mapping) else ():
            log.warning(
                "evaluation_reducer names %r, which evaluate_batch does not return.%s A metric that it "
                "does not name is averaged.",
                name,
                did_you_mean(str(name), metrics),
            )


def _check_signature(trial: Any, method: str) -> None:
    """Now, since the first validation may come only at the trial's end."""
    signature = inspect.signature(getattr(trial, method))
    takes_index = method == "evaluate_batch" and "batch_idx" in signature.parameters
    try:
        signature.bind(None, **({"batch_idx": 0} if takes_index else {}))
    except TypeError:
        expected = "(batch) or (batch, batch_idx)" if method == "evaluate_batch" else "(data_loader)"
        raise ExperimentError(f"{method} takes {signature}, but must take {expected}.") from None


def _checked_reducers(reducers: Any) -> Reducer | Mapping[str, Reducer]:
    for each in reducers.values() if isinstance(reducers, Mapping) else [reducers]:
        if not isinstance(each, Reducer):
            raise HarnessError(
                f"evaluation_reducer gave {each!r}, but must return Reducer.AVG, SUM, MAX or MIN, or a dict "
                "of those by metric. For a function of your own, use context.wrap_reducer."
            )
    return reducers if isinstance(reducers, Reducer) else dict(reducers)

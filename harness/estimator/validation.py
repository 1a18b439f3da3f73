"""One pass of an Estimator over this rank's share of the validation records."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from harness.errors import HarnessError
from harness.estimator.hooks import HookedSession
from harness.estimator.inputs import IteratorInitializer, PipelineCopier
from harness.estimator.losses import summed_part
from harness.estimator.reducers import reduced_metrics
from harness.estimator.replicas import Variables
from harness.job.metrics import Metrics
from harness.tf.batches import count_records
from harness.tf.feed.validation import ValidationFeed
from harness.trial.context import TrialContext

_OWN_METRICS = ("loss", "global_step")


@dataclass
class _Share:
    """What one rank found."""

    batches: int = 0
    records: int = 0
    mean_loss_times_records: float = 0.0
    summed_loss: float = 0.0
    left_records_out: bool = False
    variable_names: list[str] = field(default_factory=list)
    added_to_variables: list[Any] = field(default_factory=list)
    reducer_states: list[list[Any]] = field(default_factory=list)


class _Evaluation:
    """The graph of one validation. It is new each time, so whatever the `model_fn` makes starts afresh."""

    def __init__(self, estimator: Any, copier: PipelineCopier, seed: int) -> None:
        config = estimator.config
        with copier.in_new_graph() as self.batches:
            self.graph = tf.compat.v1.get_default_graph()
            tf.random.set_seed(seed if config.tf_random_seed is None else config.tf_random_seed)
            features, labels = self.batches.features, self.batches.labels
            self.spec = estimator.model_fn(features, labels, tf.estimator.ModeKeys.EVAL, config)
            metrics = self.spec.eval_metric_ops
            for name in _OWN_METRICS:
                if name in metrics:
                    raise HarnessError(f"eval_metric_ops has {name!r}, which Estimator reports. Rename it.")
            loss = tf.reshape(self.spec.loss, [])
            updates = tf.group([update for _, update in metrics.values()])
            self.fetches = (updates, loss, summed_part(loss), count_records([labels, features]))
            self.values = {name: value for name, (value, _) in metrics.items()}
            self.values["global_step"] = tf.compat.v1.train.get_global_step()
            # Both tf.compat.v1.metrics and Keras metrics keep their state in local variables.
            # EstimatorSpec lists the latter from a set, and so in another order in each process.
            state = sorted(tf.compat.v1.local_variables(), key=lambda variable: variable.name)
            self.state = Variables(state)
            self.state_names = [variable.name for variable in state]
            # A scaffold's own local_init_op replaces the one that initialises the metrics.
            scaffold = self.spec.scaffold
            initialisers = [scaffold.local_init_op, tf.compat.v1.train.Scaffold.default_local_init_op()]
            self.scaffold = tf.compat.v1.train.Scaffold(
                local_init_op=tf.group([op for op in initialisers if op is not None]),
                copy_from_scaffold=scaffold,
            )
        self.reduced = reduced_metrics(self.graph)


class Validator:
    """Computes what `Estimator.evaluate` would in one process, but with each record's loss counted alike."""

    def __init__(
        self, estimator: Any, spec: Any, graph: Any, feed: ValidationFeed, context: TrialContext
    ) -> None:
        self._estimator = estimator
        self._spec = spec
        self._feed = feed
        self._context = context
        self.stop_requested = False
        """Whether a hook has asked to stop. That ends the trial, and not the validation."""
        with graph.as_default(), feed.one_pass() as dataset:
            self._copier = PipelineCopier(graph, dataset)
        self._graph = graph
        # Built now, so that a mistake in the model_fn shows before training and not after it.
        self._first: _Evaluation | None = self._new_evaluation()
        self.metric_names = ["loss", *sorted(self._first.values)]

    def run(self, checkpoint: str) -> Metrics:
        evaluation, self._first = self._first or self._new_evaluation(), None
        initializer = IteratorInitializer(evaluation.batches.initializer)
        hooks = [initializer, *self._spec.hooks, *evaluation.spec.evaluation_hooks]
        config = self._estimator.config.session_config
        with self._graph.as_default(), self._feed.one_pass():
            session = HookedSession(evaluation.graph, evaluation.scaffold, hooks, config, checkpoint)
            try:
                initial = evaluation.state.read(session.raw)
                share = self._read_share(evaluation, session)
            except BaseException:
                session.raw.close()
                raise
        self.stop_requested |= session.stop_requested
        final = evaluation.state.read(session.raw)
        share.added_to_variables = [_widened(end) - start for start, end in zip(initial, final, strict=True)]
        share.reducer_states = [metric.states for metric in evaluation.reduced]
        shares = self._context.collective.gather(share)
        self._check(shares)

        added = zip(initial, *(each.added_to_variables for each in shares), strict=True)
        evaluation.state.write(session.raw, [sum(parts) for parts in added])
        for index, metric in enumerate(evaluation.reduced):
            metric.states = [state for each in shares for state in each.reducer_states[index]]
        values = session.raw.run(evaluation.values)
        session.close()
        arrays = {name: np.asarray(value) for name, value in sorted(values.items())}
        # A metric may also be a serialised summary, which is no number.
        numbers = {name: array.tolist() for name, array in arrays.items() if array.dtype.kind in "biuf"}
        return {"loss": _global_loss(shares), **numbers}

    def _new_evaluation(self) -> _Evaluation:
        return _Evaluation(self._estimator, self._copier, self._context.env.trial_seed)

    def _read_share(self, evaluation: _Evaluation, session: HookedSession) -> _Share:
        share = _Share(variable_names=evaluation.state_names)
        try:
            while share.batches != self._feed.max_batches:
                _, loss, summed, records = session.step(evaluation.fetches)
                share.batches += 1
                share.records += int(records)
                share.summed_loss += float(summed)
                share.mean_loss_times_records += (float(loss) - float(summed)) * int(records)
            session.raw.run(evaluation.fetches[-1])
            share.left_records_out = True
        except tf.errors.OutOfRangeError:
            pass
        return share

    def _check(self, shares: list[_Share]) -> None:
        for rank, share in enumerate(shares):
            if differing := sorted(set(share.variable_names) ^ set(shares[0].variable_names)):
                raise HarnessError(
                    f"only one of rank 0 and rank {rank} has the metric variable {differing[0]}, so their "
                    "metrics cannot be merged. The model_fn must build the same metrics on every rank."
                )
        records = sum(share.records for share in shares)
        if not records:
            raise self._feed.no_batches_error()
        if any(share.left_records_out for share in shares):
            self._feed.warn_once(f"ends validation after {records:,} records and leaves the others out")


def _widened(array: Any) -> Any:
    """In 64 bits, so that adding up the ranks' values neither rounds nor overflows."""
    return array.astype(np.float64 if array.dtype.kind == "f" else np.result_type(array, np.int64))


def _global_loss(shares: list[_Share]) -> float:
    """A mean is taken over all records. A sum is that of an average global batch, as Estimator has it."""
    mean = sum(share.mean_loss_times_records for share in shares) / sum(share.records for share in shares)
    return mean + sum(share.summed_loss for share in shares) / max(share.batches for share in shares)

"""One rank's training graph, and the one session that runs it from the trial's start to its end."""

import atexit
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from harness.errors import HarnessError
from harness.estimator.context import EstimatorTrialContext
from harness.estimator.dataflow import needed_for
from harness.estimator.hooks import HookedSession
from harness.estimator.inputs import BatchTensors, IteratorInitializer
from harness.estimator.losses import share_of_global_loss
from harness.estimator.private import warm_start
from harness.estimator.replicas import Variables
from harness.estimator.warm_start import WarmStartHook
from harness.tf.random_ops import draw_by_batch, stateful_draws
from harness.trial.seeding import rank_seed, resumed_seed

_PREFIX = "model.ckpt"
_PENDING = "pending_gradients.npz"
_OPERATIONS_FOR_INPUT = 500


class Training:
    """Does what `Estimator.train` does, but a step at a time, so that its iterator outlives validations."""

    def __init__(
        self, estimator: Any, graph: Any, dataset: Any, hooks: Sequence[Any], context: EstimatorTrialContext
    ) -> None:
        self._estimator = estimator
        self._graph = graph
        self._has_source = False
        self._collective = context.collective
        env, exchange = context.env, context.gradient_exchange
        config = estimator.config
        with graph.as_default():
            self._batches = BatchTensors.of(dataset)
            # An operation's seed comes from its number, which must not depend on the pipeline's length.
            for _ in range(-len(graph.get_operations()) % _OPERATIONS_FOR_INPUT):
                tf.no_op()
            seed = env.trial_seed if config.tf_random_seed is None else config.tf_random_seed
            tf.random.set_seed(resumed_seed(rank_seed(seed, env.rank), env.initial_batch))
            features, labels = self._batches.features, self._batches.labels
            self._spec = exchange.build(
                lambda: estimator.model_fn(features, labels, tf.estimator.ModeKeys.TRAIN, config)
            )
            loss = share_of_global_loss(tf.reshape(self._spec.loss, []), env.size)
            self._fetches = (self._spec.train_op, loss)
            # Not the variables' initializers.
            needed = needed_for(self._fetches)
            draws = stateful_draws(op for op in graph.get_operations() if op in needed)
            self._batch_number = tf.compat.v1.placeholder_with_default(tf.constant(0, tf.int64), [])
            draw_by_batch(draws, rank_seed(seed, env.rank), self._batch_number)
            self._batches_done = env.initial_batch
            everything = tf.compat.v1.global_variables()
            trainable = {variable.ref() for variable in tf.compat.v1.trainable_variables()}
            self._everything = Variables(everything)
            self._not_trained = Variables([each for each in everything if each.ref() not in trainable])
            self._pending = Variables(exchange.pending)
            events_dir = env.events_dir if env.rank == 0 else None
            self._own_hooks = [
                IteratorInitializer(self._batches.initializer),
                *_summary_hooks(self._spec.scaffold, config.save_summary_steps, events_dir),
            ]
        chief_hooks = self._spec.training_chief_hooks if env.rank == 0 else ()
        self.hooks = [*hooks, *self._spec.training_hooks, *chief_hooks]

    def warm_start(self, source: Path) -> None:
        """Takes effect in `start`."""
        with self._graph.as_default():
            self._own_hooks.insert(0, WarmStartHook(checkpoint_in(source)))
        self._has_source = True

    def start(self, saved: Path | None) -> None:
        """Opens the session, with new weights or with those that `save` wrote."""
        if saved is None and not self._has_source:
            with self._graph.as_default():
                warm_start(self._estimator)
        self.session = HookedSession(
            self._graph,
            self._spec.scaffold,
            [*self._own_hooks, *self.hooks],
            self._estimator.config.session_config,
            None if saved is None else checkpoint_in(saved),
        )
        # The iterator's threads call Python, so they must end before the interpreter does.
        atexit.register(self.session.raw.close)
        if saved is None:
            self._everything.copy_from_chief(self.session.raw, self._collective)
        elif (saved / _PENDING).exists():
            self._load_pending(saved / _PENDING)

    def step(self) -> float:
        """Trains on one batch, and returns its loss."""
        self._batches_done += 1
        return float(self.session.step(self._fetches, {self._batch_number: self._batches_done})[1])

    def save(self, folder: Path) -> None:
        """Writes the same on every rank, so all must call it."""
        raw = self.session.raw
        # Each rank keeps its own batch-norm statistics, but metrics and checkpoints describe one model.
        self._not_trained.copy_from_chief(raw, self._collective)
        with self._graph.as_default():
            self._spec.scaffold.saver.save(
                raw, checkpoint_in(folder), write_meta_graph=False, write_state=False
            )
        (folder / "checkpoint").write_text(f'model_checkpoint_path: "{_PREFIX}"\n')
        (folder / _PENDING).unlink(missing_ok=True)
        pending = self._pending.read(raw)
        if pending:
            # The update takes the mean over ranks anyway, so any number of them can go on from this one.
            means = [np.mean(self._collective.gather(value), axis=0) for value in pending]
            np.savez(folder / _PENDING, *means)

    def close(self) -> None:
        atexit.unregister(self.session.raw.close)
        self.session.close()

    def _load_pending(self, path: Path) -> None:
        with np.load(path) as stored:
            values = list(stored.values())
        if [each.shape for each in values] != [each.shape for each in self._pending.read(self.session.raw)]:
            raise HarnessError(
                "the checkpoint holds gradients that await an update, but the model_fn now trains other "
                "variables. Undo that change, or start a new run with another --output."
            )
        self._pending.write(self.session.raw, values)


def _summary_hooks(scaffold: Any, period_steps: int | None, events_dir: Path | None) -> list[Any]:
    summaries = tf.compat.v1.summary.merge_all() if scaffold.summary_op is None else scaffold.summary_op
    if summaries is None or events_dir is None or not period_steps:
        return []
    folder = str(events_dir / "model_fn")
    return [tf.estimator.SummarySaverHook(period_steps, output_dir=folder, summary_op=summaries)]


def checkpoint_in(folder: Path) -> str:
    """The path that TensorFlow takes for the checkpoint that `Training.save` wrote."""
    return str(folder / _PREFIX)

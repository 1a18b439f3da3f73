"""The user's session hooks, and the session that runs them."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf


class RunHook(tf.estimator.SessionRunHook):  # type: ignore[misc]
    """A session hook that is also called for checkpoints. Pass it in the `TrainSpec`'s `hooks`.

    Example:
        class Patience(RunHook):
            def on_checkpoint_end(self, checkpoint_dir):
                Path(checkpoint_dir, "patience").write_text(str(self.left))

            def on_checkpoint_load(self, checkpoint_dir):
                self.left = int(Path(checkpoint_dir, "patience").read_text())
    """

    def on_checkpoint_load(self, checkpoint_dir: str) -> None:
        """Called on every rank when a trial resumes or has a warm start, before `begin`."""

    def on_checkpoint_end(self, checkpoint_dir: str) -> None:
        """Called on the chief. What it writes to the folder becomes part of the checkpoint."""

    def on_trial_close(self) -> None:
        """Called on the chief when the trial has ended."""


class _DeferredStop(tf.estimator.SessionRunHook):  # type: ignore[misc]
    """Keeps a hook's stop request from the session, which must run until all ranks agree to stop."""

    def __init__(self, hook: Any) -> None:
        self.begin, self.after_create_session, self.end = hook.begin, hook.after_create_session, hook.end
        self.stop_requested = False
        self._hook = hook

    def before_run(self, run_context: Any) -> Any:
        self._context = tf.estimator.SessionRunContext(run_context.original_args, run_context.session)
        request = self._hook.before_run(self._context)
        # A validation's last run finds no batch, and has no after_run.
        self.stop_requested |= self._context.stop_requested
        return request

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._hook.after_run(self._context, run_values)
        self.stop_requested |= self._context.stop_requested


class HookedSession:
    """A session on `graph`. Outside these calls the thread stays eager, as the collectives need."""

    def __init__(
        self, graph: Any, scaffold: Any, hooks: Iterable[Any], config: Any, checkpoint: str | None
    ) -> None:
        self._graph = graph
        self._hooks = [_DeferredStop(hook) for hook in hooks]
        with graph.as_default():
            self._session = tf.compat.v1.train.SingularMonitoredSession(
                self._hooks, scaffold, config=config, checkpoint_filename_with_path=checkpoint
            )
        self.raw = self._session.raw_session()

    @property
    def stop_requested(self) -> bool:
        return any(hook.stop_requested for hook in self._hooks)

    def step(self, fetches: Any, feed: Any = None) -> Any:
        """Runs `fetches` with the hooks. `raw.run` does so without them."""
        with self._graph.as_default():
            return self._session.run(fetches, feed)

    def close(self) -> None:
        """Calls the hooks' `end`, and frees the session."""
        with self._graph.as_default():
            self._session.close()

"""Runs a trial's input functions, each once and in a graph of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from harness.errors import HarnessError
from harness.estimator.private import call_input_fn
from harness.trial.context import TrialContext

_KEYS = tf.compat.v1.GraphKeys
_TO_INITIALISE = [_KEYS.GLOBAL_VARIABLES, _KEYS.LOCAL_VARIABLES, _KEYS.TABLE_INITIALIZERS]


class Pipeline:
    """What one `input_fn` returned, and the graph that it lives in."""

    def __init__(self, estimator: Any, input_fn: Any, role: str, context: TrialContext) -> None:
        self.graph = tf.Graph()
        context.seeds.same_on_all_ranks()
        mode = tf.estimator.ModeKeys.TRAIN if role == "training" else tf.estimator.ModeKeys.EVAL
        with self.graph.as_default():
            tf.random.set_seed(context.env.trial_seed)
            tf.compat.v1.train.create_global_step()
            self.dataset = call_input_fn(estimator, input_fn, mode)
        _check(self.dataset, role)


class BatchTensors:
    """The tensors of a dataset's next batch, in the default graph."""

    def __init__(self, initializer: Any, batch: Any) -> None:
        self.initializer = initializer
        self.batch = batch
        self.features, self.labels = batch if isinstance(batch, tuple | list) else (batch, None)

    @classmethod
    def of(cls, dataset: Any) -> "BatchTensors":
        with tf.device("/cpu:0"):
            iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
            return cls(iterator.initializer, iterator.get_next())


class IteratorInitializer(tf.estimator.SessionRunHook):  # type: ignore[misc]
    """Must be the first hook, so that the others find the iterator open."""

    def __init__(self, initializer: Any) -> None:
        self._initializer = initializer

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self._initializer)


class PipelineCopier:
    """Gives every validation a new graph, as Estimator does, without running the `input_fn` again.

    A second call could draw another random split, and would need the storage in the middle of a run.
    """

    def __init__(self, graph: Any, dataset: Any) -> None:
        # The copies call Python functions that this graph keeps alive.
        self._graph = graph
        with graph.as_default():
            self._batches = BatchTensors.of(dataset)
            self._definition = tf.compat.v1.train.export_meta_graph(
                collection_list=[*_TO_INITIALISE, _KEYS.GLOBAL_STEP]
            )

    @contextmanager
    def in_new_graph(self) -> Iterator[BatchTensors]:
        def counterpart(tensor: Any) -> Any:
            return None if tensor is None else graph.as_graph_element(tensor.name)

        with tf.Graph().as_default() as graph:
            tf.compat.v1.train.import_meta_graph(self._definition)
            # The import adds a saver that knows only the variables so far.
            graph.clear_collection(_KEYS.SAVERS)
            batch = tf.nest.map_structure(counterpart, self._batches.batch, expand_composites=True)
            yield BatchTensors(counterpart(self._batches.initializer), batch)


def _check(dataset: Any, role: str) -> None:
    if not isinstance(dataset, tf.data.Dataset):
        raise HarnessError(
            f"the {role} input_fn returned {_describe(dataset)}, which the harness cannot repeat, resume or "
            "share among ranks. Return the tf.data.Dataset of (features, labels) itself, without making an "
            "iterator or calling get_next(). For arrays, use tf.data.Dataset.from_tensor_slices."
        )
    if not tf.is_symbolic_tensor(tf.data.experimental.to_variant(dataset)):
        raise HarnessError(
            f"the {role} input_fn returned a dataset that was made outside it, but an Estimator needs it "
            "in its own graph. Make the dataset, or call the decorated function, inside the input_fn."
        )
    spec = dataset.element_spec
    if isinstance(spec, tuple) and len(spec) != 2:
        raise HarnessError(
            f"the {role} input_fn's batches are tuples of {len(spec)}, but must be (features, labels) or "
            "features alone. Put anything more, such as weights, into a dict of features."
        )


def _describe(value: Any) -> str:
    if hasattr(value, "get_next") or isinstance(value, Iterator):
        return "an iterator"
    if any(tf.is_tensor(field) for field in tf.nest.flatten(value)):
        return "tensors"
    return f"a {type(value).__name__}"

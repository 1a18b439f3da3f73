"""Sees each dataset that is built on a given one, however far down the pipeline.

tf.data has no hook for that. But a new dataset reads the options of each of its inputs.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from datalayer.frameworks.tensorflow.private.iterators import as_stream_iterator


def watch_descendants(dataset: Any, check: Callable[[Any], None]) -> None:
    """Call `check` with every dataset that is built on this one from now on, as it is built.

    All of them also give a `StreamIterator`.
    """
    dataset.__class__ = _watched(unwatched_type(dataset))
    dataset._check_descendant = check


def unwatched_type(dataset: Any) -> type:
    kind: type = vars(type(dataset)).get("_unwatched", type(dataset))
    return kind


def _read_options(dataset: Any) -> Any:
    frame = sys._getframe(1)
    if frame.f_code.co_name == "__init__" and "input_options" in frame.f_locals:  # That of DatasetV2.
        descendant = frame.f_locals["self"]
        dataset._check_descendant(descendant)
        watch_descendants(descendant, dataset._check_descendant)
    return vars(dataset)["_options_attr"]


def _write_options(dataset: Any, options: Any) -> None:
    vars(dataset)["_options_attr"] = options


@functools.cache
def _watched(kind: Any) -> type:
    def iterate(dataset: Any) -> Any:
        return as_stream_iterator(kind.__iter__(dataset))

    options = property(_read_options, _write_options)
    members = {"_unwatched": kind, "_options_attr": options, "__iter__": iterate}
    return type(kind.__name__, (kind,), members | {"__module__": kind.__module__})

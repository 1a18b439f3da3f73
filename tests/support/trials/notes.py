"""How a trial under test tells the test what it saw."""

import json
from pathlib import Path

import numpy as np


def note(context, name, value):
    with (Path(context.get_data_config()["notes"]) / name).open("a") as file:
        file.write(json.dumps(value) + "\n")


def note_tensors(context, name, **tensors):
    """Notes the tensors each time the graph runs, in a file for this rank."""
    import tensorflow as tf

    name = f"{name}-{context.distributed.get_rank()}"

    def write(*arrays):
        note(context, name, {key: array.tolist() for key, array in zip(tensors, arrays, strict=True)})
        return np.int64(0)

    tf.numpy_function(write, list(tensors.values()), tf.int64)

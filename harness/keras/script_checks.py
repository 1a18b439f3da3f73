"""What must hold across the ranks of a script that calls `fit` itself. All ranks call these together."""

from typing import Any

import numpy as np
import tensorflow as tf
import xxhash

from datalayer.frameworks.tensorflow.private.datasets import describe
from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.keras.adapted_layers import vocabularies_of
from harness.tf.feed.shares import refuse_unshared

_ROWS_COMPARED = 256


def require_own_records(x: Any, y: Any, slots: int, collective: Collective) -> None:
    """Nothing shares out a script's data later, as the harness does a trial's."""
    if isinstance(x, tf.data.Dataset):
        refuse_unshared(describe(x), "training", slots)
        return
    arrays = [np.asarray(leaf) for leaf in tf.nest.flatten((x, y)) if hasattr(leaf, "__array__")]
    sample = [rows[:: max(1, len(rows) // _ROWS_COMPARED)] for rows in map(np.atleast_1d, arrays)]
    digests = collective.gather([xxhash.xxh3_64_hexdigest(_bytes_of(rows)) for rows in sample])
    if arrays and all(each == digests[0] for each in digests):
        raise HarnessError(
            f"fit got the same arrays on all {slots} ranks, so each record would be trained {slots} times an "
            "epoch. Use a cache decorator, or give each rank an equally long share, such as x[rank::size]."
        )


def require_same_vocabularies(model: Any, collective: Collective) -> None:
    """The weights are the chief's, and an embedding's rows fit one vocabulary only."""
    digests = collective.gather(xxhash.xxh3_64_hexdigest(repr(vocabularies_of(model)).encode()))
    if len(set(digests)) > 1:
        raise HarnessError(
            "the model's vocabularies differ between the ranks, as they do after adapt on a rank's share. "
            "Adapt to all the training records: "
            "context.experimental.storage.fetch(name, version).stream().to_tf_dataset()."
        )


def _bytes_of(rows: Any) -> bytes:
    return repr(rows.tolist()).encode() if rows.dtype == object else bytes(rows.tobytes())

"""Keeps the ranks' copies of a Keras model equal in their weights, and different in their randomness."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from harness.distributed.collective import Collective
from harness.distributed.replicas import require_same_model
from harness.keras.versions import SEED_INDEX, all_random_states
from harness.trial.seeding import rank_seed, resumed_seed


def trace_step(model: Any, batch_spec: Any) -> None:
    """Makes the model and its optimizers create their variables, without running a step."""
    tf.function(lambda batch: model.train_step(batch)).get_concrete_function(batch_spec)


def copy_from_chief(weights: Sequence[Any], collective: Collective) -> None:
    layouts = collective.gather([(tuple(weight.shape), str(weight.dtype)) for weight in weights])
    if len(layouts) == 1:
        return
    require_same_model(layouts, "weights", "build_model")
    for weight in weights:
        weight.assign(collective.broadcast(np.asarray(weight.numpy())))


def reseed_random_layers(rank: int, batches_done: int = 0) -> None:
    """Gives dropout and augmentation layers, all built from one seed, their own sequence on this rank.

    After a resume it is a new one, since no checkpoint holds the layers that are outside the model.
    """
    if rank == batches_done == 0:
        return
    for variable in all_random_states():
        state = variable.numpy()
        state[SEED_INDEX] = resumed_seed(rank_seed(int(state[SEED_INDEX]), rank), batches_done)
        variable.assign(state)

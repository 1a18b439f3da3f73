"""Keeps the ranks' copies of a Keras model equal in their weights, and different in their randomness."""

import gc
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.collective import Collective
from harness.errors import HarnessError
from harness.seeding import rank_seed


def create_weights(model: Any, batch_spec: Any) -> None:
    """Makes a lazily built model create its weights, by tracing a step without running it."""
    if not model.built and not model.run_eagerly:
        tf.function(model.train_step).get_concrete_function(batch_spec)


def copy_from_chief(weights: Sequence[Any], collective: Collective) -> None:
    layouts = collective.gather([(tuple(weight.shape), str(weight.dtype)) for weight in weights])
    if len(layouts) == 1:
        return
    for rank, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise HarnessError(
                f"rank {rank}'s model differs from rank 0's in the number, shapes or dtypes of its weights. "
                "build_model must build the same model on every rank."
            )
    for weight in weights:
        weight.assign(collective.broadcast(np.asarray(weight.numpy())))


def reseed_random_layers(rank: int) -> None:
    """Gives dropout and augmentation layers, all built from one seed, their own sequence on this rank."""
    if rank == 0:
        return
    # Layers used in a tf.data `map` belong to no model, so only the collector can list them.
    for generator in gc.get_objects():
        if issubclass(type(generator), keras.random.SeedGenerator):
            state = generator.state.numpy()
            state[0] = rank_seed(int(state[0]), rank)
            generator.state.assign(state)

"""Keeps the ranks' copies of a Keras model equal in their weights, and different in their randomness."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from harness.distributed.collective import Collective
from harness.distributed.replicas import require_same_model
from harness.keras.versions import SEED_INDEX, all_random_states, random_states_of, weights_of
from harness.trial.env import EnvContext
from harness.trial.seeding import rank_seed, resumed_seed


class Replica:
    """One rank's copy of a trial's model. All ranks call its methods together."""

    def __init__(self, model: Any, collective: Collective, env: EnvContext) -> None:
        self._model, self._collective, self._env = model, collective, env
        self._variables_synchronized = 0

    def synchronize(self) -> None:
        """Takes the chief's weights, and gives the random layers this rank's own sequence."""
        copy_from_chief(weights_of(self._model), self._collective)
        reseed_random_layers(self._env.rank, self._env.initial_batch)
        self.mark_synchronized()

    def mark_synchronized(self) -> None:
        """For a model whose present variables get their values from a checkpoint."""
        self._variables_synchronized = self._count_variables()

    def synchronize_if_grown(self) -> None:
        """Some layers create their variables only when they first run."""
        if self._count_variables() != self._variables_synchronized:
            self.synchronize()

    def copy_statistics(self) -> None:
        """Each rank keeps its own batch-norm statistics, but a validation must describe one model."""
        copy_from_chief([each for each in weights_of(self._model) if not each.trainable], self._collective)

    def _count_variables(self) -> int:
        return len(weights_of(self._model)) + len(random_states_of(self._model))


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

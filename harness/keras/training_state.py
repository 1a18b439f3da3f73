"""The variables that training needs to resume exactly: weights, optimizers, gradient sums, random layers."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.distributed.collective import Collective
from harness.keras.arrays import Arrays, assign, read_arrays, values_of, write_arrays
from harness.keras.loading import read_weights, set_weights
from harness.keras.optimizer import GradientAveraging
from harness.keras.versions import SEED_INDEX, optimizer_variables, random_states_of
from harness.tf.collective import average_gradients
from harness.trial.seeding import rank_seed

_OPTIMIZERS = "optimizers.npz"
_OPTIMIZER_NAMES = "optimizers.json"
_GRADIENT_SUMS = "gradient_sums.npz"
_RANDOM_STATES = "random_states.npz"


@dataclass(frozen=True)
class Snapshot:
    weights: Arrays
    optimizers: Arrays
    gradient_sums: Arrays
    # For each generator, one row a rank.
    random_states: Arrays

    @classmethod
    def read(cls, folder: Path) -> "Snapshot":
        weights = read_weights(folder)
        return cls(weights, *(read_arrays(folder / n) for n in (_OPTIMIZERS, _GRADIENT_SUMS, _RANDOM_STATES)))


class TrainingState:
    """Moves one rank's variables to and from a checkpoint that any number of ranks can read."""

    def __init__(self, model: Any, averaging: GradientAveraging, collective: Collective, rank: int) -> None:
        self._model = model
        self._averaging = averaging
        self._collective = collective
        self._rank = rank

    def save(self, folder: Path | None) -> None:
        """Writes all but the weights. Every rank must call it."""
        sums = []
        for name, accumulator in self._averaging.accumulators.items():
            sums.append(accumulator.count)
            # Right after an update all sums are zero, and need not be stored.
            if accumulator.count.numpy():
                sums += average_gradients(self._collective, accumulator.sums, f"saved_{name}")
        by_rank = self._collective.gather(values_of(random_states_of(self._model)))
        if folder is not None:
            write_arrays(folder / _OPTIMIZERS, values_of(self._optimizer_variables()))
            (folder / _OPTIMIZER_NAMES).write_text(json.dumps(optimizer_names(self._averaging.optimizers)))
            write_arrays(folder / _GRADIENT_SUMS, values_of(sums))
            write_arrays(folder / _RANDOM_STATES, [np.stack(rows) for rows in zip(*by_rank, strict=True)])

    def set(self, snapshot: Snapshot) -> None:
        set_weights(self._model, snapshot.weights)
        assign(self._optimizer_variables(), snapshot.optimizers, "the optimizer")
        self._set_gradient_sums(snapshot.gradient_sums)
        states = [random_state_for(self._rank, rows) for rows in snapshot.random_states]
        assign(random_states_of(self._model), states, "the random layers")

    def _optimizer_variables(self) -> list[Any]:
        return [variable for each in self._averaging.optimizers for variable in optimizer_variables(each)]

    def drop_gradient_sums(self) -> None:
        for accumulator in self._averaging.accumulators.values():
            for variable in (accumulator.count, *accumulator.sums):
                variable.assign(np.zeros_like(variable.numpy()))

    def _set_gradient_sums(self, stored: Arrays) -> None:
        self.drop_gradient_sums()
        # With nothing pending, aggregation_frequency is free to change.
        if not any(array.any() for array in stored):
            return
        variables: list[Any] = []
        for accumulator in self._averaging.accumulators.values():
            is_pending = len(variables) < len(stored) and stored[len(variables)].any()
            variables += [accumulator.count, *(accumulator.sums if is_pending else [])]
        assign(variables, stored, "the gradients that aggregation_frequency has added up")


def optimizer_names(optimizers: list[Any]) -> list[str]:
    """Shapes alone do not tell one optimizer's momentum from another's variances."""
    return [type(getattr(each, "inner_optimizer", each)).__name__ for each in optimizers]


def read_optimizers(folder: Path) -> tuple[Arrays, list[str] | None]:
    """Their variables' values, and their names if the checkpoint has those."""
    names = folder / _OPTIMIZER_NAMES
    return read_arrays(folder / _OPTIMIZERS), json.loads(names.read_text()) if names.exists() else None


def random_state_for(rank: int, rows: Any) -> Any:
    """A rank continues its own sequence. A new rank gets its own seed, and the chief's count."""
    if rank < len(rows):
        return rows[rank]
    state = rows[0].copy()
    state[SEED_INDEX] = rank_seed(int(state[SEED_INDEX]), rank)
    return state

"""Starts a Keras trial from another trial's checkpoint. What was learned is taken, and no setting."""

import logging
from pathlib import Path
from typing import Any

from harness.errors import HarnessError
from harness.keras.arrays import Arrays, assign, fits
from harness.keras.loading import read_final_weights, set_weights
from harness.keras.training_state import optimizer_names, read_optimizers
from harness.keras.versions import optimizer_settings, optimizer_variables

log = logging.getLogger("harness")


class WarmStart:
    """Needs a model whose step has created all variables."""

    def __init__(self, model: Any, optimizers: list[Any], folder: Path) -> None:
        self._model = model
        self._weights = read_final_weights(folder)
        set_weights(model, self._weights)
        self._variables, self._values = _learned_state(optimizers, folder, model.run_eagerly)
        self.apply()

    def apply(self) -> None:
        set_weights(self._model, self._weights)
        assign(self._variables, self._values, "the optimizer")


def _learned_state(optimizers: list[Any], folder: Path, has_stepped: bool) -> tuple[list[Any], Arrays]:
    """The optimizers' variables without their learning rates and the like, and the checkpoint's values."""
    variables = [variable for each in optimizers for variable in optimizer_variables(each)]
    values, names = read_optimizers(folder)
    if names in (None, optimizer_names(optimizers)) and fits(variables, values):
        settings = {id(variable) for each in optimizers for variable in optimizer_settings(each)}
        learned = [index for index, variable in enumerate(variables) if id(variable) not in settings]
        return [variables[index] for index in learned], [values[index] for index in learned]
    problem = "the source's optimizer was of another kind, or trained other weights"
    if has_stepped:
        raise HarnessError(f"{problem}. Use the same optimizer, or compile without run_eagerly.")
    log.warning("The optimizer starts anew: %s.", problem)
    return [], []

"""Warnings for a trial that would run to its end, and not train what its author meant."""

import logging
from typing import Any

import torch

from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.replicas import hash_of, is_dense, parameters_of

log = logging.getLogger("harness")


def warn_of_unwrapped(trial: Any, context: PyTorchTrialContext) -> None:
    trained = set(parameters_of([], context.optimizers))
    loose = trained - set(parameters_of(context.models, []))
    for name, value in vars(trial).items():
        if isinstance(value, torch.nn.Module) and not loose.isdisjoint(value.parameters()):
            log.warning(
                "an optimizer trains self.%s, which is not wrapped. So it is not in eval mode for a "
                "validation, and is left out of the exported model. Pass it to context.wrap_model.",
                name,
            )
        # One that a wrapped optimizer holds, as LARS holds an SGD, trains the same parameters.
        if isinstance(value, torch.optim.Optimizer) and not trained.issuperset(parameters_of([], [value])):
            log.warning(
                "the optimizer self.%s is not wrapped, so no checkpoint holds it, and ranks may not share "
                "its gradients. Pass it to context.wrap_optimizer.",
                name,
            )


class FirstWeights:
    """Tells once whether training changes any weight."""

    def __init__(self, models: list[torch.nn.Module]) -> None:
        parameters = parameters_of(models, [])
        # A lazy module has no weights to compare yet.
        self._hashes = {each: hash_of(each) for each in parameters} if all(map(is_dense, parameters)) else {}

    def warn_if_unchanged(self, batches: int) -> None:
        hashes, self._hashes = self._hashes, {}
        if hashes and all(hash_of(parameter) == first for parameter, first in hashes.items()):
            log.warning(
                "%d batches have changed no weight of a wrapped model. Check that train_batch calls "
                "context.backward and context.step_optimizer, and that the optimizer has that model's "
                "parameters and a learning rate above 0.",
                batches,
            )

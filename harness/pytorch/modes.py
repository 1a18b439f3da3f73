"""Which layers are in eval mode and which parameters are frozen. No `state_dict` holds either."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from harness.pytorch.replicas import parameters_of

log = logging.getLogger("harness")


def start_training_modes(
    models: Sequence[torch.nn.Module],
    optimizers: Sequence[torch.optim.Optimizer],
    wrapped_in_eval_mode: set[torch.nn.Module],
) -> None:
    """Pretrained models arrive in eval mode. A teacher stays so, and so does what the trial has switched."""
    trained = set(parameters_of([], optimizers))
    for model in models:
        arrived = [each for each in model.modules() if each in wrapped_in_eval_mode and not each.training]
        if not arrived or trained.isdisjoint(model.parameters()):
            continue
        log.warning(
            "a %s was in eval mode when it was wrapped, and is now in training mode. To choose yourself, "
            "call train() before wrap_model, and then eval() on the parts that should stay so.",
            type(arrived[0]).__name__,
        )
        _set_modes([(each, each.training or each in wrapped_in_eval_mode) for each in model.modules()])


@contextmanager
def evaluating(models: Sequence[torch.nn.Module]) -> Iterator[None]:
    """Afterwards each layer has its own mode back, so a frozen BatchNorm stays frozen."""
    before = [(module, module.training) for model in models for module in model.modules()]
    for model in models:
        model.eval()
    try:
        yield
    finally:
        _set_modes(before)


def _set_modes(modes: Sequence[tuple[torch.nn.Module, bool]]) -> None:
    # Outer modules come first, and `train` may be overridden, as by layers that merge weights in it.
    for module, is_training in modes:
        if module.training != is_training:
            module.train(is_training)


class Modes:
    """Tracks what the trial has switched since its set-up, so that its code still decides all the rest."""

    def __init__(self, models: Sequence[torch.nn.Module]) -> None:
        self._models = models
        self._first: dict[str, bool] = {}
        self.restored: dict[str, bool] = {}

    def changes(self) -> dict[str, bool]:
        return {key: flag for key, flag in self._read().items() if flag != self._first.get(key)}

    def begin(self) -> None:
        """Once the set-up has ended, which a resumed trial goes through again."""
        self._first = self._read()
        for key, owner, attribute in self._switches():
            if key in self.restored:
                setattr(owner, attribute, self.restored[key])

    def _read(self) -> dict[str, bool]:
        return {key: getattr(owner, attribute) for key, owner, attribute in self._switches()}

    def _switches(self) -> Iterator[tuple[str, object, str]]:
        for number, model in enumerate(self._models):
            for name, module in model.named_modules():
                yield f"{number}/{name}/training", module, "training"
            for name, parameter in model.named_parameters():
                yield f"{number}/{name}/requires_grad", parameter, "requires_grad"

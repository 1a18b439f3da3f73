"""Which layers are in eval mode and which parameters are frozen. No `state_dict` holds either."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch


@contextmanager
def evaluating(models: Sequence[torch.nn.Module]) -> Iterator[None]:
    """Afterwards each layer has its own mode back, so a frozen BatchNorm stays frozen."""
    before = [(module, module.training) for model in models for module in model.modules()]
    for model in models:
        model.eval()
    try:
        yield
    finally:
        # Outer modules come first, and `train` may be overridden, as by layers that merge weights in it.
        for module, was_training in before:
            if module.training != was_training:
                module.train(was_training)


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

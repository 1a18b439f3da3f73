"""Keeps the ranks' Keras models equal where a script, and not the harness, trains them."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.keras.optimizer import GradientAveraging, optimizers_of
from harness.keras.replicas import copy_from_chief, reseed_random_layers
from harness.keras.script_checks import require_own_records, require_same_vocabularies
from harness.keras.versions import weights_of
from harness.trial.env import EnvContext


class ScriptAveraging(GradientAveraging):
    """Refuses to update weights that may differ between the ranks, since they would stay different."""

    def __init__(self, collective: Collective, env: EnvContext) -> None:
        super().__init__(collective, env.size, env.config.optimizations)
        self._rank = env.rank
        self._copied: dict[int, Any] = {}
        self._is_fitting = False

    def wrap_model(self, model: Any) -> None:
        self._copy(model)
        if "fit" not in vars(model):
            # Not setattr: Keras would track the attribute.
            vars(model)["fit"] = functools.wraps(model.fit)(functools.partial(self._fit, model, model.fit))

    def _copy(self, model: Any) -> None:
        weights = weights_of(model)
        copy_from_chief(weights, self._collective)
        reseed_random_layers(self._rank)
        self._copied.update((id(weight), weight) for weight in weights)

    def _fit(self, model: Any, fit: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        given = dict(zip("xy", args, strict=False)) | options
        require_own_records(given.get("x"), given.get("y"), self._slots, self._collective)
        require_same_vocabularies(model, self._collective)
        for optimizer in optimizers_of(model):
            self.wrap(optimizer)
        if model.jit_compile:
            # XLA cannot compile Horovod's operations.
            model.jit_compile = False
            model.make_train_function(force=True)
        weight_sync = _WeightSync(functools.partial(self._copy, model))
        options["callbacks"] = [_SharedLogs(self._collective), *(options.get("callbacks") or ()), weight_sync]
        self._is_fitting = True
        try:
            return fit(*args, **options)
        finally:
            self._is_fitting = False

    def _update(
        self, optimizer: Any, gradients: list[Any], variables: list[Any], apply: Callable[[list[Any]], Any]
    ) -> None:
        if not (self._is_fitting or set(map(id, variables)) <= self._copied.keys()):
            raise HarnessError(
                "the optimizer got weights that may differ between the ranks. Pass their model to "
                "context.wrap_model first. For a training loop of your own, build the model before that."
            )
        super()._update(optimizer, gradients, variables, apply)


class _SharedLogs(keras.callbacks.Callback):  # type: ignore[misc]
    """Gives the callbacks after it the ranks' mean of an epoch's metrics, so that all ranks decide alike."""

    def __init__(self, collective: Collective) -> None:
        super().__init__()
        self._collective = collective

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        own = {name: value for name, value in logs.items() if isinstance(value, float)}
        by_rank = self._collective.gather(own)
        logs.update({name: sum(each[name] for each in by_rank) / len(by_rank) for name in own})


class _WeightSync(keras.callbacks.Callback):  # type: ignore[misc]
    """Copies the chief's weights before the first batch, and after it if that has made more of them."""

    def __init__(self, copy: Callable[[], None]) -> None:
        super().__init__()
        self._copy = copy
        self._weights_before: int | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._copy()
        self._weights_before = len(weights_of(self.model))

    # With an on_train_batch_end, Keras 3 may call it from another thread, while the next batch trains.
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if batch == 0:
            return
        if self._weights_before is not None and self._weights_before != len(weights_of(self.model)):
            self._copy()
        self._weights_before = None

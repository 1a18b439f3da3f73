"""From a loss to new weights: the backward pass, aggregation, loss scaling, clipping and the step."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import torch

from harness.errors import HarnessError
from harness.pytorch.gradients import GradientExchange
from harness.pytorch.pending_gradients import PendingGradients
from harness.pytorch.progress import Progress
from master_config.sections.experiment import Optimizations

_NO_EXCHANGE = nullcontext()


class Updates:
    """`scaler` is the one that checkpoints hold. With `scales_loss` the harness drives it, not the trial."""

    def __init__(
        self, exchange: GradientExchange, options: Optimizations, progress: Progress, slots: int
    ) -> None:
        self.exchange = exchange
        self.batches_per_update = options.aggregation_frequency
        self._divisor = options.aggregation_frequency if options.average_aggregated_gradients else 1
        self._progress = progress
        self._has_peers = slots > 1
        self.scaler: Any = None
        self.scales_loss = False
        self._is_stepping = self._has_scaled_step = False
        self._script_calls: Counter[int] = Counter()
        self._optimizers: list[Any] = []
        self._pending = PendingGradients(self.batches_per_update)

    @property
    def is_due(self) -> bool:
        """Whether the present batch is the last of an aggregation."""
        return (self._progress.batch_idx + 1) % self.batches_per_update == 0

    def watch(self, optimizer: Any) -> None:
        """A trial's own `optimizer.step()` must not let the ranks drift apart, or take a scaled gradient."""
        is_needed = self._has_peers or self.batches_per_update > 1 or self.scales_loss
        if is_needed and optimizer not in self._optimizers:
            self._optimizers.append(optimizer)
            # An optimizer that only wraps another may have no hooks.
            with suppress(AttributeError):
                optimizer.register_step_pre_hook(self._before_any_step)

    def _before_any_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._is_stepping:
            return
        if self.batches_per_update > 1 or self.scales_loss:
            aggregates = f"optimizations.aggregation_frequency is {self.batches_per_update}"
            raise HarnessError(
                f"{'use_amp scales the loss' if self.scales_loss else aggregates}, but the trial calls "
                "optimizer.step() itself. Call context.step_optimizer(optimizer) instead."
            )
        self.exchange.before_step(optimizer)

    def backward(self, loss: torch.Tensor, gradient: Any, retain_graph: bool, create_graph: bool) -> None:
        if self.batches_per_update > 1:
            self._pending.before_backward()
        if self.scales_loss:
            if not self._progress.has_begun:
                # In a script, only the next backward pass shows that a batch has ended.
                self.update_scale()
            loss = self.scaler.scale(loss)
        with self.exchange.during_backward() if self._has_peers and self.is_due else _NO_EXCHANGE:
            loss.backward(gradient, retain_graph or create_graph, create_graph)
        if self.batches_per_update > 1 or self.scales_loss:
            self._pending.after_backward(self._optimizers)

    def step(
        self, optimizer: Any, clip_grads: Callable[[Any], Any] | None, auto_zero_grads: bool, scaler: Any
    ) -> None:
        if self.batches_per_update > 1 and not auto_zero_grads:
            raise self._pending.zeroing_error()
        if self.batches_per_update > 1 or self.scales_loss:
            is_due = self._takes_step(optimizer)
            self._pending.at_step(optimizer, is_due, may_unscale=scaler is not None)
            if not is_due:
                return
        if self._has_peers:
            self.exchange.before_step(optimizer)
        if self._divisor > 1:
            _divide_gradients(optimizer, self._divisor)
        if self.scales_loss:
            scaler, self._has_scaled_step = self.scaler, True
        if clip_grads is not None:
            if scaler is not None:
                _unscale_once(scaler, optimizer)
            clip_grads(_parameters_of(optimizer))
        self._is_stepping = True
        try:
            optimizer.step() if scaler is None else scaler.step(optimizer)
        finally:
            self._is_stepping = False
        if auto_zero_grads:
            optimizer.zero_grad()

    def update_scale(self) -> None:
        """Once a batch, after all optimizers have stepped."""
        if self._has_scaled_step:
            self._has_scaled_step = False
            self.scaler.update()

    def _takes_step(self, optimizer: Any) -> bool:
        if self._progress.has_begun:
            return self.is_due
        # In a script nobody counts batches, so each call stands for one.
        self._script_calls[id(optimizer)] += 1
        return self._script_calls[id(optimizer)] % self.batches_per_update == 0


def _parameters_of(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _divide_gradients(optimizer: Any, divisor: int) -> None:
    with torch.no_grad():
        for parameter in _parameters_of(optimizer):
            if parameter.grad is not None:
                parameter.grad.div_(divisor)


def _unscale_once(scaler: Any, optimizer: Any) -> None:
    try:
        scaler.unscale_(optimizer)
    except RuntimeError as error:
        # The trial has done it. A scaler has no public way to ask.
        if "already been called" not in str(error):
            raise

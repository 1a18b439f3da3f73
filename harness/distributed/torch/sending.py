"""Starts buckets as the backward pass fills them, and keeps track of which gradients they have carried."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from harness.distributed.torch.buckets import Bucket


class Seen:
    """Remembers gradients, to tell later whether they were replaced or changed in place."""

    def __init__(self) -> None:
        self._gradients: dict[torch.Tensor, tuple[torch.Tensor, int]] = {}

    def note(self, parameters: Sequence[torch.Tensor]) -> None:
        for parameter in parameters:
            if (gradient := parameter.grad) is not None:
                self._gradients[parameter] = gradient, gradient._version

    def forget(self, parameters: Sequence[torch.Tensor]) -> None:
        for parameter in parameters:
            self._gradients.pop(parameter, None)

    def clear(self) -> None:
        self._gradients.clear()

    def any_changed_in_place(self, parameters: Sequence[torch.Tensor]) -> bool:
        if not self._gradients:
            return False
        noted = ((parameter, *self._gradients.get(parameter, (None, 0))) for parameter in parameters)
        return any(
            x is not None and parameter.grad is x and x._version != then for parameter, x, then in noted
        )

    def changed(self, parameters: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Those that have a gradient, and not the one that was noted."""
        found = []
        for parameter in parameters:
            if (gradient := parameter.grad) is not None:
                noted, version = self._gradients.get(parameter, (None, 0))
                if gradient is not noted or gradient._version != version:
                    found.append(parameter)
        return found


@dataclass(frozen=True)
class Plan:
    """The gradients that an exchange is expected to carry. It is the same on all ranks."""

    buckets: list[Bucket] = field(default_factory=list)
    parameters: set[torch.Tensor] = field(default_factory=set)


class Sending:
    """One exchange's planned buckets. All ranks start them in the same order.

    The last is left to the caller. Its gradients end the backward pass, so it loses nothing by that.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.ready: dict[torch.Tensor, None] = {}
        self.sent = Seen()
        self._started = 0
        self._found_ready = 0
        # Autograd has a thread for each device.
        self._lock = threading.Lock()

    def on_ready(self, parameter: torch.Tensor) -> None:
        with self._lock:
            self.ready[parameter] = None
            while self._started < len(self.plan.buckets) - 1:
                members = self.plan.buckets[self._started].parameters
                if members[self._found_ready] not in self.ready:
                    return
                self._found_ready += 1
                if self._found_ready == len(members):
                    self._start_next()

    def start_all_but_last(self) -> None:
        """The last one's gradients count as sent from here on."""
        while self._started < len(self.plan.buckets) - 1:
            self._start_next()
        if self.plan.buckets:
            self.sent.note(self.plan.buckets[-1].parameters)

    def _start_next(self) -> None:
        bucket = self.plan.buckets[self._started]
        bucket.start()
        self.sent.note(bucket.parameters)
        self._started, self._found_ready = self._started + 1, 0

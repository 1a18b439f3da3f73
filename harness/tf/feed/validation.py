"""One rank's validation batches, and the user's limit on their number."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from harness.errors import HarnessError
from harness.tf.feed.analysis import FeedPlan

log = logging.getLogger("harness")


@dataclass(frozen=True)
class StepLimit:
    """The most global batches that a validation reads, and the name of the setting that says so."""

    setting: str
    steps: int | None = None

    def __str__(self) -> str:
        return f"{self.setting}={self.steps}"


NO_LIMIT = StepLimit("validation_steps")


class ValidationFeed:
    """Gives each rank its share of the validation records, the same at every validation."""

    def __init__(self, pipeline: Any, plan: FeedPlan, limit: StepLimit, is_endless: bool) -> None:
        self._pipeline, self._streams, self._limit = pipeline, plan.streams, limit
        self.batch_spec = pipeline.element_spec
        self.max_batches = limit.steps
        self._warned = is_endless
        if is_endless and limit.steps is None:
            raise HarnessError(
                "the validation data is endless, but must end. Remove its repeat(), or give a PyDataset a "
                f"__len__. To validate on a fixed number of batches instead, set {limit.setting}."
            )
        if is_endless:
            log.warning(
                f"the validation data is endless, so {limit} may leave records out or count some twice. "
                "Which ones count twice depends on the number of slots. To validate on each record once, "
                f"remove repeat() and {limit.setting}."
            )

    @contextmanager
    def one_pass(self) -> Iterator[Any]:
        """The dataset, to be iterated once inside the block, for at most `max_batches`."""
        with ExitStack() as stack:
            for stream in self._streams:
                stack.enter_context(stream.validating())
            yield self._pipeline

    def warn_once(self, what_the_limit_does: str) -> None:
        """For a pass that had batches left after `max_batches`."""
        if not self._warned:
            self._warned = True
            log.warning(f"{self._limit} {what_the_limit_does}. Remove it to validate on all of them.")

    def no_batches_error(self) -> HarnessError:
        """The error for a pass in which no rank got a batch."""
        return HarnessError(
            "the validation pipeline gave no batch on any rank, but a trial needs at least one. "
            "Check its filter, take, skip and drop_remainder."
        )

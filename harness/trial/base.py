"""What the trial classes of all frameworks share."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from harness.trial.context import TrialContext
from harness.trial.controller import Controller


class Trial(ABC):
    """A framework's trial class names its context, which gives the `Framework`, and makes its controller."""

    context_class: ClassVar[type[TrialContext]]

    def __init__(self, context: Any) -> None:
        self.context = context

    @classmethod
    @abstractmethod
    def make_controller(cls, trial: Any, context: Any) -> Controller:
        """Called by the harness, once the trial exists."""

    @classmethod
    @abstractmethod
    def open_datasets(cls, trial: Any, context: Any) -> None:
        """Calls the trial's data loaders and nothing else, for `harness prepare`."""

    @classmethod
    @abstractmethod
    def load_model(cls, trial: Any, context: Any, folder: Path) -> Any:
        """The model that the controller saved in `folder`, for `harness.load_checkpoint`."""

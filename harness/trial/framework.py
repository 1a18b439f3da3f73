"""What the harness's core needs from a framework. A trial class gives it as `context_class.framework`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from harness.distributed.collective import Alone, Collective
from harness.distributed.horovod.rendezvous import rendezvous, require_horovod
from harness.distributed.hosts import Host
from harness.job.spec import Slot
from harness.trial.feed.source import TrialStream

T = TypeVar("T")


class Framework:
    """The defaults suit a trial on one slot that needs only NumPy.

    The launcher calls `check` and `rendezvous`, which must not import the framework. Ranks call the rest.
    """

    def check(self, slots: int) -> None:
        """Raises if no trial could run on this many slots. Called before anything is written."""
        require_horovod(slots)

    def rendezvous(self, hosts: Sequence[Host], address: str) -> AbstractContextManager[list[dict[str, str]]]:
        """Lets the ranks find each other, and yields for each the environment variables that `join` reads."""
        return rendezvous(hosts, address)

    def preload(self) -> None:
        """Imports the framework in a process from which ranks are then forked.

        It must open no device, start no thread, and read no variable that differs among ranks.
        """

    def start(self) -> None:
        """Loads the framework and sets up its devices."""

    def join(self) -> tuple[Slot, Collective]:
        """Joins the ranks that the environment variables describe. Without any, this process is alone."""
        return Slot(), Alone()

    def seed_all(self, seed: int) -> None:
        """Seeds all of the framework's generators. Those of Python and NumPy are seeded already."""

    def seed_operations(self, seed: int) -> None:
        """Seeds only the random operations created from now on, such as a pipeline's augmentation."""

    def run_eagerly(self, function: Callable[[], T]) -> T:
        """Calls `function` outside any graph that the framework is building."""
        return function()

    def as_dataset(self, stream: TrialStream) -> Any:
        """What a function with a cache decorator returns."""
        return stream

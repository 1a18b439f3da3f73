"""What a host program, such as a trial harness, hands to a factory. The host tracks what is read of these."""

from abc import ABC, abstractmethod
from typing import Any


class HostContext:
    """Does not count by its state. Its settings count as they are read, and its getters by name."""


class SettingsView(dict[Any, Any], ABC):
    """A dict whose keys select a revision when a running factory reads them."""

    @abstractmethod
    def identity(self) -> list[Any]:
        """Which settings it shows, and what its owner has put in it. This does not count as a read."""


def holds_a_context(value: Any) -> bool:
    """True for a context, and for a trial. Each counts as `self` does, by the attributes that are read."""
    return any(isinstance(each, HostContext) for each in (value, *getattr(value, "__dict__", {}).values()))

"""Lets objects with locks or threads carry on in a forked child, which has only the forking thread."""

import os
import weakref
from typing import Protocol


class Forkable(Protocol):
    def after_fork(self) -> None:
        """Replace locks that another thread may have held, and forget threads."""


_watched: "weakref.WeakValueDictionary[int, Forkable]" = weakref.WeakValueDictionary()


def watch(owner: Forkable) -> None:
    """Owners are told in the order in which they were first watched."""
    _watched[id(owner)] = owner


def _tell_all() -> None:
    for owner in list(_watched.values()):
        owner.after_fork()


os.register_at_fork(after_in_child=_tell_all)

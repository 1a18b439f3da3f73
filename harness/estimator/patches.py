"""Replaces some methods of a family of classes for a while."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Method = Callable[..., Any]


class MethodPatches:
    """Each replacement gets the object, its original method, and then the call's arguments."""

    def __init__(self, bases: Iterable[type], **replacements: Method) -> None:
        self._bases = list(bases)
        self._replacements = replacements
        self._originals: dict[tuple[type, str], Method] = {}
        self._is_applied = self._is_inside = False

    def include(self, base: type) -> None:
        """Adds a class and its subclasses, also while the patches are applied."""
        self._bases.append(base)
        if self._is_applied:
            self._patch(base)

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._is_applied = True
        try:
            for base in self._bases:
                self._patch(base)
            yield
        finally:
            self._is_applied = False
            for (owner, name), original in self._originals.items():
                setattr(owner, name, original)
            self._originals.clear()

    def _patch(self, base: type[Any]) -> None:
        for owner in base.__mro__:
            for name in self._replacements.keys() & vars(owner).keys():
                if (owner, name) not in self._originals:
                    self._originals[owner, name] = original = vars(owner)[name]
                    setattr(owner, name, self._outermost_only(self._replacements[name], original))
        for child in base.__subclasses__():
            self._patch(child)

    def _outermost_only(self, replacement: Method, original: Method) -> Method:
        """A method may call that of its base class, or of another object that it wraps."""

        @functools.wraps(original)
        def method(target: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_inside:
                return original(target, *args, **kwargs)
            self._is_inside = True
            try:
                return replacement(target, functools.partial(original, target), *args, **kwargs)
            finally:
                self._is_inside = False

        return method

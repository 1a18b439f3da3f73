"""One call of a dataset factory, and which stored revision may answer it."""

import functools
import inspect
import json
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from datalayer.building.writing import WriteOptions
from datalayer.drift.fingerprint import Present
from datalayer.errors import DriftError, UsageError
from datalayer.format.manifest import Fingerprint, Inputs, Manifest
from datalayer.keys import DatasetKey
from datalayer.parts import Parts
from datalayer.pins import Pin
from datalayer.report import say, warn
from datalayer.settings import Settings
from datalayer.stable_values import digest, left_out, token

PART = object()


@dataclass(frozen=True)
class Call:
    key: DatasetKey
    run: Callable[..., Any]
    """Takes a part, if there are parts."""
    arguments: dict[str, str]
    settings: Settings
    options: WriteOptions
    present: Present
    on_change: str = "warn"
    parts: Parts | None = None
    workers: int = 1

    @functools.cached_property
    def id(self) -> str:
        """The same for calls that can differ only in their settings and parts."""
        return digest(self.key.folder, json.dumps(self.arguments, sort_keys=True))

    @functools.cached_property
    def parts_digest(self) -> str | None:
        return self.parts.digest if self.parts else None

    def shares_parts_with(self, inputs: Inputs) -> bool:
        """Whether running the factory now would be given what it was given then, but for the parts."""
        return inputs.arguments == self.arguments and all(
            self.settings.token(name) == value for name, value in inputs.settings.items()
        )

    def choose(self, newest_first: Iterable[Manifest]) -> Manifest | None:
        """The revision that answers this call. One whose fingerprint matches beats a newer one."""
        fitting = [
            found
            for found in newest_first
            if self.shares_parts_with(found.inputs) and found.inputs.parts == self.parts_digest
        ]
        best = min(
            fitting, key=lambda found: (self._has_drifted(found), found.fingerprint is None), default=None
        )
        return None if best and self.on_change == "rebuild" and self._has_drifted(best) else best

    def is_pinned_by(self, pin: Pin) -> bool:
        """Files and code that change during an experiment make no new call. Other captured values may."""
        if pin.listing and self.parts:
            same_parts = pin.listing.has_become(self.parts.listing)
        else:
            same_parts = pin.inputs.parts == self.parts_digest
        other_values = self.on_change != "warn" and self.present.changes(pin.fingerprint, only_values=True)
        return self.shares_parts_with(pin.inputs) and same_parts and not other_values

    def pin(self, manifest: Manifest) -> Pin:
        values = {
            label: tokens
            for label, tokens in self.present.fingerprint.items.items()
            if label.startswith("value ")
        }
        listing = self.parts.listing if self.parts else None
        return Pin(
            inputs=manifest.inputs,
            revision=manifest.revision,
            listing=listing,
            fingerprint=Fingerprint(items=values),
        )

    def inputs(self, settings_read: Iterable[str]) -> Inputs:
        settings = {name: self.settings.token(name) for name in sorted(settings_read)}
        return Inputs(arguments=self.arguments, settings=settings, parts=self.parts_digest)

    def report_drift(self, stored: Fingerprint | None, is_pinned: bool = False) -> None:
        labels = self.present.changes(stored)
        if stored is None or not labels:
            return
        what = f"Since {self.key} was built, {self.present.describe(stored, labels)}."
        remedy = 'To build it anew, give it a new version or set on_change="rebuild".'
        if is_pinned and self.on_change != "warn":
            warn(f"{what} This experiment stays on the records that it began with.")
        elif self.on_change == "error":
            raise DriftError(f'{what} {remedy} To use the cached records, set on_change="warn".')
        else:
            warn(f"{what} The cached records are used all the same. {remedy}")

    def _has_drifted(self, manifest: Manifest) -> bool:
        return bool(self.present.changes(manifest.fingerprint))


def check_ignored(factory: Callable[..., Any], ignore: Collection[str]) -> None:
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in ignore:
        if name not in parameters:
            raise UsageError(
                f"ignore= names {name!r}, but must name one of the factory's arguments: {list(parameters)}."
            )


def named_arguments(
    factory: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], ignore: Collection[str]
) -> dict[str, Any]:
    """By name, so that it makes no difference how they were passed. A `PART` among them is left out."""
    named: dict[str, Any] = {}
    while isinstance(factory, functools.partial):
        args, kwargs, factory = (*factory.args, *args), {**factory.keywords, **kwargs}, factory.func
    signature = inspect.signature(factory)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        hint = " With parts=, its first argument is the part." if any(arg is PART for arg in args) else ""
        raise UsageError(f"The factory cannot take these arguments: {error}.{hint}") from None
    bound.apply_defaults()
    for name, value in bound.arguments.items():
        named |= value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return {name: named[name] for name in sorted(named) if name not in ignore and named[name] is not PART}


def argument_tokens(named: Mapping[str, Any]) -> dict[str, str]:
    """The arguments that select a revision."""
    tokens = {name: token(value) for name, value in named.items()}
    for name in tokens.keys() - {"self", "cls", "context"}:
        for value in left_out(named[name])[:1]:
            # Data, or a way to make it, is very likely to matter. A client or a logger is not.
            matters = isinstance(value, Iterable) or callable(value) or callable(named[name])
            say(
                f"The factory's argument {name!r} holds a {type(value).__name__}, which has no stable "
                "value, so a call with another one gets the same cached dataset. If it affects the records, "
                f"pass plain values that describe it, or use another name. If not, pass ignore={name!r}.",
                logging.WARNING if matters else logging.INFO,
            )
    return {name: text for name, text in tokens.items() if text is not None}

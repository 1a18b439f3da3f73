"""One call of a dataset factory, and which stored revision may answer it."""

import functools
import inspect
import json
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from datalayer.building.writing import WriteOptions
from datalayer.errors import UsageError
from datalayer.format.manifest import Inputs
from datalayer.keys import DatasetKey
from datalayer.report import say
from datalayer.settings import Settings
from datalayer.stable_values import digest, left_out, token


@dataclass(frozen=True)
class Call:
    key: DatasetKey
    run: Callable[[], Any]
    arguments: dict[str, str]
    settings: Settings
    options: WriteOptions

    @functools.cached_property
    def id(self) -> str:
        """The same for calls that can differ only in their settings."""
        return digest(self.key.folder, json.dumps(self.arguments, sort_keys=True))

    def fits(self, inputs: Inputs) -> bool:
        """Whether running the factory now would be given what it was given then."""
        return inputs.arguments == self.arguments and all(
            self.settings.token(name) == value for name, value in inputs.settings.items()
        )

    def inputs(self, settings_read: Iterable[str]) -> Inputs:
        settings = {name: self.settings.token(name) for name in sorted(settings_read)}
        return Inputs(arguments=self.arguments, settings=settings)


def check_ignored(factory: Callable[..., Any], ignore: Collection[str]) -> None:
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in ignore:
        if name not in parameters:
            raise UsageError(
                f"ignore= names {name!r}, but must name one of the factory's arguments: {list(parameters)}."
            )


def argument_tokens(
    factory: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], ignore: Collection[str]
) -> dict[str, str]:
    """The arguments that select a revision. It makes no difference how they were passed."""
    named: dict[str, Any] = {}
    while isinstance(factory, functools.partial):
        args, kwargs, factory = (*factory.args, *args), {**factory.keywords, **kwargs}, factory.func
    signature = inspect.signature(factory)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    for name, value in bound.arguments.items():
        named |= value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    tokens = {name: token(value) for name, value in sorted(named.items()) if name not in ignore}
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

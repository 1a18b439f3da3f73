"""A decorated factory: its options, and its arguments by name."""

import difflib
import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from datalayer.base.arguments import size_in_bytes, whole_number
from datalayer.errors import UsageError
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import MAX_SHARD_BYTES, WriteOptions
from datalayer.revisions.drift import lookup
from datalayer.revisions.watching.buckets import is_url
from datalayer.revisions.watching.paths import normalized

PART = object()
ON_CHANGE = ("rebuild", "warn", "error")


@dataclass(frozen=True)
class FactoryOptions:
    key: DatasetKey
    write: WriteOptions
    on_change: str = "rebuild"
    sources: list[str] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)
    ignored: tuple[str, ...] = ()
    parts: list[Any] | None = None
    workers: int = 1


def checked_paths(option: str, paths: Any) -> list[str]:
    is_one = isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable)
    listed = [] if paths is None else [paths] if is_one else list(paths)
    for path in listed:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
            raise UsageError(f"{option} holds {path!r}, but must be a list of paths or bucket URLs.")
    return [
        text if is_url(text) else normalized(os.path.expanduser(text)) for text in map(os.fsdecode, listed)
    ]


def write_options(compression: str | None, shard_size: int | str) -> WriteOptions:
    if compression not in (None, "zstd"):
        raise UsageError(f'compression is {compression!r}, but must be "zstd" or None.')
    shard_bytes = whole_number("shard_size", size_in_bytes("shard_size", shard_size), 1, MAX_SHARD_BYTES)
    return WriteOptions(shard_bytes, compress=compression is not None)


def parameters_of(factory: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(factory).parameters)


def check_ignored(
    factory: Callable[..., Any], ignored: Collection[str], words: Collection[str] | None = None
) -> None:
    """`words` are those of all the code that it reaches. Without them, only a near miss is refused."""
    parameters = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    codes = [layer.__code__ for layer in lookup.layers(getattr(factory, "__func__", factory))]
    known = {*parameters, *os.environ, *(words or ())}.union(
        *({*lookup.all_names(code), *code.co_freevars, *lookup.texts_in(code)} for code in codes)
    )
    for name in ignored:
        is_known = isinstance(name, str) and known.issuperset(re.findall(r"\w+", name)[-1:] or [name])
        if not is_known and (
            words is not None or difflib.get_close_matches(str(name), parameters, cutoff=0.8)
        ):
            raise UsageError(
                f"ignore= names {name!r}, but must name one of the factory's arguments, {list(parameters)}, "
                "or a value or variable that its code reads. To leave out a path, use unwatched=."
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

"""What counts as an object's state. It is what pickling would keep, except where that is unstable."""

import copyreg
import inspect
import io
import mmap
import os
import re
import sys
import types
from collections.abc import Collection, ItemsView, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np

from datalayer.reading.refs import BaseRef
from datalayer.reading.source import RecordSource
from datalayer.revisions.drift.library_objects import is_memo, package_of, state_reader
from datalayer.revisions.drift.own_code import is_own
from datalayer.streaming.engine import StreamEngine
from datalayer.views.base import made_of

_CLIENT_PACKAGES = {
    *("logging", "threading", "_thread", "concurrent", "multiprocessing", "asyncio", "queue", "weakref"),
    *("socket", "ssl", "subprocess", "tqdm", "rich", "loguru", "structlog", "wandb", "_pytest"),
    *("boto3", "botocore", "requests", "urllib3", "httpx", "sqlalchemy", "py4j"),
}
_CLIENT_NAME = re.compile(r"(Client|(?<!Inference)Session|SparkContext|Connection|Logger|Writer|FileSystem)$")


def is_client(value: Any) -> bool:
    """Whether this is a way to reach or to report something, and no data."""
    kind = type(value)
    if kind is object or value is os.environ or value is sys.modules or inspect.isdatadescriptor(value):
        return True
    if isinstance(value, io.IOBase):
        return not isinstance(value, io.BytesIO | io.StringIO) and (value.closed or not value.readable())
    if state_reader(kind):
        return False
    library = [base for base in kind.__mro__ if not is_own(base)]
    if is_own(kind):
        members = getattr(value, "__dict__", {}).values()
        return bool(_CLIENT_NAME.search(kind.__name__)) and any(
            not is_own(type(member)) and is_client(member) for member in members
        )
    return any(package_of(base) in _CLIENT_PACKAGES or _CLIENT_NAME.search(base.__name__) for base in library)


def is_random_generator(value: Any) -> bool:
    return any(base.__name__ in ("Random", "RandomState", "Generator") for base in type(value).__mro__)


def of_dataset(value: Any) -> list[Any] | None:
    """What stands for a reference or a stream, whatever its class is called. None for other values."""
    if isinstance(value, BaseRef | RecordSource) and (value.revision is not None or made_of(value)):
        return [value.revision] if value.revision is not None else made_of(value)
    if isinstance(value, StreamEngine):
        span = value.first_span()
        return [
            value.ref,
            value.order.identity,
            span.start,
            span.stop,
            span.rank,
            span.world_size,
            value.with_position,
            *([value.seed, *(step.decisive_values() for step in value.chain.steps)] if value.chain else ()),
        ]
    return None


def of(value: Any, own_memos: Collection[str] | None) -> list[Any]:
    """The values that make up an object. Raises if it has no stable ones.

    `own_memos` is None for a library's object, whose memos are known by their names.
    """
    if isinstance(value, io.BytesIO | io.StringIO):
        return [value.getvalue()]
    if isinstance(value, KeysView | ValuesView | ItemsView):
        return [list(value)]
    if isinstance(value, types.MappingProxyType):
        return [dict(value)]
    if isinstance(value, np.dtype):
        return [str(value)]
    if isinstance(value, np.ma.MaskedArray):
        return [value.data, value.mask]
    if isinstance(value, Iterator) and own_memos is None:
        raise TypeError("an iterator")
    for base in type(value).__mro__:
        if read_state := state_reader(base):
            return read_state(value)
    return _as_pickled(value, own_memos)


def place_in_file(array: Any) -> list[Any] | None:
    """Where a read-only memory map lies. Its file is then watched, and not read at every call."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and whole.mode == "r"):
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return [whole.filename, offset, array.strides] if whole.filename else None


def _as_pickled(value: Any, own_memos: Collection[str] | None) -> list[Any]:
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        if own_memos is None or not hasattr(value, "__dict__"):
            raise
        reduced = (None, (), vars(value))
    if isinstance(reduced, str):
        return [reduced]
    pieces: list[Any] = [*reduced, None, None, None]
    _, arguments, state, items, pairs = pieces[:5]
    if type(state) is dict:
        # The order in which attributes were set is no part of an object.
        names = sorted((name for name in state if not is_memo(name, state[name], own_memos)), key=str)
        state = {name: state[name] for name in names}
    arguments = [argument for argument in arguments if argument is not type(value)]
    return [arguments, state or None if type(state) is dict else state, list(items or ()), dict(pairs or ())]

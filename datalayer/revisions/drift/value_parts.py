"""Splits a value into a digest of its own and the values inside it. Stored tokens depend on every step."""

import enum
import functools
import inspect
import itertools
import marshal
import os
import re
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from datalayer.revisions.drift import object_state, syntax
from datalayer.revisions.drift.lookup import wrapped
from datalayer.revisions.drift.own_code import is_own

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
# The last version of marshal that writes a value the same way whether or not it is shared or interned.
MARSHAL_VERSION = 2
_SHORT_ROW = 64
_LARGE_MAPPING_BYTES = 2**26
_OUTPUT_KEY = re.compile(
    r"(?i)(^|[_.-])(out|output|log|logs|logging|ckpt|checkpoints?|save|cache|runs?)([_.-]|dir|$)"
)


def names_an_output(key: Any) -> bool:
    """Whether a setting of this name, such as `output_dir`, says where a program writes."""
    return isinstance(key, str) and _OUTPUT_KEY.search(key) is not None


@dataclass
class Hashed:
    """A value's token, and what was met on the way."""

    token: str = ""
    left_out: list[Any] = field(default_factory=list)
    """Clients, loggers, locks and the like."""
    unstable: list[Any] = field(default_factory=list)
    """What holds data or behaviour but has no stable value: an iterator, an open file."""
    code: list[Any] = field(default_factory=list)
    """The user's functions and classes."""
    texts: list[Collection[Any]] = field(default_factory=list)
    """Collections whose strings may be paths."""
    has_absolute_path: bool = False
    has_random_state: bool = False
    has_stand_in: bool = False


@dataclass(frozen=True)
class HashOptions:
    rewrite_path: Callable[[str], str] = str
    stand_in: Callable[[Any], Any] = lambda value: value
    """What to hash in an object's place."""
    memos_of: Callable[[type], Collection[str]] = lambda cls: ()
    """The attributes that do not count in an instance of one of the user's classes."""
    with_closures: bool = True


class Splitter:
    """Serves one traversal, and notes in `found` what it meets."""

    def __init__(self, options: HashOptions) -> None:
        self._options, self.found = options, Hashed()

    def scalars(self, items: Collection[Any], may_be_paths: bool = True) -> bytes:
        if str in set(map(type, items)):
            if may_be_paths:
                self.found.texts.append(items)
            items = [self._path(item) if type(item) is str and item[:1] == "/" else item for item in items]
        return hash_bytes(marshal.dumps(list(items), MARSHAL_VERSION))

    def _path(self, text: str) -> str:
        if text.count("/") < 2:
            return text
        self.found.has_absolute_path = True
        return self._options.rewrite_path(text)

    def split(self, value: Any) -> tuple[bytes, Iterable[Any]]:
        """A digest of what is particular to a value itself, and the values that it holds."""
        kind = type(value)
        if kind in (list, tuple):
            return self._sequence(kind.__name__, value)
        if kind is dict:
            return self._dict(value)
        if kind in (set, frozenset):
            if set(map(type, value)) <= {str}:
                return self._sequence("set", sorted(value))
            return hash_bytes(b"set"), value
        if (other := self._options.stand_in(value)) is not value:
            self.found.has_stand_in = True
            return hash_bytes(b"stand-in"), [other]
        if isinstance(value, os.PathLike):
            return self.scalars([os.fsdecode(value)]), ()
        if isinstance(value, np.int64 | np.float64 | np.bool_ | np.str_):
            return self.scalars([value.item()]), ()
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._array(value)
        if kind in (bytearray, memoryview):
            return self.scalars([bytes(value)]), ()
        if isinstance(value, type | types.ModuleType | np.ufunc) or inspect.isroutine(value):
            return self._code(value)
        if wrapped(value) is not None and not is_own(kind):
            return hash_bytes(kind.__name__.encode()), [wrapped(value)]
        return self._object(value)

    def _sequence(self, name: str, items: Collection[Any]) -> tuple[bytes, Iterable[Any]]:
        kinds = set(map(type, items))
        if kinds <= SCALARS:
            return hash_bytes(name.encode() + self.scalars(items)), ()
        if len(kinds) == 1 and kinds <= {list, tuple, dict} and len(items) > _SHORT_ROW:
            # A table of short rows, in one go.
            lengths = list(map(len, items))
            if max(lengths) <= _SHORT_ROW:
                keys = list(itertools.chain.from_iterable(items))
                cells = list(itertools.chain.from_iterable(map(dict.values, items))) if dict in kinds else []
                if {*map(type, keys), *map(type, cells)} <= SCALARS:
                    return hash_bytes(f"{name} of {kinds.pop().__name__}".encode()), [lengths, keys, cells]
        return hash_bytes(name.encode()), items

    def _dict(self, value: dict[Any, Any]) -> tuple[bytes, Iterable[Any]]:
        keys, items = list(value), list(value.values())
        if len(keys) > _SHORT_ROW or not set(map(type, keys)) <= SCALARS:
            return hash_bytes(b"dict"), [keys, items]
        head = [self.scalars(keys, may_be_paths=False)]
        for place, key in enumerate(keys):
            if names_an_output(key) and isinstance(items[place], str | os.PathLike):
                head.append(self.scalars([os.fsdecode(items[place])], may_be_paths=False))
                items[place] = None
        return hash_bytes(b"".join(head)), [items]

    def _array(self, value: Any) -> tuple[bytes, Iterable[Any]]:
        array = np.asarray(value)
        head = f"{type(value) is array.dtype.type} {array.dtype} {array.shape}".encode()
        if array.dtype.names:  # The padding between its fields is arbitrary.
            return hash_bytes(head), [array[name] for name in array.dtype.names]
        if array.dtype.hasobject or array.dtype.kind == "T":
            return hash_bytes(head), [array.reshape(-1).tolist()]
        if array.nbytes > _LARGE_MAPPING_BYTES and (place := object_state.place_in_file(array)):
            return hash_bytes(head), place
        if array.dtype.kind == "U":
            self.found.texts.append(array.reshape(-1))
        hasher = xxhash.xxh3_128(head)
        for chunk in np.nditer(
            array, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=2**16
        ):
            hasher.update(np.ascontiguousarray(chunk).view(np.uint8).data)
        return hasher.digest(), ()

    def _code(self, value: Any) -> tuple[bytes, Iterable[Any]]:
        """Only what tells one function from another. The fingerprint follows the user's code itself."""
        if inspect.ismethod(value):
            return hash_bytes(b"method"), [value.__func__, value.__self__]
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
        owner = getattr(value, "__self__", None)
        inner = [None if inspect.ismodule(owner) else owner, wrapped(value)]
        if not is_own(value):
            # A library may move a class between its modules, and a script's name depends on how it is run.
            name = f"{str(getattr(value, '__module__', '')).partition('.')[0]} {name}"
        else:
            self.found.code.append(value)
        if isinstance(value, types.FunctionType):
            if is_own(value):
                node = syntax.find_definition(value) if value.__name__ == "<lambda>" else None
                name += syntax.syntax_token(node) if node else ""
                name += syntax.bytecode_token(value.__code__) if not node and "<lambda>" in name else ""
            if self._options.with_closures or not is_own(value):
                inner += [value.__defaults__, value.__kwdefaults__, *_captured(value)]
        return hash_bytes(name.encode(errors="surrogatepass")), inner

    def _object(self, value: Any) -> tuple[bytes, Iterable[Any]]:
        kind, found = type(value), self.found
        head = hash_bytes(kind.__name__.encode())
        if isinstance(value, enum.Enum):
            return head, [value.name, value.value]
        if isinstance(value, int | float):
            # A subclass may keep the way it was typed, and a factory may use that: "1.10" is not "1.1".
            return self.scalars([value.real, str(value)], may_be_paths=False), ()
        if isinstance(value, functools.partial):
            return head, [value.func, value.args, value.keywords]
        if (dataset := object_state.of_dataset(value)) is not None:
            return hash_bytes(b"dataset"), dataset
        if object_state.is_client(value):
            found.left_out.append(value)
            return hash_bytes(b"left out"), ()
        found.has_random_state |= object_state.is_random_generator(value)
        try:
            state = object_state.of(value, self._options.memos_of(kind) if is_own(kind) else None)
        except Exception:  # Users' objects raise whatever they like when they are pickled.
            matters = kind.__module__ != "builtins" or isinstance(value, Iterable)
            (found.unstable if matters else found.left_out).append(value)
            return hash_bytes(b"left out"), ()
        return head, [kind, *state] if is_own(kind) else state


def _captured(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # Not assigned yet.
            yield None


def hash_bytes(data: bytes) -> bytes:
    return xxhash.xxh3_128_digest(data)

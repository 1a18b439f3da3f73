"""What counts as an object's state. It is what pickling would keep, except where that is unstable.

No library is imported here. An object of one shows that it is loaded.
"""

import copyreg
import inspect
import io
import mmap
import os
import re
import sys
import types
from collections.abc import Callable, Collection, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from datalayer.reading.refs import BaseRef
from datalayer.reading.source import RecordSource
from datalayer.revisions.drift.own_code import is_own
from datalayer.streaming.engine import StreamEngine
from datalayer.views.base import made_of

_CLIENT_PACKAGES = {
    *("logging", "threading", "_thread", "concurrent", "multiprocessing", "asyncio", "queue", "weakref"),
    *("socket", "ssl", "subprocess", "tqdm", "rich", "loguru", "structlog", "wandb", "_pytest"),
    *("boto3", "botocore", "requests", "urllib3", "httpx", "sqlalchemy", "py4j"),
}
_CLIENT_NAME = re.compile(r"(Client|(?<!Inference)Session|SparkContext|Connection|Logger|Writer|FileSystem)$")
_MEMO_NAME = re.compile(r"(^|_)(cache|caches|memo)$|^_cached?_")
_NOT_STATE = {
    "_stop_words_id",  # A memory address, in scikit-learn's text vectorizers.
    "_sklearn_version",
    "_has_sorted_indices",  # SciPy's sparse matrices note these two when they are first asked.
    "_has_canonical_format",
}
# Where a tokenizer was loaded from, and what it notes as it is used.
_NOT_TOKENIZER_STATE = re.compile(
    r"name_or_path|_file$|_file_name$|files_loaded|is_local|local_files_only|_commit_hash|deprecation_warnings"
)


def is_client(value: Any) -> bool:
    """Whether this is a way to reach or to report something, and no data."""
    kind = type(value)
    if kind is object or value is os.environ or value is sys.modules or inspect.isdatadescriptor(value):
        return True
    if isinstance(value, io.IOBase):
        return not isinstance(value, io.BytesIO | io.StringIO) and (value.closed or not value.readable())
    if (_package(kind), kind.__name__) in _SPECIAL:
        return False
    library = [base for base in kind.__mro__ if not is_own(base)]
    if is_own(kind):
        members = getattr(value, "__dict__", {}).values()
        return bool(_CLIENT_NAME.search(kind.__name__)) and any(
            not is_own(type(member)) and is_client(member) for member in members
        )
    return any(_package(base) in _CLIENT_PACKAGES or _CLIENT_NAME.search(base.__name__) for base in library)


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
        if special := _SPECIAL.get((_package(base), base.__name__)):
            return special(value)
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


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0].removeprefix("tf_")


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
        names = sorted((name for name in state if not _is_memo(name, state[name], own_memos)), key=str)
        state = {name: state[name] for name in names}
    arguments = [argument for argument in arguments if argument is not type(value)]
    return [arguments, state or None if type(state) is dict else state, list(items or ()), dict(pairs or ())]


def _is_memo(name: Any, member: Any, own_memos: Collection[str] | None) -> bool:
    if name in _NOT_STATE or name in (own_memos or ()):
        return True
    is_container = isinstance(member, Mapping) or str(name).startswith("_")
    return own_memos is None and is_container and _MEMO_NAME.search(str(name)) is not None


def _frame(frame: Any) -> list[Any]:
    return [frame.columns, frame.index, *(_column(column) for _, column in frame.items())]


def _column(column: Any) -> list[Any]:
    if column.dtype.name == "category":
        categorical = column.array
        return [categorical.categories, categorical.ordered, categorical.codes]
    return [str(column.dtype), column.to_numpy() if isinstance(column.dtype, np.dtype) else column.tolist()]


def _tokenizer(tokenizer: Any) -> list[Any]:
    def kept(members: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: members[name]
            for name in sorted(members)
            if not _NOT_TOKENIZER_STATE.search(name) and not _is_memo(name, members[name], None)
        }

    state: dict[str, Any] = kept(vars(tokenizer)) | {"init_kwargs": kept(tokenizer.init_kwargs)}
    if hasattr(backend := state.get("_tokenizer", 0), "to_str"):
        # Each call sets the truncation and the padding anew. They come first, before the added tokens.
        state["_tokenizer"] = backend.to_str().partition('"added_tokens":')[2]
    if hasattr(model := state.get("sp_model", 0), "serialized_model_proto"):
        state["sp_model"] = model.serialized_model_proto()
    return [state]


def _layer(model: Any) -> list[Any]:
    """Keras pickles a zip file with a date in it, and numbers its names in the order of creation."""
    layers = list(model._flatten_layers())
    numbers = {layer.name: number for number, layer in enumerate(layers)}

    def unnamed(config: Any) -> Any:
        if isinstance(config, Mapping):
            return {
                key: unnamed(item) for key, item in config.items() if key not in ("name", "shared_object_id")
            }
        if isinstance(config, list | tuple):
            return [unnamed(item) for item in config]
        return numbers.get(config, config) if isinstance(config, str) else config

    state: list[Any] = [[weight.numpy() for weight in model.weights if hasattr(weight, "numpy")]]
    for layer in layers:
        members = {name: member for name, member in vars(layer).items() if name not in ("build", "call")}
        functions = [member for member in members.values() if inspect.isfunction(member) and is_own(member)]
        state += [type(layer), functions]
        if is_own(type(layer)):
            plain = (bool, int, float, str, list, tuple, dict, np.ndarray)
            state.append({k: v for k, v in members.items() if k[0] != "_" and isinstance(v, plain)})
            state[-1] = unnamed({k: v for k, v in state[-1].items() if k != "built"})
        elif not functions or type(layer).__name__ != "Lambda":
            state.append(unnamed(layer.get_config()))
        if hasattr(layer, "lookup_table"):
            state += [[str(word) for word in layer.get_vocabulary()], getattr(layer, "idf_weights", None)]
    return state


def _lookup_table(table: Any) -> list[Any]:
    keys, values = (column.numpy() for column in table.export())
    order = np.argsort(keys)
    return [keys[order], values[order], table._default_value]


def _torch_tensor(tensor: Any) -> list[Any]:
    """Its pickle holds the address of its storage."""
    flat = tensor.detach().cpu().to_dense().contiguous().reshape(-1)
    return [str(tensor.dtype), tuple(tensor.shape), flat.view(sys.modules["torch"].uint8).numpy()]


def _database(connection: Any) -> list[Any]:
    files = [row[2] for row in connection.execute("PRAGMA database_list")]
    return [files, [f"{file}-wal" for file in files]] if all(files) else [list(connection.iterdump())]


def _archive(path: str | None, *more: Any) -> list[Any]:
    """An open file that is read by name, and not in sequence. Its path is watched."""
    if path is None:
        raise TypeError("it has no path")
    return [path, *more]


def _unstable(value: Any) -> list[Any]:
    raise TypeError("it describes a computation, and not its result")


# By the top-level package and the name of a class, or of any of its bases.
_SPECIAL: dict[tuple[str, str], Callable[[Any], list[Any]]] = {
    ("pandas", "DataFrame"): _frame,
    ("pandas", "Series"): lambda series: [series.name, series.index, _column(series)],
    ("pandas", "Index"): lambda index: [list(index.names), _column(index)],
    ("transformers", "PreTrainedTokenizerBase"): _tokenizer,
    ("keras", "Layer"): _layer,
    ("keras", "Variable"): lambda variable: [variable.numpy()],
    ("tensorflow", "Variable"): lambda variable: [variable.numpy()],
    ("tensorflow", "EagerTensor"): lambda tensor: [tensor.numpy()],
    ("tensorflow", "StaticHashTable"): _lookup_table,
    ("tensorflow", "DatasetV2"): _unstable,
    ("pyspark", "DataFrame"): _unstable,
    ("sqlite3", "Connection"): _database,
    ("zipfile", "ZipFile"): lambda archive: _archive(archive.filename),
    ("numpy", "NpzFile"): lambda archive: _archive(archive.zip.filename),
    ("h5py", "HLObject"): lambda node: _archive(node.file.filename, node.name),
    ("torch", "Tensor"): _torch_tensor,
}

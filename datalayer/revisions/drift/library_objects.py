"""The state of those libraries' objects whose pickles are unstable, such as tables, models and tokenizers.

No library is imported here. An object of one shows that it is loaded.
"""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from datalayer.revisions.drift.own_code import is_own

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


def state_reader(kind: type) -> Callable[[Any], list[Any]] | None:
    """The function that gives the state of this very class, if it has one here."""
    return _STATE_READERS.get((package_of(kind), kind.__name__))


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0].removeprefix("tf_")


def is_memo(name: Any, member: Any, own_memos: Collection[str] | None) -> bool:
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
            if not _NOT_TOKENIZER_STATE.search(name) and not is_memo(name, members[name], None)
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
_STATE_READERS: dict[tuple[str, str], Callable[[Any], list[Any]]] = {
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

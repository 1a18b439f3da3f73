"""The trial's own modules as they were when the run began.

Each trial, restart and promotion imports them anew, perhaps days later. An edit must not change a paused
trial, nor let the trials of one search compete with different code.
"""

import ast
import linecache
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, resolve_name, spec_from_file_location
from pathlib import Path

from harness.job.spec import Code
from master_config import ExperimentConfig

log = logging.getLogger("harness")


def read_code(config: ExperimentConfig, model_dir: Path) -> Code:
    """The files that the entrypoint's import statements lead to. None of them is run."""
    code: dict[str, bytes] = {}
    seen: set[str] = set()
    waiting = _with_parents((config.entrypoint or "").partition(":")[0])
    while waiting:
        seen |= waiting
        found = {}
        for file in (file for module in waiting for file in _files_of(module)):
            with suppress(OSError):
                found[file] = (model_dir / file).read_bytes()
        code |= found
        waiting = imported_by(found) - seen
    return code


def imported_by(code: Code) -> set[str]:
    """Every dotted name in an import statement, and the packages above it."""
    names: list[str] = []
    for file, source in code.items():
        package = file.rpartition("/")[0].replace("/", ".")
        # The rank reports a broken file when it imports it.
        with suppress(SyntaxError, ValueError, ImportError):
            for node in ast.walk(ast.parse(source, file)):
                if isinstance(node, ast.Import):
                    names += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom):
                    module = resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{module}.{alias.name}" for alias in node.names]
    return {each for name in names for each in _with_parents(name)}


@contextmanager
def ignoring_edits(code: Code, model_dir: Path) -> Iterator[None]:
    """In the block, a module whose file is no longer as in `code` is imported from `code`."""
    finder = _Finder(code, model_dir)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for path in finder.replaced:
            linecache.cache.pop(path, None)


class _Finder:
    def __init__(self, code: Code, model_dir: Path) -> None:
        self._code, self._model_dir = code, model_dir
        self.replaced: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        file = next((each for each in _files_of(name) if each in self._code), None)
        if file is None or str(self._model_dir.joinpath(*name.split(".")[:-1])) not in (path or sys.path):
            return None
        source, location = self._code[file], str(self._model_dir / file)
        with suppress(OSError):
            if Path(location).read_bytes() == source:
                return None
        log.info(
            "%s differs from the code that this run began with, which it keeps until --resume.", location
        )
        # For tracebacks, AutoGraph and a factory's fingerprint. Without a time, the entry never expires.
        lines = [f"{line}\n" for line in decode_source(source).removesuffix("\n").split("\n")]
        linecache.cache[location] = (len(source), None, lines, location)
        self.replaced.add(location)
        return spec_from_file_location(name, location, loader=_Loader(name, location, source))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> Mapping[str, object]:
        """Without these, Python neither reads nor writes the file's cached bytecode."""
        raise OSError


def _files_of(module: str) -> tuple[str, str]:
    """In the order in which Python prefers them."""
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"


def _with_parents(name: str) -> set[str]:
    parts = name.split(".")
    return {".".join(parts[:count]) for count in range(1, len(parts) + 1)} if all(parts) else set()

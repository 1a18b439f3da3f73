"""The folders that a factory's paths are relative to, so that a moved checkout is no change."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


@dataclass(frozen=True)
class Anchors:
    code: str
    """The folder of the factory's file."""
    checkout: str
    user: str

    @classmethod
    def of(cls, code_file: str | None) -> "Anchors":
        code = Path(code_file).absolute().parent if code_file and os.path.isfile(code_file) else Path.cwd()
        checkout = next((folder for folder in (code, *code.parents) if (folder / ".git").exists()), code)
        return cls(str(code), str(checkout), os.path.expanduser("~"))

    def fixed_spelling(self, path: str) -> str:
        """A spelling that is the same on any machine, for data that moves only if it is in the checkout."""
        for mark, folder in (("<checkout>", self.checkout), ("~", self.user)):
            if folder != "/" and is_within(path, folder):
                return mark + path[len(folder) :]
        return path

    def relative_spelling(self, path: str) -> str:
        """Likewise, for data beside the checkout that moves with it."""
        folder, _, name = path.rpartition("/")
        return f"{_relative(folder, self.code)}\0{name}"


@functools.lru_cache(maxsize=1024)
def _relative(folder: str, start: str) -> str:
    return os.path.relpath(folder.replace("\0", ""), start)

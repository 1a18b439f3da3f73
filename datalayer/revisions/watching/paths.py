"""Which paths are watched: not those of the system, of installed packages, of caches or of storages."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterable

import platformdirs

from datalayer.revisions.drift.anchors import Anchors, is_within
from datalayer.revisions.drift.own_code import INSTALL_FOLDERS

_SYSTEM = [
    *("/proc", "/sys", "/dev", "/etc", "/run", "/var/run", "/var/cache", "/bin", "/sbin", "/lib", "/lib64"),
    *(f"/usr/{local}{name}" for local in ("", "local/") for name in ("bin", "sbin", "lib", "lib64", "share")),
    *("/usr/include", "/usr/libexec", "/usr/local/cuda"),
]
_DATA_IN_SYSTEM = ["/dev/shm", "/run/media"]
# These name caches, and files of keys that are renewed.
_VARIABLES = (
    *(
        "HF_HOME",
        "HF_HUB_CACHE",
        "HF_DATASETS_CACHE",
        "TORCH_HOME",
        "KERAS_HOME",
        "GOOGLE_APPLICATION_CREDENTIALS",
    ),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
)
_SKIPPED_NAMES = {"__pycache__", ".git", *INSTALL_FOLDERS}
_BUILD_FOLDERS = ("manifests", "builds", "leases")


def normalized(path: str) -> str:
    """A path as it is recorded. A relative one stays so: it means the working directory of each call."""
    if "//" not in path and "./" not in path and not path.endswith(("/", ".")):
        return path or "."
    return os.path.normpath(path) if ".." not in path.split("/") else path.rstrip("/")


def split(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    return folder or slash or ".", name


def join(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder.rstrip('/')}/{name}"


def is_placeholder(name: str) -> bool:
    """Whether this is a file such as `.gitkeep`, which a checkout has even where the data is absent."""
    return name.startswith((".", "README", "LICENSE"))


class PathRules:
    """`unwatched` are the user's and the host's own exceptions."""

    def __init__(self, anchors: Anchors, unwatched: Iterable[str], outputs: Iterable[str]) -> None:
        self.anchors, self._cwd = anchors, os.getcwd()
        self._unwatched = {self.absolute(path) for path in unwatched}
        self._outputs = {path for path in map(self.absolute, outputs) if not self.holds_the_program(path)}
        self._known_results: dict[str, bool] = {}

    def absolute(self, path: str) -> str:
        return (
            path.rstrip("/")
            if "://" in path
            else os.path.normpath(os.path.join(self._cwd, os.path.expanduser(path)))
        )

    def holds_the_program(self, folder: str) -> bool:
        """Whether a folder holds the program itself, or is one such as `/`. It is never watched whole."""
        folder = self.absolute(folder)
        inner = (self.anchors.code, self.anchors.user, self._cwd, "/tmp")
        return any(is_within(each, folder) for each in inner)

    def is_unwatched(self, path: str) -> bool:
        """Whether the user or the host has left it out."""
        left_out = self._unwatched | self._outputs
        return bool(left_out) and any(is_within(self.absolute(path), each) for each in left_out)

    def names_left_out(self, folder: str) -> set[str]:
        folder = self.absolute(folder) if self._unwatched or self._outputs else ""
        return {name for parent, name in map(split, self._unwatched | self._outputs) if parent == folder}

    def watches(self, folder: str) -> bool:
        if folder not in self._known_results:
            self._known_results[folder] = not self.is_unwatched(folder) and not self._is_system(
                self.absolute(folder)
            )
        return self._known_results[folder]

    def watches_file(self, path: str) -> bool:
        folder, name = split(path)
        if not self.watches(folder) or name in self.names_left_out(folder):
            return False
        is_setting = name.startswith(".") and self.absolute(folder) == self.anchors.user
        return not is_setting and path not in self._watched_folders

    def watches_entry(self, folder: str, name: str) -> bool:
        """For a name in a watched folder."""
        path = join(folder, name)
        if name in _SKIPPED_NAMES or self.is_unwatched(path):
            return False
        return not os.path.isdir(path) or (self.watches(path) and not _is_of_a_storage(path))

    def _is_system(self, folder: str) -> bool:
        if not _SKIPPED_NAMES.isdisjoint(folder.split("/")):
            return True
        nearest = max(
            (each for each in self._watched_folders if is_within(folder, each)), key=len, default="/"
        )
        in_home = is_within(folder, self.anchors.user) and len(nearest) <= len(self.anchors.user)
        if in_home and folder[len(self.anchors.user) :].startswith("/."):
            return True
        return not self._watched_folders.get(nearest, True)

    @functools.cached_property
    def _watched_folders(self) -> dict[str, bool]:
        """Whether what lies below a folder is watched. The nearest one decides."""
        environments = [
            prefix
            for prefix in (sys.prefix, sys.base_prefix)
            if any(os.path.exists(f"{prefix}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
        ]
        caches = [platformdirs.user_cache_dir(), *filter(None, map(os.environ.get, _VARIABLES))]
        skipped = [*_SYSTEM, sysconfig.get_path("stdlib"), *environments, *caches]
        watched = [*_DATA_IN_SYSTEM, self.anchors.checkout, self._cwd]
        return dict.fromkeys(map(self.absolute, skipped), False) | dict.fromkeys(watched, True)


def _is_of_a_storage(folder: str, depth: int = 0) -> bool:
    """Whether this is a storage, or a dataset's name in one. Its first few folders tell."""
    try:
        with os.scandir(folder) as entries:
            first = [entry for entry, _ in zip(entries, range(6), strict=False)]
    except OSError:
        return False
    if not all(entry.is_dir() for entry in first):
        return False
    if depth >= 2 and any(entry.name in _BUILD_FOLDERS for entry in first):
        return True
    return depth < 3 and bool(first) and all(_is_of_a_storage(entry.path, depth + 1) for entry in first)

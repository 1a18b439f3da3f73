"""Tells the user's own code from installed packages."""

import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

OUR_PACKAGES = {"datalayer", "harness", "master_config"}
INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def is_own(value: Any) -> bool:
    """Whether a function, class or module is the user's."""
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    if str(name).partition(".")[0] in OUR_PACKAGES:
        return False
    if name == "builtins":
        return False
    if isinstance(value, types.FunctionType):
        return is_own_file(value.__code__.co_filename)
    if isinstance(value, type) and name not in sys.modules:  # Its file was run, and not imported.
        functions = [member for member in vars(value).values() if isinstance(member, types.FunctionType)]
        return any(map(is_own, functions))
    names = vars(value if isinstance(value, types.ModuleType) else sys.modules.get(str(name), types))
    place = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
    return name == "__main__" or (isinstance(place, str) and is_own_file(place))


def import_if_own(module: str, name: str | None, package: str | None) -> Any:
    """What an import inside a function binds, or None. A `name` of "" asks for the top-level package.

    It is imported now, since a fingerprint must not depend on whether the function has run yet.
    """
    try:
        full = importlib.util.resolve_name(module, package)
        top = full.partition(".")[0]
        spec = importlib.util.find_spec(top)
        place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        if top in OUR_PACKAGES or not place or not os.path.exists(place) or not is_own_file(place):
            return None
        found = importlib.import_module(full)
        if not name:
            return found if name is None else sys.modules[top]
        return getattr(found, name) if hasattr(found, name) else importlib.import_module(f"{full}.{name}")
    except Exception:  # The function raises it again, with its traceback, if it ever gets that far.
        return None


@functools.cache
def is_own_file(name: str) -> bool:
    path = Path(name)
    if name.startswith("<frozen") or not INSTALL_FOLDERS.isdisjoint(path.parts):
        return False
    return not path.is_relative_to(sysconfig.get_path("stdlib"))

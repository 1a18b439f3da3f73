"""The trial's own Python files, which a checkpoint carries so that it can be loaded anywhere."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from datalayer.revisions.drift.own_code import INSTALL_FOLDERS, OUR_PACKAGES
from harness.job.spec import Code


def imported_sources(model_dir: Path, known: Code) -> dict[str, bytes]:
    """The modules imported so far from `model_dir`, by path. The folder may also hold terabytes of data.

    A file that is in `known` is not read again.
    """
    sources = {}
    for name, module in list(sys.modules.items()):
        # Not getattr, which would make a lazy module load itself.
        with suppress(AttributeError, KeyError, TypeError, ValueError, OSError):
            file = os.fspath(object.__getattribute__(module, "__dict__")["__file__"])
            if model_dir.name not in file:  # There are thousands of modules, and a Path is slow to make.
                continue
            path = Path(file)
            parts = path.relative_to(model_dir).parts
            is_own = name.partition(".")[0] not in OUR_PACKAGES and INSTALL_FOLDERS.isdisjoint(parts)
            if is_own and path.suffix == ".py" and ".." not in parts:
                file = "/".join(parts)
                sources[file] = known[file] if file in known else path.read_bytes()
    return sources

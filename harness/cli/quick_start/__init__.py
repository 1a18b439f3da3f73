"""The trial that `harness init` writes. Its files lie beside this one, so that a wheel has them."""

import os
from importlib import resources
from pathlib import Path

from harness.errors import UsageError


def write_quick_start(folder: Path) -> tuple[Path, Path]:
    """The model's file and the experiment file. Writes neither if one exists."""
    files = folder / "model_def.py", folder / "const.yaml"
    if existing := [str(file) for file in files if os.path.lexists(file)]:
        raise UsageError(f"this would overwrite {' and '.join(existing)}. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            with file.open("xb") as stream:
                stream.write(resources.files(__name__).joinpath(file.name).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    return files

"""The trials that `harness init` writes. Their files lie beside this one, so that a wheel has them."""

import os
from importlib import resources
from pathlib import Path

from harness.errors import UsageError

_KERAS_HINT = b"  # for more with Keras, first run: harness install-horovod"


def write_quick_start(folder: Path, for_pytorch: bool) -> tuple[Path, Path]:
    """The model's file and the experiment file. Writes neither if one exists."""
    files = folder / "model_def.py", folder / "const.yaml"
    sources = "pytorch_trial.py" if for_pytorch else "keras_trial.py", "const.yaml"
    if existing := [str(file) for file in files if os.path.lexists(file)]:
        raise UsageError(f"this would overwrite {' and '.join(existing)}. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, source in zip(files, sources, strict=True):
            with file.open("xb") as stream:
                content = resources.files(__name__).joinpath(source).read_bytes()
                stream.write(content.replace(_KERAS_HINT, b"") if for_pytorch else content)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    return files

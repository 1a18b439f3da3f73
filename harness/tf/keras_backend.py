"""Refuses a Keras backend other than TensorFlow, without waiting for Keras to load."""

import importlib.metadata
import json
import os
import sys
from pathlib import Path

from harness.errors import ExperimentError


def require_tensorflow_backend() -> None:
    """A trial's step is a TensorFlow graph, and on another backend it never ends."""
    backend, source = _chosen_backend()
    if backend != "tensorflow" and _keras_has_backends():
        raise ExperimentError(
            f"the Keras backend is {backend} ({source}), but trials and their contexts need tensorflow. "
            "Set KERAS_BACKEND=tensorflow before Keras is imported. To train on another backend, give "
            "model.fit a datalayer stream's batches()."
        )


def _chosen_backend() -> tuple[str, str]:
    """Looks where Keras does, in the same order."""
    variable = os.environ.get("KERAS_BACKEND")
    if loaded := getattr(sys.modules.get("keras"), "backend", None):
        backend = loaded.backend()
        return backend, "from KERAS_BACKEND" if backend == variable else "as Keras was loaded"
    if variable:
        return variable, "from KERAS_BACKEND"
    home = os.path.expanduser("~")
    folder = os.environ.get("KERAS_HOME", Path(home if os.access(home, os.W_OK) else "/tmp", ".keras"))
    path = Path(folder, "keras.json").expanduser()
    try:
        return json.loads(path.read_bytes())["backend"], f"from {path}"
    except (OSError, ValueError, KeyError, TypeError):
        return "tensorflow", "the default"


def _keras_has_backends() -> bool:
    """Keras 2 runs on TensorFlow whatever the settings say."""
    try:
        return not importlib.metadata.version("keras").startswith("2.")
    except importlib.metadata.PackageNotFoundError:
        return False

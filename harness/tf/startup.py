"""Loading TensorFlow without its start-up messages."""

import gc
import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from datalayer.errors import explain_missing
from harness.errors import HarnessError
from harness.tf.keras_backend import require_tensorflow_backend


def require_tensorflow(purpose: str, requirement: str = "tensorflow", extra: str = "tensorflow") -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise HarnessError(explain_missing(purpose, requirement, extra))
    require_tensorflow_backend()


def import_tensorflow() -> Any:
    require_tensorflow("a trial")
    with _stderr_only_on_error(), _without_garbage_collection():
        return importlib.import_module("tensorflow")


def load_tensorflow() -> None:
    """Imports TensorFlow and finds its devices."""
    tf = import_tensorflow()
    with _stderr_only_on_error():
        for gpu in tf.config.list_physical_devices("GPU"):
            with suppress(RuntimeError):  # The trial's module was imported first, and has used the GPU.
                tf.config.experimental.set_memory_growth(gpu, True)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """What TensorFlow's import creates lives until the end. Searching it for garbage takes over a second."""
    if "tensorflow" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def _stderr_only_on_error() -> Iterator[None]:
    """`TF_CPP_MIN_LOG_LEVEL=0` shows what TensorFlow prints as it loads."""
    # Some lines are written from C++ before TensorFlow reads its log level, so redirect the descriptor.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") in ("0", "1"):
        yield
        return
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)

"""Says how to get a TensorFlow that still has Estimator."""

import shlex
import sys

from harness.errors import HarnessError
from harness.tf.startup import require_tensorflow

_LAST_PYTHON = (3, 11)
_REQUIREMENT = "'tensorflow>=2.15,<2.16'"


def require_estimator() -> None:
    require_tensorflow("harness.estimator", _REQUIREMENT, "estimator")
    import tensorflow as tf

    if not hasattr(tf, "estimator"):
        raise HarnessError(explain_absence(tf.__version__, sys.executable, sys.version_info[:2]))


def explain_absence(tensorflow_version: str, python: str, python_version: tuple[int, int]) -> str:
    found = f"found TensorFlow {tensorflow_version}, but an Estimator trial needs 2.15, the last to have it."
    if python_version > _LAST_PYTHON:
        python = "python3.11"
        found += " That release needs Python 3.11 or earlier, so install this package there too."
    python = shlex.quote(python)
    return (
        f"{found} Run `{python} -m pip install {_REQUIREMENT}` (the [estimator] extra), best in an "
        f"environment of its own, and for several slots `{python} -m harness install-horovod`."
    )

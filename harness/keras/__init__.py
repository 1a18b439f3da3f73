"""Trials that train a Keras model."""

from harness.tf.startup import require_tensorflow

require_tensorflow("harness.keras")

from harness.keras import callbacks  # noqa: E402
from harness.keras.callbacks import TFKerasTensorBoard  # noqa: E402
from harness.keras.context import TFKerasTrialContext  # noqa: E402
from harness.keras.trial import InputData, SequenceAdapter, TFKerasTrial  # noqa: E402

__all__ = [
    "InputData",
    "SequenceAdapter",
    "TFKerasTensorBoard",
    "TFKerasTrial",
    "TFKerasTrialContext",
    "callbacks",
]

"""Trials that train a Keras model."""

from harness.keras import callbacks
from harness.keras.callbacks import TFKerasTensorBoard
from harness.keras.context import TFKerasTrialContext
from harness.keras.trial import InputData, SequenceAdapter, TFKerasTrial

__all__ = [
    "InputData",
    "SequenceAdapter",
    "TFKerasTensorBoard",
    "TFKerasTrial",
    "TFKerasTrialContext",
    "callbacks",
]

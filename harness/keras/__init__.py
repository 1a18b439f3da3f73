"""Trials that train a Keras model."""

from harness.keras.context import TFKerasTrialContext
from harness.keras.trial import TFKerasTrial

__all__ = ["TFKerasTrial", "TFKerasTrialContext"]

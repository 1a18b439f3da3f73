"""A model whose weights changed as its trial ended, as `restore_best_weights` and `use_ema` make them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from harness.job.metrics import Metrics
from harness.keras.callback_runner import CallbackRunner
from harness.keras.loading import save_final_weights
from harness.keras.validation import Validator
from harness.keras.versions import weights_of


@dataclass(frozen=True)
class FinalWeights:
    model: Any
    validator: Validator

    def save(self, folder: Path) -> None:
        save_final_weights(self.model, folder)

    def validate(self) -> Metrics:
        # The trial's callbacks have had their on_train_end.
        return self.validator.run(CallbackRunner([], self.model, is_chief=False, events_dir=None))


def weights_digest(model: Any) -> str:
    digest = xxhash.xxh3_128()
    for weight in weights_of(model):
        digest.update(np.asarray(weight.numpy()).tobytes())
    return digest.hexdigest()


def has_nan(model: Any) -> bool:
    # Only NaN differs from itself, and this works for every dtype.
    return any(np.any(values != values) for values in (weight.numpy() for weight in weights_of(model)))

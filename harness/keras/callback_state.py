"""What a checkpoint keeps of a callback."""

import pickle
from typing import Any

import keras

from harness.errors import HarnessError
from harness.keras.callbacks import EarlyStopping, ReduceLROnPlateau, TensorBoard

# What changes during training. Settings such as `patience` come from the trial's code.
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    keras.callbacks.EarlyStopping: ("wait", "stopped_epoch", "best", "best_weights", "best_epoch"),
    keras.callbacks.ReduceLROnPlateau: ("wait", "best", "cooldown_counter"),
    keras.callbacks.ModelCheckpoint: ("best", "epochs_since_last_save"),
    keras.callbacks.CSVLogger: ("keys",),
    keras.callbacks.History: ("epoch", "history"),
    keras.callbacks.TensorBoard: ("_global_train_batch",),
    EarlyStopping: ("validations",),
    ReduceLROnPlateau: ("validations",),
    TensorBoard: ("reports",),
}


def keys_for(callbacks: list[Any]) -> list[str]:
    """By class and not by position, so that a callback may be added or removed before a resume."""
    names = [type(callback).__name__ for callback in callbacks]
    return [f"{name}/{names[:index].count(name)}" for index, name in enumerate(names)]


def dump_state(callback: Any) -> bytes:
    names = [name for kind, known in _ATTRIBUTES.items() if isinstance(callback, kind) for name in known]
    attributes = {name: getattr(callback, name) for name in names if hasattr(callback, name)}
    own = callback.get_state() if _keeps_own_state(callback) else None
    try:
        return pickle.dumps((attributes, own))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise HarnessError(
            f"{type(callback).__name__}.get_state returned something that cannot be pickled ({error}). "
            "Return plain values, such as a dict of numbers and arrays."
        ) from None


def load_state(callback: Any, dumped: bytes) -> bool:
    """Returns whether the callback had state of its own."""
    attributes, own = pickle.loads(dumped)
    for name, value in attributes.items():
        setattr(callback, name, value)
    if own is not None and _keeps_own_state(callback):
        callback.load_state(own)
    return own is not None


def own_part(dumped: bytes) -> bytes:
    """A dumped state without what Keras's callbacks remember of the trial's epochs."""
    return pickle.dumps(({}, pickle.loads(dumped)[1]))


def _keeps_own_state(callback: Any) -> bool:
    return hasattr(callback, "get_state") and hasattr(callback, "load_state")

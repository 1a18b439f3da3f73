"""Compares what a run has saved of its settings with what they are now."""

from collections.abc import Mapping
from typing import Any

from master_config.sections.fields import FLAGS
from master_config.sections.masking import could_be_same


def align_saved(now: Any, saved: Any) -> Any:
    """A copy of `saved` that takes the value from `now` wherever the two may be equivalent.

    Either may have a mask where the other has a secret, and a saved `no` is now written `false`.
    """
    if isinstance(saved, Mapping) and isinstance(now, Mapping):
        return {key: align_saved(now.get(key), value) for key, value in saved.items()}
    if isinstance(saved, list) and isinstance(now, list):
        return [*map(align_saved, now, saved), *saved[len(now) :]]
    is_same_switch = isinstance(saved, str) and isinstance(now, bool) and FLAGS.get(saved.lower()) is now
    return now if is_same_switch or could_be_same(saved, now) else saved

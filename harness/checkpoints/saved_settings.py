"""Compares what a run has saved of its settings with what they are now."""

from collections.abc import Mapping
from typing import Any

from master_config.sections.fields import FLAGS
from master_config.sections.masking import could_be_same


def in_terms_of(now: Any, saved: Any) -> Any:
    """`saved`, with the values of `now` wherever the two may mean the same.

    Either may have a mask where the other has a secret, and a saved `no` is now written `false`.
    """
    if isinstance(saved, Mapping) and isinstance(now, Mapping):
        return {key: in_terms_of(now.get(key), value) for key, value in saved.items()}
    if isinstance(saved, list) and isinstance(now, list):
        return [*map(in_terms_of, now, saved), *saved[len(now) :]]
    is_same_switch = isinstance(saved, str) and isinstance(now, bool) and FLAGS.get(saved.lower()) is now
    return now if is_same_switch or could_be_same(saved, now) else saved

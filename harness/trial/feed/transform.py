"""A cache decorator's `transform`: the user's function from the trial's stream to a mapped one."""

from collections.abc import Callable
from typing import Any

from datalayer import Stream
from harness.errors import HarnessError
from harness.trial.feed.source import TrialStream

Transform = Callable[[Stream], Stream]

_EXAMPLE = "For example: transform=lambda stream: stream.map(function_of_a_record)"


def check_transform(transform: Transform | None) -> Transform | None:
    if transform is not None and not callable(transform):
        raise HarnessError(
            f"transform is {_kind(transform)}, but must be a function from stream to stream. {_EXAMPLE}"
        )
    return transform


def transformed(stream: TrialStream, transform: Transform) -> TrialStream:
    """Only a stream that comes from `stream` has the trial's order, and can be shared out and resumed."""
    try:
        result = transform(stream)
    except (TypeError, AttributeError) as error:
        if type(stream).__name__ not in str(error):
            raise
        raise HarnessError(
            f"transform failed on its argument ({error}). It gets a stream, which has map, random_map and "
            f"decode_images, and not a record or a tf.data.Dataset. {_EXAMPLE}"
        ) from error
    if not isinstance(result, Stream):
        raise HarnessError(
            f"transform returned {_kind(result)}, but must return a stream: the result of map, random_map or "
            f"decode_images. Batch what the decorated function returns, and not in transform. {_EXAMPLE}"
        )
    if not isinstance(result, TrialStream) or result.order is not stream.order:
        raise HarnessError(
            "transform returned a stream that was not made from the one that it got, so the harness could "
            "not share it among ranks or resume it. Call only map, random_map and decode_images on that one. "
            "To read other records, such as ref.filter(...) or ref.pack(...), let the factory return them."
        )
    return result


def _kind(value: Any) -> str:
    return "None" if value is None else f"an object of type {type(value).__name__}"

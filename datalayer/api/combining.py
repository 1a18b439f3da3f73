"""The public functions that make one dataset of several."""

from collections.abc import Iterable, Sequence
from typing import Any

from datalayer.api.ref import DataRef, ViewRef
from datalayer.base.arguments import bounded_list
from datalayer.errors import UsageError
from datalayer.reading.refs import source_of
from datalayer.reading.source import RecordSource
from datalayer.views.concat import Concatenation
from datalayer.views.descriptions import made_by
from datalayer.views.mix import Mixture


def concat(refs: Sequence[DataRef]) -> DataRef:
    """The records of several datasets, one after the other. Nothing is copied.

    everything = datalayer.concat([january, february])
    """
    sources = _sources("concat", refs)
    return ViewRef(made_by(Concatenation(sources), "concat", sources))


def mix(refs: Sequence[DataRef], weights: Sequence[float] | None = None) -> DataRef:
    """The records of several datasets, in proportion to `weights`, or in equal numbers. Nothing is copied.

    An epoch has every record at least once, so datasets that are small for their weight repeat in it. A
    shuffled stream uses each dataset up before any of its records comes again.

        both = datalayer.mix([web, books], weights=[3, 1])  # Three of four records are from `web`.
    """
    sources = _sources("mix", refs)
    return ViewRef(made_by(Mixture(sources, weights), "mix", sources, weights=weights))


def _sources(function: str, refs: Any) -> list[RecordSource]:
    is_list = isinstance(refs, Iterable) and not isinstance(refs, DataRef)
    listed = bounded_list(f"{function}()'s argument", refs) if is_list else []
    if not listed or not all(isinstance(ref, DataRef) for ref in listed):
        kinds = (
            [type(ref).__name__ for ref in listed] if isinstance(refs, list | tuple) else type(refs).__name__
        )
        raise UsageError(
            f"{function}() got {kinds}, but needs a list of DataRefs, as a storage gives them. In a trial, "
            "get them from context.experimental.storage."
        )
    return list(map(source_of, listed))

"""The step of `decode_images`: finds the encoded image in a record, and puts its pixels in its place."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from datalayer.base.threads import own_cores
from datalayer.errors import RecordError, UsageError
from datalayer.records.nesting import describe_path
from datalayer.records.spec import Schema
from datalayer.records.values import Array
from datalayer.streaming.ranks import loader_worker
from datalayer.streaming.transforms.base import Transform

if TYPE_CHECKING:  # It imports the image libraries, which are optional.
    from datalayer.streaming.transforms.images import ImageDecoder

_MAX_DEFAULT_THREADS = 16


class DecodeImages(Transform):
    name = "decode_images"

    def __init__(self, field: str | int | None, decoder: "ImageDecoder", threads: int | None) -> None:
        super().__init__(1 if threads is None else threads)
        self._shares_the_cores = threads is None
        if not (field is None or isinstance(field, str | int)):
            raise UsageError(
                f"The field is {field!r:.100}, but must be one key. Call decode_images() for each."
            )
        self._field, self._decoder, self.draws = field, decoder, decoder.is_random
        self.path = f"[{field}]" if isinstance(field, int) else field or ""
        self.out_shape = (*decoder.size, 3) if decoder.size else None

    @property
    def threads(self) -> int:
        if not self._shares_the_cores:
            return super().threads
        # A DataLoader's workers are there to use the other cores.
        if loader_worker():
            return 1
        return min(own_cores(), _MAX_DEFAULT_THREADS)

    def check(self, schema: Schema) -> None:
        """Raise at once if records of this schema have no encoded image there."""
        fields = dict(zip(schema.paths, schema.fields, strict=True))
        found = fields.get(self.path) or fields.get(f"{self.path}.bytes")
        is_inside_an_object = any(
            field.dtype == "object" and self.path.startswith(path) for path, field in fields.items()
        )
        if is_inside_an_object or (found and (found.dtype, found.shape) == ("bytes", ())):
            return
        usable = [
            path or None for path, field in fields.items() if (field.dtype, field.shape) == ("bytes", ())
        ]
        problem = f"{describe_path(self.path)} is {found}" if found else f"there is no field {self._field!r}"
        remedy = f"Choose from {usable}" if usable else f"Store the files' bytes: the spec is {schema.spec}"
        raise UsageError(f"decode_images() needs the bytes of image files, but {problem}. {remedy}.")

    def apply(self, record: Any, rng: np.random.Generator | None, out: Array | None) -> Any:
        return self._replaced(record, self._field, rng, out)

    def decisive_values(self) -> list[Any]:
        return [self.name, self._field, repr(self._decoder)]

    def _replaced(self, value: Any, key: Any, rng: np.random.Generator | None, out: Array | None) -> Any:
        if key is None:
            # Hugging Face keeps an image as {"bytes": ..., "path": ...}.
            data = value.get("bytes") if isinstance(value, Mapping) else value
            if not isinstance(data, bytes):
                found = "None" if data is None else f"of type {type(data).__name__}"
                raise RecordError(f"{describe_path(self.path)} is {found}, but must be an image file's bytes")
            return self._decoder.decode(data, rng, out)
        keys = list(value) if isinstance(value, Mapping) else []
        if isinstance(value, tuple):
            keys = list(getattr(value, "_fields", range(len(value))))
        first, rest = (key, None) if key in keys else (*str(key).split(".", 1), None)[:2]
        if first not in keys:
            raise RecordError(f"there is no field {self._field!r} among {keys}")
        if isinstance(value, Mapping):
            return {**value, first: self._replaced(value[first], rest, rng, out)}
        items, place = list(value), keys.index(first)
        items[place] = self._replaced(items[place], rest, rng, out)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)

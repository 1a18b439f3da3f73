"""The schemas of a dataset's shards. Those that were written before it widened have narrower ones."""

import threading

from datalayer.base.threads import reset_after_fork
from datalayer.format.manifest import Manifest
from datalayer.format.shard_header import ShardHeader, parse_schema
from datalayer.records.casting import may_have_widened, same_bytes


class ShardSchemas:
    """`shaped[0]` is the dataset's, and stands for every schema whose bytes fit it."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self.shaped = [manifest.shaped_schema]
        self._numbers: dict[str | None, int] = {}
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def number_of(self, header: ShardHeader) -> int:
        """A place in `shaped`. Raises ValueError if the shard does not fit the manifest."""
        with self._lock:
            if header.record not in self._numbers:
                self._numbers[header.record] = self._add(header.record)
        shaped = self.shaped[self._numbers[header.record]]
        if len(header.columns) != 2 * len(shaped.common_shapes):
            raise ValueError("it holds other records than the manifest says")
        for field, width in shaped.widths.items():
            if (header.columns[2 * field].width, header.columns[2 * field].repeated) != (width, False):
                raise ValueError(f"its column {2 * field} has the wrong size")
        return self._numbers[header.record]

    def _add(self, text: str | None) -> int:
        shaped = self._manifest.bare_schema if text is None else parse_schema(text)
        if shaped is None or same_bytes(shaped, self.shaped[0]):
            return 0
        if not may_have_widened(shaped, self.shaped[0]):
            raise ValueError("its columns have the wrong size or type for the manifest's spec")
        self.shaped.append(shaped)
        return len(self.shaped) - 1

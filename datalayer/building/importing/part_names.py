"""Names the part of each file. Its records keep their sides of a split for as long as it keeps its name."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from datalayer.base.hashing import digest
from datalayer.building.importing import text_tables
from datalayer.format.part_table import PartTable
from datalayer.format.paths import DatasetKey
from datalayer.revisions.listed_parts import part_id, stamp_number
from datalayer.sources.files.listing import File, unique_names
from datalayer.stores.base import Store


class PartLocations:
    """Where the file of each part was at the last import. A part's name and stamp do not tell."""

    def __init__(self, store: Store, key: DatasetKey) -> None:
        self._store, self._table = store, key.source_table(digest("files of parts"))
        self.locations = text_tables.load(store, self._table)

    def save(self, names: Sequence[str], files: Sequence[File]) -> None:
        locations = {name: file.location for name, file in zip(names, files, strict=True)}
        if locations != self.locations:
            text_tables.save(self._store, self._table, locations)


def lasting_names(
    files: Sequence[File], stamps: Sequence[str], earlier: PartTable | None, locations: Mapping[str, str]
) -> list[str]:
    """Files of one name need their folders in front. But one that has a part keeps the name of that."""
    names = [file.matched + file.name for file in files]
    if earlier is None:
        return unique_names(files, names)
    known = dict(zip(earlier.ids.view("V16").tolist(), earlier.stamps.tolist(), strict=True))
    plain, claims = set(names), collections.defaultdict(list)
    for index, (file, name) in enumerate(zip(files, names, strict=True)):
        pieces = file.location.split("/")
        longer = ("/".join(pieces[-count:]) for count in range(len(pieces), name.count("/") + 1, -1))
        own = next((each for each in longer if each not in plain and part_id(each) in known), name)
        if part_id(own) in known:
            claims[own].append(index)
    kept = set()
    for name, indices in claims.items():
        unchanged = [index for index in indices if stamp_number(stamps[index]) == known[part_id(name)]]
        before = locations.get(name, "")
        owner = max(unchanged or indices, key=lambda index: _shared_end(files[index].location, before))
        names[owner] = name
        kept.add(owner)
    return unique_names(files, names, kept)


def _shared_end(one: str, other: str) -> int:
    """How many names two paths end in alike. The folders above those may have been moved."""
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))

"""Names the part of each file. Its records keep their sides of a split for as long as it keeps its name."""

import collections
from collections.abc import Sequence

from datalayer.format.part_table import PartTable
from datalayer.revisions.listed_parts import part_id, stamp_number
from datalayer.sources.files.listing import File, unique_names


def lasting_names(files: Sequence[File], stamps: Sequence[str], earlier: PartTable | None) -> list[str]:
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
        unchanged = (index for index in indices if stamp_number(stamps[index]) == known[part_id(name)])
        owner = next(unchanged, indices[0])  # Among dated folders, the first is the oldest.
        names[owner] = name
        kept.add(owner)
    return unique_names(files, names, kept)

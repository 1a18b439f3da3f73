"""Lays out a finished LMDB file, in LMDB's data format 1 for 64-bit machines.

LMDB itself would copy each value twice on its way to the disk, which takes half of a build's time, and it
does not tell where it has put one. A file that is written once needs little of the format: two meta pages,
each value on pages of its own, and a tree of the keys.
"""

import mmap
import struct
from collections.abc import Iterator, Sequence

Piece = bytes | memoryview

PAGE_BYTES = min(mmap.PAGESIZE, 2**15)
# A value that has pages of its own starts this far into the first of them.
PAGE_HEADER_BYTES = 16

_BRANCH, _LEAF, _OVERFLOW, _META = 1, 2, 4, 8
_META_PAGES = 2
FIRST_VALUE_OFFSET = _META_PAGES * PAGE_BYTES + PAGE_HEADER_BYTES
_MAGIC, _DATA_FORMAT = 0xBEEFC0DE, 1
HAS_OWN_PAGES = 1
_INTEGER_KEYS_AND_NO_FOLDER = 0x4008
_NO_PAGE = 2**64 - 1
_MAX_KEY_BYTES = 32
# A node has 8 bytes, its key, a page number and an entry in the page's list. 2 more bytes may align it.
_NODES_PER_PAGE = (PAGE_BYTES - PAGE_HEADER_BYTES) // (_MAX_KEY_BYTES + 20)

_TREE_PAGE = struct.Struct("<QHHHH")
_OVERFLOW_PAGE = struct.Struct("<QHHI")
# The size of the value, or for a branch the page below; flags; the size of the key.
NODE = struct.Struct("<IHH")
# Page size, flags and depth; the numbers of branch, leaf and overflow pages and of keys; the root.
_DATABASE = struct.Struct("<IHH5Q")


class LmdbFile:
    """Keeps the values that it is given, and copies none."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self.first_offset = _META_PAGES * PAGE_BYTES
        self._nodes: dict[bytes, bytes] = {}
        self._pages = _META_PAGES

    def add(self, key: str, value: Sequence[Piece]) -> int:
        """Add a value that is these pieces end to end. Returns its offset in the file."""
        name, first_page, size_bytes = key.encode(), self._pages, sum(map(len, value))
        assert 0 < len(name) <= _MAX_KEY_BYTES and name not in self._nodes
        pages = -(-(PAGE_HEADER_BYTES + size_bytes) // PAGE_BYTES)
        padding = bytes(pages * PAGE_BYTES - PAGE_HEADER_BYTES - size_bytes)
        self._pieces += [_OVERFLOW_PAGE.pack(first_page, 0, _OVERFLOW, pages), *value, padding]
        self._nodes[name] = (
            NODE.pack(size_bytes, HAS_OWN_PAGES, len(name)) + name + first_page.to_bytes(8, "little")
        )
        self._pages += pages
        return first_page * PAGE_BYTES + PAGE_HEADER_BYTES

    @property
    def values(self) -> Sequence[Piece]:
        """The pages that have been added, which lie from `first_offset` on."""
        return self._pieces

    def pieces(self) -> list[Piece]:
        """The whole file, once it has a value."""
        tree: list[bytes] = []
        level, depth, leaves = sorted(self._nodes.items()), 0, 0
        while not tree or len(level) > 1:
            above = []
            for entries in _evenly(level):
                number, nodes = self._pages + len(tree), [node for _, node in entries]
                if depth:
                    nodes[0] = nodes[0][:6] + bytes(2)  # A branch's first node has no key.
                tree.append(_tree_page(number, _BRANCH if depth else _LEAF, nodes))
                key = entries[0][0]
                above.append((key, NODE.pack(number, 0, len(key)) + key))
            level, depth, leaves = above, depth + 1, leaves or len(tree)
        last = self._pages + len(tree) - 1
        counts = len(tree) - leaves, leaves, self._pages - _META_PAGES, len(self._nodes)
        meta = (
            struct.pack("<IIQQ", _MAGIC, _DATA_FORMAT, 0, (last + 1) * PAGE_BYTES)
            + _DATABASE.pack(PAGE_BYTES, _INTEGER_KEYS_AND_NO_FOLDER, 0, 0, 0, 0, 0, _NO_PAGE)
            + _DATABASE.pack(0, 0, depth, *counts, last)
        )
        metas = [
            (_TREE_PAGE.pack(number, 0, _META, 0, 0) + meta + struct.pack("<QQ", last, number))
            for number in range(_META_PAGES)
        ]
        return [*(page.ljust(PAGE_BYTES, b"\0") for page in metas), *self._pieces, *tree]


def _evenly(entries: Sequence[tuple[bytes, bytes]]) -> Iterator[Sequence[tuple[bytes, bytes]]]:
    """The entries of each page of a level. LMDB needs two or more in each branch."""
    pages = -(-len(entries) // _NODES_PER_PAGE)
    return (
        entries[page * len(entries) // pages : (page + 1) * len(entries) // pages] for page in range(pages)
    )


def _tree_page(number: int, kind: int, nodes: Sequence[bytes]) -> bytes:
    """The list of the nodes' offsets grows from the front, and the nodes from the back."""
    page, upper = bytearray(PAGE_BYTES), PAGE_BYTES
    for place, node in enumerate(nodes):
        upper -= len(node) + len(node) % 2
        page[upper : upper + len(node)] = node
        struct.pack_into("<H", page, PAGE_HEADER_BYTES + 2 * place, upper)
    _TREE_PAGE.pack_into(page, 0, number, 0, kind, PAGE_HEADER_BYTES + 2 * len(nodes), upper)
    return bytes(page)

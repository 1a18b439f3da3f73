"""Mends the harmless quirks that cameras put in a JPEG's header.

The decoder stops at its first warning, which is how damaged pixels are found. A quirk is a warning too.
"""

import re

_MARKER = re.compile(rb"\xff([^\x00\xff])..", re.DOTALL)
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_SCAN, _JFIF, _EXIF = 0xDA, 0xE0, 0xE1
# All application segments but JFIF's and Adobe's, which say how colours are coded.
_METADATA = {*range(0xE1, 0xF0)} - {0xEE}
_END = b"\xff\xd9"
_ALL_COEFFICIENTS = b"\x00\x3f\x00"


def standard_form(data: bytes) -> tuple[bytes, bytes]:
    """The file without stray bytes between segments, odd versions or metadata, and its EXIF."""
    kept, exif, sequential, at = [data[:2]], b"", False, 2
    while marker := _MARKER.search(data, at):
        start, kind = marker.start(), marker[1][0]
        at = start + 2 + max(2, data[start + 2] << 8 | data[start + 3])
        segment = data[start:at]
        if kind == _SCAN:
            if sequential:
                segment = segment[:-3] + _ALL_COEFFICIENTS
            return b"".join((*kept, segment, memoryview(data)[at:])), exif
        if kind in _SEQUENTIAL_FRAMES:
            sequential = True
        elif kind == _JFIF and segment[4:9] == b"JFIF\0" and len(segment) > 9:
            segment = segment[:9] + b"\x01" + segment[10:]
        elif kind == _EXIF and not exif and segment[4:10] == b"Exif\0\0":
            exif = segment[4:]
        if kind not in _METADATA:
            kept.append(segment)
    return data, exif


def without_padding(data: bytes) -> list[bytes]:
    """What the file may have been before zeros were put at the end of its pixels."""
    end = data.find(b"\0" + _END)
    if end < 0:
        return []
    # The pixels' own last bytes may be zeros too.
    pixels = data[:end].rstrip(b"\0")
    return [pixels + bytes(count) + _END for count in range(3)]

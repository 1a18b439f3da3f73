"""Mends the harmless quirks that cameras put in a JPEG's header.

The decoder stops at its first warning, which is how damaged pixels are found. A quirk is a warning too.
"""

import re

_MARKER = re.compile(rb"\xff([^\x00\xff])..", re.DOTALL)
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_SCAN, _JFIF, _EXIF, _ICC = 0xDA, 0xE0, 0xE1, 0xE2
_ALL_COEFFICIENTS = b"\x00\x3f\x00"


def standard_form(data: bytes) -> tuple[bytes, bytes]:
    """The file without stray bytes between segments, odd versions or a colour profile, and its EXIF."""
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
        if kind != _ICC:
            kept.append(segment)
    return data, exif


def ends_in_zeros(data: bytes, count: int) -> bool:
    """Whether that many zeros stand before the last end-of-image marker."""
    return data.endswith(bytes(count), 0, max(0, data.rfind(b"\xff\xd9")))

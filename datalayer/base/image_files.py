"""Checks that an encoded image is whole. Decoding it would take many times as long as storing it."""

import re
import struct
import zlib
from collections.abc import Callable

IMAGE_EXTENSIONS = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "gif", "bmp", "webp", "tif", "tiff"),
    *("avif", "heic", "heif", "ppm", "pgm", "pbm", "pnm"),
)

_JPEG_SCAN = 0xDA
_PNM_HEADER = re.compile(rb"P([456])(?:\s|#.*\n)+(\d{1,9})(?:\s|#.*\n)+(\d{1,9})\s")
_PNM_MAXIMUM = re.compile(rb"(?:\s|#.*\n)*(\d{1,5})\s")
_TIFF_NUMBERS = {3: "H", 4: "I", 16: "Q"}
# The tags for the offsets and the sizes of strips, and of tiles.
_TIFF_PIXELS = ((273, 279), (324, 325))


def check_image(data: bytes) -> str | None:
    """Why `data` is no whole image, or None. The bytes tell the format, whatever the file is called."""
    for name, signature, is_whole in _KINDS:
        if signature.match(data):
            try:
                if is_whole(data):
                    return None
            except (IndexError, OverflowError, struct.error):
                pass
            return f"the {name} image is cut off or damaged. Replace or remove it."
    found = f"it begins with {data[:16]!r}" if data else "it is empty"
    return f"{found}, so it is no image. Replace or remove it."


def _jpeg(data: bytes) -> bool:
    # The headers are stepped over, since a thumbnail among them has an end marker of its own.
    at = 2
    while (at := data.find(b"\xff", at)) >= 0 and data[at + 1] != _JPEG_SCAN:
        at += 1 if data[at + 1] in (0, 0xFF) else 2 + (data[at + 2] << 8 | data[at + 3])
    return at >= 0 and data.rfind(b"\xff\xd9", at) >= 0


def _png(data: bytes) -> bool:
    at, view = 8, memoryview(data)
    while True:
        size, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + size
        (checksum,) = struct.unpack_from(">I", data, end)
        # Decoders forgive a wrong checksum on an optional chunk, whose name begins in lower case.
        if kind[:1].isupper() and zlib.crc32(view[at + 4 : end]) != checksum:
            return False
        if kind == b"IEND":
            return True
        at = end + 4


def _gif(data: bytes) -> bool:
    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette_bytes(data[10])
    while data[at] in b"!,":
        at += 2 if data[at] == ord("!") else 11 + palette_bytes(data[at + 9])
        while data[at]:
            at += 1 + data[at]
        at += 1
    return data[at] == ord(";")


def _webp(data: bytes) -> bool:
    return len(data) >= 8 + int.from_bytes(data[4:8], "little")


def _bmp(data: bytes) -> bool:
    return all(len(data) >= size for size in struct.unpack_from("<2xI4xI", data))


def _heif(data: bytes) -> bool:
    at, kinds = 0, set()
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        kinds.add(kind)
        at += max(8, struct.unpack_from(">Q", data, at + 8)[0] if size == 1 else size or len(data) - at)
    return at == len(data) and b"mdat" in kinds


def _tiff(data: bytes) -> bool:
    order, big = "<" if data[:1] == b"I" else ">", b"+" in data[2:4]
    word, size = ("Q", 8) if big else ("I", 4)

    def numbers(code: str, at: int, count: int = 1) -> tuple[int, ...]:
        return struct.unpack_from(f"{order}{count}{code}", data, at)

    (directory,) = numbers(word, size)
    (entries,) = numbers("Q" if big else "H", directory)
    first, step, tags = directory + (8 if big else 2), 4 + 2 * size, {}
    for at in range(first, first + entries * step, step):
        tag, kind, count, offset = struct.unpack_from(f"{order}HH{word}{word}", data, at)
        if kind in _TIFF_NUMBERS and any(tag in pair for pair in _TIFF_PIXELS):
            inline = count * struct.calcsize(_TIFF_NUMBERS[kind]) <= size
            tags[tag] = numbers(_TIFF_NUMBERS[kind], at + 4 + size if inline else offset, count)
    pieces = (zip(tags.get(starts, ()), tags.get(sizes, ()), strict=False) for starts, sizes in _TIFF_PIXELS)
    return bool(tags) and all(sum(piece) <= len(data) for each in pieces for piece in each)


def _pnm(data: bytes) -> bool:
    header = _PNM_HEADER.match(data)
    if header is None:
        return data[1] in b"123"  # These hold text of no set length.
    kind, width, height = map(int, header.groups())
    if kind == 4:
        return len(data) >= header.end() + (width + 7) // 8 * height
    maximum = _PNM_MAXIMUM.match(data, header.end())
    if maximum is None:
        return False
    pixel_bytes = (3 if kind == 6 else 1) * (2 if int(maximum[1]) > 255 else 1)
    return len(data) >= maximum.end() + width * height * pixel_bytes


_KINDS: tuple[tuple[str, re.Pattern[bytes], Callable[[bytes], bool]], ...] = (
    ("JPEG", re.compile(rb"\xff\xd8\xff"), _jpeg),
    ("PNG", re.compile(rb"\x89PNG\r\n\x1a\n"), _png),
    ("GIF", re.compile(rb"GIF8[79]a"), _gif),
    ("WebP", re.compile(rb"RIFF....WEBP", re.DOTALL), _webp),
    ("BMP", re.compile(rb"BM"), _bmp),
    ("TIFF", re.compile(rb"II[*+]\0|MM\0[*+]"), _tiff),
    ("AVIF or HEIF", re.compile(rb"....ftyp", re.DOTALL), _heif),
    ("PNM", re.compile(rb"P[1-6]\s"), _pnm),
)

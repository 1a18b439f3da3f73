"""A file's bytes as one stream, whether it is compressed or not."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import zstandard

from datalayer.errors import RecordError
from datalayer.sources.files.problems import is_disk_error

_BUFFER_BYTES = 2**18
# zstd unpacks all that it is fed at once, and that may grow 32,000 times.
_ZSTD_FEED_BYTES = 2**12
_ZSTD_WINDOW_BYTES = 2**31


class _ZstdFile:
    """Raises EOFError for a cut-off file as GzipFile does, where zstandard's own reader just ends."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._packed, self._plain = file, b"", memoryview(b"")
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES)
        self._frame = self._decompressor.decompressobj()

    def read1(self, size: int) -> memoryview:
        while not self._plain:
            packed = self._packed or self._file.read(_ZSTD_FEED_BYTES)
            if not packed:
                if self._frame.eof:
                    break
                raise EOFError
            if self._frame.eof:
                self._frame = self._decompressor.decompressobj()
            self._plain = memoryview(self._frame.decompress(packed))
            self._packed = self._frame.unused_data
        head, self._plain = self._plain[:size], self._plain[size:]
        return head


class _ZlibFile:
    """Raises EOFError for a cut-off file, as GzipFile does."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._stream = file, zlib.decompressobj()

    def read1(self, size: int) -> bytes:
        while True:
            stream = self._stream
            left_over = stream.unused_data if stream.eof else stream.unconsumed_tail
            packed = left_over or self._file.read(_BUFFER_BYTES)
            if stream.eof and not packed:
                return b""
            self._stream = stream = zlib.decompressobj() if stream.eof else stream
            if plain := stream.decompress(packed, size):
                return plain
            if not packed and not stream.eof:
                raise EOFError


# By the first bytes and not the name: TFRecord files keep theirs when compressed, and browsers unpack a .gz.
_OPENERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _ZstdFile,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}


class _Unpacker(io.RawIOBase):
    def __init__(self, packed: Any) -> None:
        self.cut_off = False
        self._packed, self._position = packed, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self.cut_off else self._packed.read1(len(buffer))
        except EOFError:
            self.cut_off, data = True, b""
        except (OSError, lzma.LZMAError, zlib.error, zstandard.ZstdError) as error:
            if is_disk_error(error):
                raise
            raise RecordError(
                f"the compressed data is damaged ({error}). Any record of it may be wrong, so no part of it "
                "can be skipped. Replace the file, or leave it out."
            ) from None
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def unpacked(file: BinaryIO, may_be_zlib: bool = False) -> BinaryIO:
    """The plain bytes. Those of a cut-off file end where it does, so ask `is_cut_off` at their end.

    zlib's signature is so weak that it counts only where the caller has ruled out plain data.
    """
    head = file.read(16)
    file.seek(0)
    for signature, open_packed in _OPENERS.items():
        if re.match(signature, head):
            return io.BufferedReader(_Unpacker(open_packed(file)), _BUFFER_BYTES)
    if may_be_zlib and len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return io.BufferedReader(_Unpacker(_ZlibFile(file)), _BUFFER_BYTES)
    return file


@contextlib.contextmanager
def seekable(file: BinaryIO) -> Iterator[tuple[BinaryIO, bool]]:
    """The plain bytes, unpacked into a temporary file if need be, and whether they are cut off."""
    stream = unpacked(file)
    if stream is file:
        yield file, False
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy, is_cut_off(stream)


def is_cut_off(stream: BinaryIO) -> bool:
    raw = getattr(stream, "raw", None)
    return isinstance(raw, _Unpacker) and raw.cut_off

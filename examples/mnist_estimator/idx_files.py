"""Reads MNIST's IDX files from a folder or a URL."""

import gzip
import math
import urllib.request
import zlib
from pathlib import Path

import numpy as np

_UNSIGNED_BYTES = b"\x00\x00\x08"
_GZIP = b"\x1f\x8b"


def read_split(source: str, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and labels whose file names start with `prefix`: "train" or "t10k"."""
    return _read(source, f"{prefix}-images-idx3-ubyte"), _read(source, f"{prefix}-labels-idx1-ubyte")


def _read(source: str, name: str) -> np.ndarray:
    content = _download(f"{source}/{name}.gz") if "://" in source else _find(Path(source), name).read_bytes()
    try:
        return _parse(gzip.decompress(content) if content.startswith(_GZIP) else content)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{name} in {source} is not a whole IDX file: {error}. Fetch it again.") from None


def _find(folder: Path, name: str) -> Path:
    # Some unpackers turn the name's `-idx` into `.idx`.
    for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if (folder / spelling).is_file():
            return folder / spelling
    raise FileNotFoundError(f"{folder} has no {name} or {name}.gz. Set data.path to the folder that does.")


def _download(url: str) -> bytes:
    print(f"Downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return response.read()
    except OSError as error:
        raise OSError(f"Cannot download {url}: {error}. Set data.path to a folder with the files.") from None


def _parse(content: bytes) -> np.ndarray:
    if len(content) < 4 or not content.startswith(_UNSIGNED_BYTES):
        raise ValueError("it does not start with the header for unsigned bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if values.size != math.prod(shape):
        raise ValueError(f"found {values.size} values, expected {math.prod(shape)}")
    return values.reshape(shape)

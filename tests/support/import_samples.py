"""Small files to import, and a way to see which of them an import reads."""

import json
import re
import struct
import zlib


def png(shade):
    """A whole PNG of two pixels, which differs for each number below 65,536."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", 2, 1, 8, 0, 0, 0, 0)
    pixels = zlib.compress(b"\0" + shade.to_bytes(2, "big"), 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def lines(*numbers):
    return "".join(json.dumps({"n": number}) + "\n" for number in numbers).encode()


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def photos(folder, *names):
    return write(folder, {name: png(zlib.crc32(name.encode()) % 2**16) for name in names})


def numbers(ref):
    return [record["n"] for record in ref]


def labels(ref):
    return {record["path"]: record["label"] for record in ref}


def parts_built(caplog):
    """How many parts have been built since the last look."""
    counts = re.findall(r"Building ([\d,]+) of the", caplog.text)
    caplog.clear()
    return sum(int(count.replace(",", "")) for count in counts)

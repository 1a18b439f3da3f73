"""Copies a folder from the chief to ranks that may share no disk and no storage with it."""

from pathlib import Path

import numpy as np

from datalayer.base.files import wrap_os_errors
from harness.checkpoints.manifest import files_in
from harness.distributed.collective import Collective

_CHUNK_BYTES = 32 << 20


def broadcast_folder(folder: Path, collective: Collective, is_chief: bool) -> None:
    """Fills each other rank's `folder` with the files of the chief's."""
    own = {name: (folder / name).stat().st_size for name in files_in(folder)} if is_chief else {}
    sizes, *others = collective.gather(own)
    if not others:
        return
    for name, size_bytes in sizes.items():
        path = folder / name
        with wrap_os_errors("copy a checkpoint's file to", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("rb" if is_chief else "wb") as file:
                for start in range(0, size_bytes, _CHUNK_BYTES):
                    length = min(_CHUNK_BYTES, size_bytes - start)
                    chunk = np.frombuffer(file.read(length) if is_chief else bytes(length), np.uint8)
                    received = collective.broadcast(chunk)
                    if not is_chief:
                        file.write(received.tobytes())

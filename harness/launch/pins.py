"""Lets a rank that cannot see the output folder agree with the others on dataset revisions."""

import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from datalayer.errors import StorageError
from datalayer.stores.shared_fs import SharedFsStore
from harness.launch.messages import PinReply, PinRequest


class LauncherPins:
    """A `PinStore` that asks the launcher. A rank ends when its launcher goes, so no wait is endless."""

    def __init__(self, folder: Path, send: Callable[[PinRequest], None]) -> None:
        self._folder, self._send = folder, send
        self._asking = threading.Lock()
        self.replies: queue.SimpleQueue[PinReply] = queue.SimpleQueue()

    def locate(self, key: str) -> str:
        return str(self._folder / key)

    def read(self, key: str) -> bytes | None:
        found: bytes | None = self._ask(PinRequest(key))
        return found

    def create(self, key: str, data: bytes) -> bool:
        return bool(self._ask(PinRequest(key, data)))

    def _ask(self, request: PinRequest) -> Any:
        with self._asking:
            self._send(request)
            reply = self.replies.get()
        if reply.error:
            raise StorageError(reply.error)
        return reply.value


def answer_pin_request(request: PinRequest, folder: Path) -> PinReply:
    store = SharedFsStore(folder)
    try:
        return PinReply(
            store.read(request.key) if request.data is None else store.create(request.key, request.data)
        )
    except StorageError as error:
        return PinReply(None, str(error))

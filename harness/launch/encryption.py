"""Messages that only the two ends of an admitted connection can read, or write."""

import hmac
import itertools
import pickle
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

_NONCE_BYTES = 12


class EncryptedConnection(Connection):
    """Each direction has its own key and counts its messages, so none can be replayed or sent back.

    It is not TLS, whose state could not be handed from Spark's task to the relay that outlasts it.
    """

    def __init__(self, descriptor: int, session_key: bytes, is_launcher: bool) -> None:
        super().__init__(descriptor)
        down, up = (ChaCha20Poly1305(hmac.digest(session_key, way, "sha256")) for way in (b"down", b"up"))
        self._sending, self._receiving = (down, up) if is_launcher else (up, down)
        self._sent, self._received = itertools.count(), itertools.count()

    def send(self, obj: Any) -> None:
        message = bytes(ForkingPickler.dumps(obj))
        nonce = next(self._sent).to_bytes(_NONCE_BYTES, "big")
        self.send_bytes(self._sending.encrypt(nonce, message, None))

    def recv(self) -> Any:
        nonce = next(self._received).to_bytes(_NONCE_BYTES, "big")
        try:
            message = self._receiving.decrypt(nonce, self.recv_bytes(), None)
        except InvalidTag:
            raise ConnectionError("a message was changed on its way") from None
        return pickle.loads(message)

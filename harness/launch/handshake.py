"""A TCP connection whose two ends have proved that they hold one key, and have agreed on another.

The first key travels with Spark's task, perhaps in clear. The second, for the session, never travels.
"""

import hmac
import secrets
import socket
import time

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

_BYTES = 32
_PROOF_TIMEOUT_S = 10.0
# A machine that vanishes closes nothing. With these, its connection breaks after a minute.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}


def new_key() -> bytes:
    return secrets.token_bytes(_BYTES)


def admit(connection: socket.socket, key: bytes) -> bytes:
    """The listening end, which returns the session's key. Raises OSError unless the other end has `key`."""
    return _prove(connection, key, b"listener", b"caller")


def call(address: tuple[str, int], key: bytes) -> tuple[socket.socket, bytes]:
    """The calling end, and the session's key. Raises OSError unless the other end has `key`."""
    connection = socket.create_connection(address, _PROOF_TIMEOUT_S)
    try:
        # The listener takes its callers one at a time.
        return connection, _prove(connection, key, b"caller", b"listener", timeout_s=12 * _PROOF_TIMEOUT_S)
    except OSError:
        connection.close()
        raise


def read_exactly(connection: socket.socket, size: int, deadline: float) -> bytes:
    data = b""
    while len(data) < size:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (more := connection.recv(size - len(data))):
            raise ConnectionError("the other end closed the connection")
        data += more
    connection.setblocking(True)
    return data


def _prove(
    connection: socket.socket, key: bytes, role: bytes, other_role: bytes, timeout_s: float = _PROOF_TIMEOUT_S
) -> bytes:
    """The roles keep one end's proof from serving as the other's."""
    private = X25519PrivateKey.generate()
    deadline, ours = time.monotonic() + timeout_s, private.public_key().public_bytes_raw()
    connection.sendall(ours)
    theirs = read_exactly(connection, _BYTES, deadline)
    connection.sendall(hmac.digest(key, role + theirs + ours, "sha256"))
    expected = hmac.digest(key, other_role + ours + theirs, "sha256")
    if not hmac.compare_digest(read_exactly(connection, _BYTES, deadline), expected):
        raise ConnectionRefusedError("the other end does not have this run's key")
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return hmac.digest(key, private.exchange(X25519PublicKey.from_public_bytes(theirs)), "sha256")

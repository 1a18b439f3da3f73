"""The connection between a launcher and a rank on a Spark executor admits no stranger, and no change."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import pytest

from harness.launch import handshake
from harness.launch.encryption import EncryptedConnection


@pytest.mark.parametrize("same_key", [True, False])
def test_only_two_ends_with_one_key_get_a_connection(same_key):
    key = handshake.new_key()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        calling = pool.submit(
            handshake.call, listener.getsockname(), key if same_key else handshake.new_key()
        )
        with listener.accept()[0] as connection:
            if same_key:
                session_key = handshake.admit(connection, key)
                caller, callers_key = calling.result()
                assert session_key == callers_key != key
                with caller:
                    caller.sendall(b"x")
                    assert connection.recv(1) == b"x"
            else:
                with pytest.raises(ConnectionRefusedError):
                    handshake.admit(connection, key)
                assert isinstance(calling.exception(), ConnectionRefusedError)


def test_a_message_that_was_changed_repeated_or_sent_back_is_not_read():
    key = handshake.new_key()

    def received(messages, is_launcher):
        ours, theirs = Pipe()
        with ours, theirs, EncryptedConnection(os.dup(theirs.fileno()), key, is_launcher) as channel:
            for message in messages:
                ours.send_bytes(message)
            return [channel.recv() for _ in messages]

    ours, theirs = Pipe()
    with ours, theirs, EncryptedConnection(os.dup(ours.fileno()), key, is_launcher=True) as launcher:
        launcher.send("the job")
        sent = theirs.recv_bytes()
    assert received([sent], is_launcher=False) == ["the job"]
    for messages, is_launcher in [([sent[::-1]], False), ([sent, sent], False), ([sent], True)]:
        with pytest.raises(ConnectionError, match="changed on its way"):
            received(messages, is_launcher)

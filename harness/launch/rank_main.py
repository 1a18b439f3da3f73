"""The program of a rank that the local launcher starts. Its argument is the socket to the launcher."""

import faulthandler
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from harness.base.logs import send_logs_to
from harness.distributed.stopping import Preemption
from harness.launch.failures import describe_error
from harness.launch.messages import Finished, LogLine, Preempt, Upload
from harness.launch.pins import LauncherPins
from harness.launch.processes import accept_interrupts
from harness.worker.rank import run_rank

_ORPHAN_GRACE_S = 1.0
_WAIT_FOR_LAUNCHER_S = 10.0


class _Launcher(logging.Handler):
    """This rank's end of the socket. As a handler, it forwards log lines."""

    def __init__(self, channel: Connection) -> None:
        super().__init__()
        self._channel = channel
        self._sending = threading.Lock()
        self._pid = os.getpid()

    def send(self, message: Any) -> None:
        with self._sending, suppress(OSError):
            self._channel.send(message)

    def note_upload(self, is_uploading: bool) -> None:
        self.send(Upload(is_uploading))

    def emit(self, record: logging.LogRecord) -> None:
        if os.getpid() == self._pid:
            self.send(LogLine(record.levelno, self.format(record).rstrip()))
        else:
            # A forked child shares the socket but not the lock, and would garble the messages.
            print(self.format(record), file=sys.stderr)

    def listen(self, preemption: Preemption, pins: LauncherPins) -> None:
        """Ends this rank when the launcher's end of the socket closes: on kill -9 too."""
        with suppress(EOFError, OSError):
            while True:
                message = self._channel.recv()
                if isinstance(message, Preempt):
                    preemption.request()
                else:
                    pins.replies.put(message)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_ORPHAN_GRACE_S)
        _die()


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    preemption = Preemption()
    # Schedulers such as Slurm signal every process of a job, not the launcher alone.
    signal.signal(signal.SIGTERM, lambda *_: preemption.request())
    # The user's worker processes must still end when their pool terminates them.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    channel = Connection(descriptor)
    launcher = _Launcher(channel)
    try:
        job, slot = channel.recv()
    except EOFError:
        return
    pins = LauncherPins(job.revisions_dir, launcher.send)
    threading.Thread(target=launcher.listen, args=(preemption, pins), name="listener", daemon=True).start()
    send_logs_to(launcher)
    logging.captureWarnings(True)
    logging.getLogger("py.warnings").addHandler(launcher)
    logging.getLogger("py.warnings").propagate = False
    try:
        accept_interrupts()
        pin_store = None if slot.sees_output else pins
        result = run_rank(job, slot, preemption, launcher.send, pin_store, launcher.note_upload)
        launcher.send(Finished(result))
    except BaseException as error:
        try:
            launcher.send(describe_error(slot.rank, error))
            if not isinstance(error, KeyboardInterrupt):
                # Staying alive until the launcher has stopped everyone spares the others a broken connection.
                time.sleep(_WAIT_FOR_LAUNCHER_S)
        finally:
            _die()


def _die() -> None:
    """Ends this rank and all it started. An ordinary exit could wait for ever on Horovod or tf.data."""
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]))

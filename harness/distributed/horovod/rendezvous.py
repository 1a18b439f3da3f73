"""The server at which Horovod ranks find each other."""

import importlib.util
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness.distributed.hosts import Host, interface_with
from harness.errors import HarnessError


def require_horovod(slots: int) -> None:
    if slots > 1 and importlib.util.find_spec("horovod") is None:
        raise HarnessError(
            f"{slots} slots need Horovod, which is not installed. Run `harness install-horovod`, "
            "or train on one slot with `--set resources.slots_per_trial=1`."
        )


@contextmanager
def rendezvous(hosts: Sequence[Host], address: str) -> Iterator[list[dict[str, str]]]:
    """Serves the rendezvous, and yields for each rank the environment variables that lead to it.

    It has no authentication, so it listens on `address` alone. `horovodrun` would listen on all of them.
    """
    slots = sum(host.slots for host in hosts)
    if slots == 1:
        yield [{}]
        return

    from horovod.runner.common.util.hosts import HostInfo, get_host_assignments
    from horovod.runner.gloo_run import create_run_env_vars, create_slot_env_vars
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    plan = get_host_assignments([HostInfo(host.name, host.slots) for host in hosts], slots)
    server = RendezvousHTTPServer((address, 0), RendezvousHandler, False)
    server.daemon_threads = True
    # The launcher reports a rank that dies in mid-request. The server's traceback would bury that report.
    server.handle_error = lambda request, address: None
    server.init(plan)
    thread = threading.Thread(target=server.serve_forever, args=(0.05,), name="rendezvous", daemon=True)
    thread.start()
    try:
        shared = create_run_env_vars(address, [interface_with(address)], str(server.server_address[1]))
        yield [shared | create_slot_env_vars(slot) for slot in plan]
    finally:
        server.shutdown()
        server.server_close()
        thread.join()

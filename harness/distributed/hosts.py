"""The machines of `--hosts`: which slots they offer, and how this machine reaches them."""

import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import UsageError

LOOPBACK = "127.0.0.1"
# No leading dash, which ssh would take for an option.
_ENTRY = re.compile(r"(\w[\w.-]*)(?::([1-9]\d{0,3}))?", re.ASCII)


@dataclass(frozen=True)
class Host:
    name: str
    slots: int


def parse_hosts(text: str) -> list[Host]:
    hosts: dict[str, Host] = {}
    for entry in map(str.strip, text.split(",")):
        match = _ENTRY.fullmatch(entry)
        if match is None:
            raise UsageError(
                f"--hosts has {entry!r}, but expects names with their slots, as in h1:2,h2:2. "
                "Set a user or port for a host in ~/.ssh/config."
            )
        if match[1] in hosts:
            raise UsageError(f"--hosts names {match[1]} twice. Give it once, with all its slots.")
        hosts[match[1]] = Host(match[1], int(match[2] or 1))
    return list(hosts.values())


def first_slots(hosts: Sequence[Host], slots: int) -> list[Host]:
    """The first `slots` slots of these hosts."""
    offered = sum(host.slots for host in hosts)
    if slots > offered:
        raise UsageError(
            f"resources.slots_per_trial is {slots}, but --hosts offers {offered}. Add hosts, or lower it."
        )
    used = []
    for host in hosts:
        if slots > 0:
            used.append(Host(host.name, min(host.slots, slots)))
        slots -= host.slots
    return used


def is_this_machine(name: str) -> bool:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((_resolve(name), 0))
        except OSError:
            return False
    return True


def own_address_towards(name: str) -> str:
    """The address from which this machine talks to that one. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((_resolve(name), 1))
        except OSError as error:
            raise UsageError(f"there is no route to {name}: {error.strerror}. Check --hosts.") from None
        return str(probe.getsockname()[0])


def interface_with(address: str) -> str:
    import psutil

    for name, found in psutil.net_if_addrs().items():
        if any(each.address == address for each in found):
            return str(name)
    raise UsageError(
        f"no network interface has the address {address}. Name one in NCCL_SOCKET_IFNAME, and in "
        "GLOO_SOCKET_IFNAME (PyTorch) or HOROVOD_GLOO_IFACE (TensorFlow)."
    )


def _resolve(name: str) -> str:
    try:
        return socket.gethostbyname(name)
    except (OSError, UnicodeError):
        raise UsageError(
            f"the host {name} has no IPv4 address. Check --hosts, or give its address."
        ) from None

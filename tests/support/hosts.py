"""Two hosts in network namespaces of the test's own, joined by one cable and to nothing else."""

import contextlib
import os
import shutil
import subprocess
import sys
import uuid

from tests.support.environments import tensorflow_only
from tests.support.requirements import require

FIRST, SECOND = "10.77.0.1", "10.77.0.2"


class Hosts:
    """Commands run on the first host. Its `ssh` enters the second, which has another home folder.

    The second host sees an empty folder in place of `private`.
    """

    def __init__(self, folder):
        self.names = [f"harness-test-{uuid.uuid4().hex[:8]}-{number}" for number in (1, 2)]
        self.homes = [folder / "first", folder / "second"]
        self.private = self.homes[0]
        self.ssh_log = folder / "ssh.log"
        for home in self.homes:
            home.mkdir()
        (folder / "bin").mkdir()
        ssh = folder / "bin" / "ssh"
        ssh.write_text(
            f"""#!/bin/sh
echo "$@" >> {self.ssh_log}
while [ "$1" = -o ]; do shift 2; done
[ "$1" = {SECOND} ] || {{ echo "ssh: connect to host $1: No route to host" >&2; exit 255; }}
echo "Welcome to the second host"
exec ip netns exec {self.names[1]} env -i PATH="$PATH" HOME={self.homes[1]} \\
    sh -c "mount -t tmpfs none {self.private} && cd && exec $2"
"""
        )
        ssh.chmod(0o755)
        path = f"{ssh.parent}:{os.environ['PATH']}"
        self.environ = tensorflow_only() | {"PATH": path}
        self.environ |= {"HOME": str(self.homes[0]), "XDG_CACHE_HOME": str(self.homes[0] / ".cache")}

    def on_first(self, *command):
        return ["ip", "netns", "exec", self.names[0], *map(str, command)]

    def harness(self, *arguments, status=0):
        command = self.on_first(sys.executable, "-m", "harness", *arguments)
        done = subprocess.run(command, env=self.environ, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done


@contextlib.contextmanager
def two_hosts(folder):
    require(os.geteuid() == 0 and shutil.which("ip"), "network namespaces need root and iproute2")
    hosts = Hosts(folder)

    def ip(*words):
        subprocess.run(["ip", *words], check=True)

    with contextlib.ExitStack() as stack:
        for name in hosts.names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        first, second = hosts.names
        ip("-n", first, "link", "add", "cable1", "type", "veth", "peer", "name", "cable2", "netns", second)
        for name, cable, address in ((first, "cable1", FIRST), (second, "cable2", SECOND)):
            ip("-n", name, "address", "add", f"{address}/24", "dev", cable)
            ip("-n", name, "link", "set", cable, "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield hosts

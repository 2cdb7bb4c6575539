"""Two hosts on one machine: network namespaces joined by a bridge, with no route to anywhere else.

It needs root and iproute2. Benchmarks use it too, so it imports nothing of pytest's.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpis import MPIS

# Only these namespaces ever see the addresses.
HUB_ADDRESS, ADDRESSES = "10.77.0.1", ("10.77.0.2", "10.77.0.3")
TOOLS = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])

# The launchers start ranks through ssh. This takes its place, and knows only the two hosts.
REMOTE_SHELL = """#!/bin/sh
while case "$1" in -*) true ;; *) false ;; esac; do shift; done
case "$1" in
{first}) space={spaces[0]} ;;
{second}) space={spaces[1]} ;;
*) echo "unknown host $1" >&2; exit 1 ;;
esac
shift
exec {ip} netns exec "$space" unshare --uts sh -c "hostname $space; $*"
"""


class Unavailable(Exception):
    """This machine, or this user, cannot make network namespaces."""


class TwoHosts:
    def __init__(self, hub, spaces, shell):
        self.hub, self.spaces, self.shell = hub, spaces, str(shell)

    def mpiexec(self, mpi):
        """The launcher of one of `mpis.MPIS`, with the flags by which it reaches the hosts."""
        # Without their variables the MPIs find that the hosts share memory, and skip the link.
        hydra = f"-launcher ssh -localhost {HUB_ADDRESS} -launcher-exec"
        flags = {
            "mpich": f"-genv UCX_TLS tcp,self {hydra}",
            "intel": f"-genv I_MPI_FABRICS ofi -genv FI_PROVIDER tcp {hydra}",
            "openmpi": "--allow-run-as-root --mca btl tcp,self --mca plm_rsh_no_tree_spawn 1 "
            "--mca rtc ^hwloc --mca plm_rsh_agent",
        }[mpi.family]
        enter = [_tool("ip"), "netns", "exec", self.hub]
        if mpi.family == "intel":
            # Its daemons call back to the launcher's host name, whatever `-localhost` says.
            enter += ["unshare", "--uts", "sh", "-c", f'hostname {HUB_ADDRESS}; exec "$@"', "sh"]
        return [*enter, mpi.mpiexec, *flags.split(), self.shell]

    def launcher(self, mpi, ranks):
        """The command that starts the first half of the ranks on one host, the rest on another."""
        mpi, first = MPIS[mpi] if isinstance(mpi, str) else mpi, (ranks + 1) // 2
        slots = zip(ADDRESSES, (first, ranks // 2), strict=True)
        hosts = ",".join(f"{address}:{count}" for address, count in slots if count)
        flags = {
            "mpich": f"-hosts {hosts}",
            "intel": f"-genv I_MPI_PIN off -hosts {','.join(ADDRESSES)} -ppn {first}",
            "openmpi": f"--host {hosts} --bind-to none",
        }[mpi.family]
        return [*self.mpiexec(mpi), *flags.split(), "-n", str(ranks)]

    def cut(self):
        """Makes the second host unreachable, as if its cable had been pulled."""
        _run("ip", f"-n {self.hub} link set port1 nomaster")

    def crash(self):
        """Ends every process of the second host, and leaves its link up."""
        for process in _run("ip", f"netns pids {self.spaces[1]}").split():
            with suppress(ProcessLookupError):
                os.kill(int(process), signal.SIGKILL)

    def processes(self):
        """The ids of the processes on the hosts and on the launcher's."""
        spaces = (self.hub, *self.spaces)
        return [int(id) for space in spaces for id in _run("ip", f"netns pids {space}").split()]

    def bytes_sent(self):
        """How many bytes each host has put on the link so far."""
        links = (_run("ip", f"-n {space} -json -stats link show eth0") for space in self.spaces)
        return [json.loads(link)[0]["stats64"]["tx"]["bytes"] for link in links]


@contextmanager
def two_hosts(rate=None):
    """Makes the hosts, and removes them afterwards. A `rate` such as "1gbit" shapes their link."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="partita-")))
        unique = folder.name.replace("_", "x")
        hub, *spaces = (f"{unique}-{name}" for name in ("hub", "a", "b"))
        for space in (hub, *spaces):
            _run("ip", f"netns add {space}")
            cleanup.callback(_run, "ip", f"netns delete {space}")
            _run("ip", f"-n {space} link set lo up")
        _run("ip", f"-n {hub} link add hub type bridge")
        _run("ip", f"-n {hub} address add {HUB_ADDRESS}/24 dev hub")
        _run("ip", f"-n {hub} link set hub up")
        for port, (space, address) in enumerate(zip(spaces, ADDRESSES, strict=True)):
            _run("ip", f"-n {hub} link add port{port} type veth peer name eth0 netns {space}")
            _run("ip", f"-n {hub} link set port{port} master hub up")
            _run("ip", f"-n {space} address add {address}/24 dev eth0")
            _run("ip", f"-n {space} link set eth0 up")
            if rate is not None:
                shape = f"tbf rate {rate} burst 256kb latency 20ms"
                _run("tc", f"-n {space} qdisc add dev eth0 root {shape}")
        shell = folder / "remote-shell"
        first, second = ADDRESSES
        shell.write_text(
            REMOTE_SHELL.format(first=first, second=second, spaces=spaces, ip=_tool("ip"))
        )
        shell.chmod(0o755)
        yield TwoHosts(hub, spaces, shell)


def _tool(name):
    path = shutil.which(name, path=TOOLS)
    if path is None:
        raise Unavailable(f"{name} is missing: install Debian's iproute2 package")
    return path


def _run(tool, arguments):
    done = subprocess.run([_tool(tool), *arguments.split()], capture_output=True, text=True)
    if done.returncode != 0:
        raise Unavailable(f"`{tool} {arguments}` failed (it needs root): {done.stderr.strip()}")
    return done.stdout

"""A real Slurm of two nodes, on this machine's loopback. It needs root.

Each node claims 16 cores of two threads, and four GPUs, which are links to /dev/null. No plug-in
binds tasks to CPUs or moves them to a control group.
"""

import os
import pty
import select
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from launch_support import AS_ROOT
from netns import TOOLS, Unavailable

PACKAGES = {"munged": "munge", "slurmctld": "slurmctld", "slurmd": "slurmd", "srun": "slurm-client"}
SECONDS = 90
CONFIGURATION = """
ClusterName=loop
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
TmpFS={folder}/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
MessageTimeout=60
MpiDefault=pmix
GresTypes=gpu
NodeName=DEFAULT Sockets=1 CoresPerSocket=16 ThreadsPerCore=2 RealMemory=8000 Gres=gpu:4
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        #: What its commands need. Open MPI would take both nodes' shared memory for one's.
        self.variables = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "OMPI_MCA_btl": "tcp,self",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            **AS_ROOT,
        }

    @property
    def environment(self) -> dict[str, str]:
        """The variables of a real job would send the commands to its cluster."""
        outside = ("SLURM_", "SRUN_", "SBATCH_", "SALLOC_")
        return {k: v for k, v in os.environ.items() if not k.startswith(outside)} | self.variables

    def ask(self, command: str) -> str:
        words = shlex.split(command)
        done = subprocess.run(words, env=self.environment, capture_output=True, text=True)
        return done.stdout.strip()

    def last_outcome(self) -> str:
        """Waits for every job, and gives the state in which the latest ended."""
        _wait_for(lambda: not self.ask("squeue --noheader"), "the jobs did not end")
        return self.ask("squeue --noheader --states=all --sort=i --format=%T").split()[-1]

    def type_at_shell(self, flags: str, line: str) -> str:
        """Types a line at the prompt of `srun FLAGS --pty bash`. Gives what the terminal showed."""
        ours, theirs = pty.openpty()
        words = ["srun", *flags.split(), "--pty", "bash", "--norc", "--noediting"]
        ends = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        environment = self.environment | {"PS1": "ready> ", "HISTFILE": "", "TERM": "dumb"}
        shell = subprocess.Popen(words, env=environment, start_new_session=True, **ends)
        shown = bytearray()

        def shows(prompts: int) -> bool:
            while select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 4096))
            return shown.count(b"ready> ") >= prompts

        try:
            _wait_for(lambda: shows(1), "no prompt came")
            os.write(ours, f"{line}\n".encode())
            _wait_for(lambda: shows(2), "the command did not end")
            os.write(ours, b"exit\n")
            shell.wait(SECONDS)
        finally:
            print(shown.decode())
            shell.terminate()
            shell.wait()
            os.close(ours)
            os.close(theirs)
        return shown.decode()


def _wait_for(condition: Callable[[], object], complaint: str) -> None:
    deadline = time.monotonic() + SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(complaint)
        time.sleep(0.1)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def running() -> Iterator[Slurm]:
    """Starts the daemons. Afterwards it cancels every job, and stops them."""
    for program, package in PACKAGES.items():
        if not shutil.which(program, path=TOOLS):
            raise Unavailable(f"{program} is missing: install Debian's {package} package")
    if os.geteuid() != 0:
        raise Unavailable("Slurm's daemons need root")
    with ExitStack() as cleanup:
        # The path of a socket must be short, which pytest's folders are not.
        made = tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True)
        folder = Path(cleanup.enter_context(made))
        slurm, log = Slurm(folder), cleanup.enter_context((folder / "log").open("w"))
        for name in ("state", "n1", "n2"):
            (folder / name).mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for card in range(4):
            (folder / f"gpu{card}").symlink_to(os.devnull)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3] Flags=nvidia_gpu_env\n")
        settings = {"host": socket.gethostname().split(".")[0], "ports": _free_ports(3)}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, **settings))

        def start(command: str) -> None:
            # Should the tests be killed, the daemons still end.
            words, output = ["timeout", "1800", *command.split()], {"stdout": log, "stderr": log}
            environment = slurm.environment | {"PATH": TOOLS}
            daemon = subprocess.Popen(words, env=environment, stdin=subprocess.DEVNULL, **output)
            cleanup.callback(daemon.wait)
            cleanup.callback(daemon.terminate)

        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        flags = " ".join(f"--{flag}={folder}/munge.{ending}" for flag, ending in files.items())
        try:
            start(f"munged --foreground --force {flags}")
            _wait_for((folder / "munge.sock").exists, "munged did not start")
            start("slurmctld -D")
            _wait_for(lambda: "UP" in slurm.ask("scontrol ping"), "slurmctld did not start")
            start("slurmd -D -N n1")
            start("slurmd -D -N n2")
            _wait_for(lambda: slurm.ask("sinfo -h -t idle -o %D") == "2", "the nodes are not up")
        except TimeoutError:
            print((folder / "log").read_text())
            raise
        try:
            yield slurm
        finally:
            slurm.ask("scancel --partition=all")
            with suppress(TimeoutError):
                _wait_for(lambda: not slurm.ask("squeue --noheader"), "the jobs did not end")

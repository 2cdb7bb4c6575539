"""Times `ArrayDict` and `Pool` beside the usual mpi4py code, on 2 ranks of each MPI family."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping

import numpy as np
import partita
from timing import print_heading, print_row, seconds_of, shown

LAUNCHERS = {"mpiexec.openmpi": ["--allow-run-as-root", "--bind-to", "none"], "mpiexec.mpich": []}
ARRAY_ELEMENTS = 1024

# Each contestant is collective, and returns the seconds that its timed part took on rank 0.
Contestant = Callable[[], float]


def identity(task):
    return task


class Races:
    def __init__(self, scale: float, repeats: int) -> None:
        from mpi4py import MPI

        self.MPI, self.comm, self.rank = MPI, MPI.COMM_WORLD, MPI.COMM_WORLD.rank
        self.scale, self.repeats = scale, repeats
        self.count = max(2, int(1000 * scale))
        keys = range(self.rank, self.count, self.comm.size)
        self.local = {key: np.full(ARRAY_ELEMENTS, float(key)) for key in keys}

    def report(self, case: str, ours: Contestant, peers: Mapping[str, Contestant], per=1) -> None:
        contestants = {"Partita": ours, **peers}
        best = dict.fromkeys(contestants, math.inf)
        for _ in range(self.repeats):
            for name, contestant in contestants.items():
                best[name] = min(best[name], contestant() / per)
        for name in peers if self.rank == 0 else ():
            ratio = f"{best[name] / best['Partita']:.1f}"
            print_row([case, shown(best["Partita"]), name, shown(best[name]), ratio])

    def together(self, call: Callable[[], object]) -> float:
        self.comm.Barrier()
        return seconds_of(lambda: (call(), self.comm.Barrier()))

    def a_window_per_key(self) -> list:
        windows = []
        for key in range(self.count):
            array = self.local.get(key)
            window = self.MPI.Win.Allocate(0 if array is None else array.nbytes, comm=self.comm)
            if array is not None:
                window.Lock(self.rank)
                window.Put(array, self.rank)
                window.Unlock(self.rank)
            window.Fence()
            windows.append(window)
        return windows

    def publish(self) -> None:
        def ours() -> float:
            d = []
            seconds = self.together(lambda: d.append(partita.ArrayDict.from_dict(self.local)))
            assert d[0][1][0] == 1
            return seconds

        def theirs() -> float:
            windows = []
            seconds = self.together(lambda: windows.extend(self.a_window_per_key()))
            for window in windows:
                window.Free()
            return seconds

        self.report(f"Publish {self.count:,} arrays of 8 KB", ours, {"a window per key": theirs})

    def read(self) -> None:
        d, windows = partita.ArrayDict.from_dict(self.local), self.a_window_per_key()
        remote = [key for key in range(self.count) if key not in self.local]

        def get(key: int) -> np.ndarray:
            array, window, owner = np.empty(ARRAY_ELEMENTS), windows[key], key % self.comm.size
            window.Lock(owner, self.MPI.LOCK_SHARED)
            window.Get(array, owner)
            window.Unlock(owner)
            return array

        def reading(read: Callable[[int], np.ndarray]) -> Contestant:
            def read_all() -> None:
                for key in remote:
                    read(key)

            assert all(read(key)[-1] == key for key in remote)
            return lambda: self.together(read_all)

        peers = {"`Lock`, `Get`, `Unlock`": reading(get)}
        self.report("Read one, as a copy", reading(d.__getitem__), peers, len(remote))
        self.report("Read one, as a view", reading(d.view), peers, len(remote))
        self.comm.Barrier()
        for window in windows:
            window.Free()

    def tasks(self) -> None:
        import schwimmbad

        def timed(pool, thousands: int) -> float:
            tasks = list(range(int(1000 * thousands * self.scale)))
            start = time.perf_counter()
            results = pool.map(identity, tasks)
            seconds = time.perf_counter() - start
            assert list(results) == tasks
            return seconds / len(tasks)

        def ours() -> float:
            with partita.Pool() as pool:
                return timed(pool, 500) if pool.is_master() else 1.0

        def theirs() -> float:
            # Its workers serve inside the constructor, and then exit.
            with contextlib.suppress(SystemExit):
                with schwimmbad.MPIPool(self.comm.Dup()) as pool:
                    seconds = timed(pool, 20)
                # Else it would close again at exit, with messages that nobody receives.
                pool.workers.clear()
                return seconds
            return 1.0

        self.report("1,000 trivial tasks", ours, {"schwimmbad": theirs}, per=1e-3)

    def sum(self) -> None:
        array = np.empty(int(8_000_000 * self.scale))
        incoming, comm = np.empty_like(array), self.comm

        def tree() -> None:
            for step in (1 << level for level in range((comm.size - 1).bit_length())):
                if self.rank & step:
                    comm.Send(array, self.rank - step)
                    break
                if self.rank + step < comm.size:
                    comm.Recv(incoming, self.rank + step)
                    np.add(array, incoming, out=array)

        def reduce() -> None:
            comm.Reduce(*((array, None) if self.rank else (self.MPI.IN_PLACE, array)))

        def summing(call: Callable[[], object]) -> Contestant:
            def contestant() -> float:
                array[:] = 1
                seconds = self.together(call)
                assert self.rank or (array == comm.size).all()
                return seconds

            return contestant

        def ours() -> float:
            # An open pool polls MPI, which must not disturb the peers.
            with partita.Pool() as pool:
                pool.open_window(array)
                return summing(pool.accumulate)()

        peers = {"a send/recv tree": summing(tree), "`MPI_Reduce`": summing(reduce)}
        self.report(f"Sum {array.nbytes / 1e6:.0f} MB", ours, peers)


def launch_under_each_mpi() -> None:
    """Runs this command again on 2 ranks of each family."""
    installed = [program for program in LAUNCHERS if shutil.which(program)]
    if not installed:
        sys.exit("Run this under mpiexec -n 2, or install Debian's openmpi-bin or mpich.")
    for program in installed:
        print(f"\n{program} -n 2", flush=True)
        command = ["timeout", "-k", "5", "600", program, *LAUNCHERS[program], "-n", "2"]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run([*command, sys.executable, *sys.argv], env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if partita.world().size > 1:
        races = Races(options.scale, options.repeats)
        if races.rank == 0:
            print_heading(["Case", "Partita", "Peer", "Its time", "Speed-up"])
        for race in (races.publish, races.read, races.tasks, races.sum):
            race()
        return
    launch_under_each_mpi()


if __name__ == "__main__":
    main()

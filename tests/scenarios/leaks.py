"""Shows that calls leak no memory, threads, descriptors or MPI handles.

mpiexec -n 2 python tests/scenarios/leaks.py [CALLS]
"""

import contextlib
import ctypes
import gc
import os
import sys

import numpy as np
import partita

#: What may come and go between two readings, however many calls lie between them.
SLACK = {"heap bytes": 1 << 17, "Python blocks": 300, "resident bytes": 1 << 22}
PROBES = 200


class _Heap(ctypes.Structure):
    _fields_ = [(f"field{i}", ctypes.c_size_t) for i in range(10)]


def heap_bytes():
    """What glibc's allocator has handed out, to Rust and to MPI alike."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Heap
    heap = mallinfo()
    return heap.field4 + heap.field7


def handle_marks():
    """The highest numbers that MPI gives to new handles. It reuses freed ones, so leaks show."""
    from mpi4py import MPI

    alone = MPI.COMM_SELF
    kinds = {
        "communicators": alone.Dup,
        "datatypes": lambda: MPI.BYTE.Create_contiguous(3),
        "groups": lambda: MPI.COMM_WORLD.Get_group().Excl([0]),
        # Open MPI numbers a request only when asked, so there a lost one shows in the heap.
        "requests": lambda: alone.Recv_init(bytearray(1), 0),
    }
    marks = {}
    for name, make in kinds.items():
        made = [make() for _ in range(PROBES)]
        marks[f"MPI {name}"] = max(handle.py2f() & 0xFFFFFFFF for handle in made)
        for handle in reversed(made):
            handle.Free()
    return marks


def usage():
    gc.collect()
    # It keeps up to 4,096 names that native code has looked up.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    partita.world().barrier()
    with open("/proc/self/statm") as pages, open("/proc/self/maps") as maps:
        return handle_marks() | {
            "threads": len(os.listdir("/proc/self/task")),
            "descriptors": len(os.listdir("/proc/self/fd")),
            "shared windows": maps.read().count("partita-window"),
            "resident bytes": int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
            "Python blocks": sys.getallocatedblocks(),
            "heap bytes": heap_bytes(),
        }


def kinds_of_call():
    rank, spread = partita.world().rank, {"scheduler": "round-robin", "tile": 8}
    a, u = 9 * np.eye(12) + 1, np.arange(30.0)
    solve = partita.jit(lambda a: np.linalg.solve(a, a @ a), **spread)
    step = partita.jit(lambda u: u / 2 + np.roll(u, 1) / 2, outputs="resident", **spread)
    negate = partita.op(np.negative, lambda x: x)
    with_op = partita.jit(lambda u: negate(u) + 1, **spread)
    large = partita.jit(lambda x: x[::-1] + 1, scheduler="round-robin", tile=20_000)

    @partita.jit(**spread)
    def smooth(u):
        u[1:-1] = (u[2:] + u[:-2]) / 2
        return u[1:]

    @partita.spmd
    def swap(x):
        sending = partita.isend(x, 1 - rank)
        received = partita.recv(x.shape, x.dtype, 1 - rank)
        sending.wait()
        return received

    def fail():
        with contextlib.suppress(np.linalg.LinAlgError):
            solve(0 * a)

    def disagree():
        with contextlib.suppress(partita.DisagreementError):
            solve(a + rank)

    return [
        lambda: solve(a),
        lambda: solve(partita.spec(a.shape, float) if rank else a),
        lambda: smooth(u),
        lambda: np.asarray(step(u)),
        lambda: with_op(u),
        lambda: large(np.ones(40_000)),
        lambda: swap(u),
        lambda: partita.jit(lambda u: u + 1, **spread)(u),
        fail,
        disagree,
    ]


def leaks(calls, kinds):
    """What grew over `calls` calls, which go round `kinds`. Rank 0 prints all readings."""

    def run(count):
        for call in range(count):
            kinds[call % len(kinds)]()
        return usage()

    run(10 * len(kinds))
    before, after = run(10 * len(kinds)), run(calls)
    if partita.world().rank == 0:
        for name in before:
            print(f"{name:18} {before[name]:12} {after[name] - before[name]:+9} in {calls} calls")
    return [name for name in before if after[name] - before[name] > SLACK.get(name, 0)]


if __name__ == "__main__":
    if partita.world().size != 2:
        sys.exit(__doc__)
    if grown := leaks(int(sys.argv[1]) if sys.argv[1:] else 10_000, kinds_of_call()):
        sys.exit(f"rank {partita.world().rank} leaks: {', '.join(grown)}")

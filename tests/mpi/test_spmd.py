"""Hand-placed messages, on simulated ranks and on both MPI families."""

import re

import numpy as np
import partita
import pytest
import spmd_scenarios
from partita import Cluster, recv, send, spmd


@pytest.mark.parametrize("scenario", spmd_scenarios.ALL, ids=lambda scenario: scenario.__name__)
@pytest.mark.parametrize(("ranks", "cores", "seed"), [(2, 1, None), (5, 2, 1)])
def test_simulated_ranks(scenario, ranks, cores, seed):
    Cluster.simulated(ranks, cores, seed).run(scenario)


@pytest.mark.parametrize(("ranks", "scenarios"), [(2, "*ALL"), (5, "ring, refusals")])
def test_mpi_ranks(launch, ranks, scenarios):
    done = launch(f"from spmd_scenarios import *; run({scenarios})", ranks)
    assert sorted(map(int, re.findall(r"<(\d+)>", done.stdout))) == list(range(ranks))


def test_ranks_on_two_hosts_exchange_and_exit_at_different_times(launch_apart):
    script = """
        import time
        from spmd_scenarios import *
        run(there_and_back, all_send_and_then_receive)
        time.sleep(0.3 * place()[0])
    """
    assert sorted(re.findall(r"<(\d+)>", launch_apart(script).stdout)) == ["0", "1"]


@pytest.mark.parametrize("threads", ["multiple", "funneled"])
def test_an_exchange_with_a_rank_that_runs_only_mpi4py(launch, mpi4py_first, threads):
    script = f"""
        import mpi4py, numpy as np, pytest
        mpi4py.rc.thread_level = {threads!r}
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        flipped = world.Split(0, -world.rank)
        x = np.arange(300_000.0)
        if world.rank == 1:
            world.send("the program's own", 0, tag=5)
            for comm, peer in ((world, 0), (flipped, 1)):
                got = np.empty_like(x)
                comm.Recv(got, peer, tag=11)
                comm.Send(2 * got, peer, tag=12)
            for length in (0, 2, 4, 3):
                world.Send(np.ones(length), 0, tag=13)
        else:
            import partita
            def ask(x, peer):
                partita.send(x + 1, peer, 11)
                return partita.recv(x.shape, x.dtype, peer, 12)
            assert (partita.spmd(ask, peers="external")(x, 1) == (x + 1) * 2).all()
            assert (partita.spmd(ask, peers="external", comm=flipped)(x, 0) == (x + 1) * 2).all()
            take = partita.spmd(lambda: partita.recv(3, "float64", 1, 13), peers="external")
            for _ in range(3):
                with pytest.raises(partita.MessageError, match="wrong size"):
                    take()
            assert take().tolist() == [1, 1, 1]
            print(world.recv(source=1, tag=5))
    """
    assert launch(script, env=mpi4py_first).stdout == "the program's own\n"


def test_an_interrupt_gives_up_on_an_external_peer(launch):
    script = """
        import os, signal, threading, partita, pytest
        world = partita.world()
        if world.rank == 0:
            take = partita.spmd(lambda: partita.recv(3, "float64", 1), peers="external")
            take.plan()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                take()
        world.barrier()
        if world.rank == 0:
            print(take())
        else:
            partita.spmd(lambda: partita.send([1.0, 2, 3], 0), peers="external")()
    """
    assert launch(script).stdout == "[1. 2. 3.]\n"


def test_the_function_may_ask_mpi4py_for_its_rank(launch):
    launch("""
        import numpy as np, partita, pytest
        from mpi4py import MPI

        comm = MPI.COMM_WORLD

        @partita.spmd(peers="external")
        def swap(x):
            other = comm.size - 1 - MPI.COMM_WORLD.Get_rank()
            partita.send(x + comm.rank, other)
            return partita.recv(x.shape, x.dtype, other)

        assert swap(np.ones(2)).tolist() == [2 - comm.rank] * 2

        scale = partita.spmd(lambda x: x * comm.Get_size(), peers="external")
        for comm in MPI.COMM_WORLD, MPI.COMM_SELF:
            assert scale(np.ones(1)) == comm.size
        with pytest.raises(partita.TraceError, match="`comm` may read"):
            partita.spmd(lambda: comm.Barrier(), peers="external")()
    """)


def test_a_function_made_outside_the_ranks_serves_each_of_them():
    cluster = Cluster.simulated(3)

    @spmd(cluster=cluster)
    def shift(x):
        world = partita.world()
        send(x + world.rank, (world.rank + 1) % world.size)
        return recv((), x.dtype, (world.rank - 1) % world.size)

    for _ in range(2):
        assert cluster.run(shift, np.array(10)) == [12, 10, 11]
    assert cluster.run(lambda: partita.world().uses_mpi) == [False] * 3
    with pytest.raises(ValueError, match="simulated cluster's `run`"):
        shift(np.array(10))


def test_one_process_is_its_own_peer():
    assert spmd(spmd_scenarios.idle)(np.ones(1)) == 1
    spmd_scenarios.all_send_and_then_receive()
    with pytest.raises(partita.MessageError, match="cycle"):
        spmd(lambda: send(recv(1, "int8", 0), 0))()


def test_a_simulated_rank_that_raises_or_returns_frees_the_others():
    def body(leave):
        return leave() if partita.world().rank == 1 else spmd_scenarios.ring()

    with pytest.raises(ZeroDivisionError) as caught:
        Cluster.simulated(3).run(body, lambda: 1 // 0)
    assert caught.value.__notes__ == ["Raised on simulated rank 1"]
    with pytest.raises(partita.CommunicationError):
        Cluster.simulated(3).run(body, lambda: None)


def test_misuse_is_refused():
    with pytest.raises(RuntimeError, match="only inside"):
        send(np.ones(1), 0)
    with pytest.raises(ValueError, match=r"test_spmd.py:\d+ .* use spmd"):
        partita.jit(lambda x: send(x, 0))(np.ones(1))
    with pytest.raises(partita.errors.TraceError):
        spmd(lambda: 1 if recv((), "bool", 0) else None)()
    with pytest.raises(ValueError, match="peers must be"):
        spmd(spmd_scenarios.idle, peers="all")
    with pytest.raises(TypeError, match="external peers take no part"):
        spmd(spmd_scenarios.idle, outputs="root", peers="external")
    with pytest.raises(ValueError, match="not simulated"):
        Cluster.local().run(print)

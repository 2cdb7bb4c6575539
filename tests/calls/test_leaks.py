"""A short form of `leaks.py`."""


def test_calls_leak_nothing_and_a_leak_would_show(launch):
    launch("""
        import os, partita
        from leaks import kinds_of_call, leaks

        partita.world()
        assert leaks(500, kinds_of_call()) == []

        from mpi4py import MPI

        lost = []
        lose = lambda: lost.append((MPI.COMM_SELF.Dup(), os.pipe(), bytearray(10_000)))
        assert {"MPI communicators", "descriptors", "heap bytes"} <= set(leaks(30, [lose]))
    """)

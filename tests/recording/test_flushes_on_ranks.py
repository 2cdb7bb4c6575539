"""Recorded calls under MPI."""


def test_ranks_flush_together_and_part_with_an_error(launch):
    launch("""
        import numpy as np, partita, pytest
        from recording_support import is_planned

        world = partita.world()
        rank = world.rank
        x = np.linspace(0, 1, 400_000)

        def relax(u):
            np.random.seed(0)
            for step in range(5):
                u = np.sin(u) + 0.01 * np.random.rand(len(u))
                if rank == 0:
                    print(end="")
                if u.max() > 10:
                    break
            return u

        jitted = partita.jit(relax)
        assert np.allclose(jitted(x), relax(x)) and is_planned(jitted)

        @partita.jit
        def parting(u):
            y = np.sin(u) * 2
            if rank == 0:
                return np.unique(y)  # first
            return np.partition(y, 3)  # second

        lines = open(__file__).read().splitlines()
        first, second = (1 + next(i for i, line in enumerate(lines) if line.endswith(f"# {word}"))
                         for word in ("first", "second"))
        with pytest.raises(partita.DisagreementError, match=f"py:{first}.*py:{second}"):
            parting(x)

        @partita.jit
        def one_returns(u, then):
            np.random.rand()
            if rank == 0:
                np.unique(np.sin(u) * 2)
            then()

        for then, place in [(int, "the end of the function"), (world.barrier, "a barrier")]:
            with pytest.raises(partita.DisagreementError, match=f"the flush at .*{place}"):
                one_returns(x, then)

        @partita.jit
        def one_raises(u):
            if rank == 1:
                raise KeyError("only here")
            return np.unique(np.sin(u) * 2)

        with pytest.raises(KeyError, match="only here"):
            one_raises(x)

        @partita.jit
        def one_prints(u):
            y = np.sin(u) * 2
            if rank == 0:
                print(end="")
            return y

        for _ in range(3):
            assert np.allclose(one_prints(x), np.sin(x) * 2)
        assert np.allclose(jitted(x), relax(x))
    """)


def test_arguments_and_results_go_where_the_options_say(launch):
    launch("""
        import numpy as np, partita

        rank = partita.world().rank
        x = np.linspace(0, 1, 400_000)
        expected = np.unique(np.sin(x))

        def distinct(u):
            return np.unique(np.sin(u))

        assert np.allclose(partita.jit(distinct)(partita.spec(x.shape) if rank else x), expected)
        assert np.allclose(partita.jit(distinct, inputs="root")(x + rank), expected)
        assert np.allclose(partita.jit(distinct, starts={"u": 1})(x + 1 - rank), expected)
        assert (partita.jit(distinct, outputs="root")(x) is None) == (rank == 1)
        assert (partita.jit(distinct, ends=1)(x) is None) == (rank == 0)
        handle = partita.jit(distinct, outputs="resident")(partita.put(x))
        assert isinstance(handle, partita.Resident) and np.allclose(handle, expected)
        assert np.allclose(partita.jit(lambda: np.unique(-handle * 2))(), -2 * expected[::-1])
    """)

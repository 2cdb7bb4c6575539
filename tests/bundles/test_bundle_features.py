"""Bundles with named ranks, resident arrays, messages, changed captured arrays and branches."""

from pathlib import Path

import numpy as np
import partita
import pytest
from bundle_support import command
from partita import Cluster
from trace_support import assert_same

U = np.random.default_rng(0).random((120, 90))  # Large enough to be spread.
V = U[::-1] * 3


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("u.npy", U)
    np.save("v.npy", V)


def run(*words, launcher=()):
    done = command("run", *words, "-o", "out", launcher=launcher)
    assert (done.returncode, done.stderr) == (0, "")


def results(folder="out"):
    return {path.stem: np.load(path)[()] for path in sorted(Path(folder).glob("*.npy"))}


def assert_reported(bundle, run="out", rank=0):
    done = command("report", bundle, "--run", run, "-o", "trace.json")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"Measured rank {rank}" in Path("trace.json").read_text()


def blend(u, v):
    return {"mixed": u + v, "peak": (u * v).max()}


def test_each_rank_gets_only_what_ends_there():
    options = {"starts": {"u": 2, "v": 1}, "ends": [1, None]}
    partita.compile(blend, U, V, cluster=Cluster.simulated(3), **options).save("plan")
    assert_same(partita.load_plan("plan")(U, V), blend(U, V))

    def main():
        rank, absent = partita.world().rank, partita.spec(U.shape)
        return partita.load_plan("plan")(U if rank == 2 else absent, V if rank == 1 else -V)

    for rank, found in enumerate(Cluster.simulated(3).run(main)):
        assert_same(found["peak"], blend(U, V)["peak"])
        np.testing.assert_equal(found["mixed"], U + V if rank == 1 else None)


def test_run_reads_and_writes_on_the_named_ranks(launch):
    options = {"starts": {"u": 2, "v": 1}, "ends": [1, None]}
    partita.compile(blend, U, V, cluster=Cluster.simulated(3), **options).save("plan")
    assert "u: float64[120, 90], on rank 2" in command("check", "plan").stdout
    Path("u.npy").rename("u2.npy")
    Path("v.npy").rename("v1.npy")
    words = ["run", "plan", "-i", "u=u{rank}.npy", "-i", "v=v{rank}.npy", "-o", "out{rank}"]
    done = command(*words, launcher=launch.launcher(3))
    assert (done.returncode, done.stderr) == (0, "")
    assert_same(results("out1") | results("out0"), blend(U, V))
    assert list(results("out1")) == ["mixed"] and not Path("out2").exists()


def relax(u):
    new = partita.repeat(3, lambda v: (v + np.roll(v, 1, 0) + np.roll(v, 1, 1)) / 3, u)
    return {"mean": new.mean(), "u": new}


def save_resident(ranks):
    u = partita.spec(U.shape, resident=True)
    partita.compile(relax, u, cluster=Cluster.simulated(ranks), outputs="resident").save("plan")


def use_resident(cluster):
    plan = partita.load_plan("plan", cluster)
    for given in U, partita.put(U, cluster=cluster):
        found = plan(plan(given)["u"])
        assert all(isinstance(array, partita.Resident) for array in found.values())
        np.testing.assert_allclose(found["u"], relax(relax(U)["u"])["u"])
        total = partita.jit(np.sum, cluster=cluster)(found["u"])
        np.testing.assert_allclose(total, float(found["mean"]) * U.size)
        partita.world().barrier()


@pytest.mark.parametrize("ranks", [1, 3])
def test_handles_pass_between_a_loaded_plan_and_other_calls(ranks):
    save_resident(ranks)
    use_resident(Cluster.simulated(ranks))
    Cluster.simulated(ranks).run(use_resident, None)


def test_handles_under_mpi(launch):
    save_resident(3)
    launch(
        f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        import test_bundle_features
        test_bundle_features.use_resident(None)
        """,
        3,
    )
    run("plan", "-i", "u=u.npy", launcher=launch.launcher(3))
    assert_same(results(), relax(U))
    assert_reported("plan", rank=2)


@pytest.mark.parametrize("ranks", [1, 4])
def test_run_turns_resident_arrays_into_files(ranks):
    save_resident(ranks)
    run("plan", "-i", "u=u.npy")
    assert_same(results(), relax(U))
    assert_reported("plan")


def test_a_handle_cannot_be_changed():
    partita.compile(lambda u: u.fill(1.0), U.copy()).save("plan")
    with pytest.raises(partita.ArgumentError, match="must be a writable array"):
        partita.load_plan("plan")(partita.put(U))


def swap(u):
    rank, size = partita.world().rank, partita.world().size
    partita.send(u[0] * (rank + 1), (rank + 1) % size)
    return {"sum": u + partita.recv(u.shape[1], u.dtype, (rank - 1) % size)}


def swapped(arrays, rank):
    before = (rank - 1) % len(arrays)
    return {"sum": arrays[rank] + arrays[before][0] * (before + 1)}


def save_own(function, folder="plan", ranks=2, **options):
    def main():
        partita.spmd(function, **options).plan(U).save(f"{folder}{partita.world().rank}")

    Cluster.simulated(ranks).run(main)


@pytest.mark.parametrize("peers", ["checked", "external"])
def test_each_rank_runs_its_own_bundle(peers):
    save_own(swap, peers=peers)

    def main():
        rank = partita.world().rank
        return partita.load_plan(f"plan{rank}")([U, V][rank])

    assert_same(Cluster.simulated(2).run(main), [swapped([U, V], rank) for rank in (0, 1)])
    assert "1 alone, as its spmd function" in command("check", "plan1").stdout
    with pytest.raises(ValueError, match="spmd function of rank 1, but this is no rank"):
        partita.load_plan("plan1")(U)


@pytest.mark.parametrize("peers", ["checked", "external"])
def test_run_gives_each_rank_its_own_bundle(peers, launch):
    save_own(swap, peers=peers)
    Path("u.npy").rename("u0.npy")
    Path("v.npy").rename("u1.npy")
    run("plan{rank}", "-i", "u=u{rank}.npy", launcher=launch.launcher(2))
    for rank in 0, 1:
        assert_same(results(f"out/rank{rank}"), swapped([U, V], rank))
    assert_reported("plan1", "out/rank1", rank=1)


def test_external_peers_on_a_communicator_of_the_program_s(launch, mpi4py_first):
    save_own(swap, peers="external")
    script = """
        from mpi4py import MPI
        import numpy as np, partita

        backwards = MPI.COMM_WORLD.Split(0, -MPI.COMM_WORLD.rank)
        plan = partita.load_plan(f"plan{backwards.rank}", partita.Cluster.mpi(backwards))
        np.save(f"sum{backwards.rank}", plan(np.load("uv"[backwards.rank] + ".npy"))["sum"])
    """
    launch(script, 2, env=mpi4py_first)
    for rank in 0, 1:
        assert_same(np.load(f"sum{rank}.npy"), swapped([U, V], rank)["sum"])


def test_a_loaded_plan_and_a_live_function_are_peers():
    save_own(swap)

    def main():
        live, rank = partita.spmd(swap), partita.world().rank
        return [(partita.load_plan("plan1") if rank else live)(U) for _ in range(2)][1]

    assert_same(Cluster.simulated(2).run(main), [swapped([U, U], rank) for rank in (0, 1)])


def test_bundles_that_do_not_belong_together_fail_on_every_rank():
    save_own(swap)
    save_own(lambda u: swap(u[:, 1:]), "narrow")

    def main():
        with pytest.raises(partita.MessageError, match="89"):
            partita.load_plan(["plan0", "narrow1"][partita.world().rank])(U)
        with pytest.raises(ValueError, match="spmd function of rank 0, but this is rank 1"):
            partita.load_plan("plan0")(U)

    Cluster.simulated(2).run(main)


def test_the_ranks_of_an_spmd_bundle_share_one_rank_s_input(launch):
    save_own(swap, starts={"u": 1}, ends=0)
    Path("v.npy").rename("v1.npy")
    run("plan{rank}", "-i", "u=v{rank}.npy", launcher=launch.launcher(2))
    assert_same(results("out/rank0"), swapped([V, V], 0))
    assert results("out/rank1") == {}


def accumulator():
    history = np.zeros((2, 90))
    newest = history[1]

    def remember(u):
        before = newest.sum()
        history[0] = history[1]
        history[1] += u[0]
        return before + history.sum()

    return remember, history


@pytest.mark.parametrize("options", [{}, {"outputs": "root"}, {"outputs": "resident"}])
def test_a_loaded_plan_keeps_the_captured_arrays_that_it_changes(options):
    (saved, untouched), (in_numpy, _) = accumulator(), accumulator()
    partita.compile(saved, U, cluster=Cluster.simulated(2), **options).save("plan")
    plan = partita.load_plan("plan")
    for u in U, V:
        np.testing.assert_allclose(plan(u), in_numpy(u))
    plan.save("later")
    np.testing.assert_allclose(partita.load_plan("later")(U), in_numpy(U))
    assert not untouched.any()


def test_run_writes_a_changed_captured_array(launch):
    remember, history = accumulator()
    remember(V)
    partita.compile(remember, U, cluster=Cluster.simulated(2)).save("plan")
    run("plan", "-i", "u=u.npy", launcher=launch.launcher(2))
    assert_same(results()["output0"], remember(U))
    assert_same(results()["history"], history)


def checkpoint(u, rounds, target):
    def keep(v):
        partita.save(target, v)
        return v * 0.25

    return partita.repeat(rounds, lambda v: partita.cond(v.max() > 3, keep, lambda v: v * 2, v), u)


def test_a_save_inside_a_branch_inside_a_loop(launch):
    plan = partita.compile(checkpoint, U, np.array(1), "t.npy", cluster=Cluster.simulated(2))
    plan.save("plan")
    loaded = partita.load_plan("plan")
    for rounds in np.array(2), np.array(7):
        assert_same(loaded(U, rounds, "found.npy"), checkpoint(U, rounds, "expected.npy"))
        assert Path("found.npy").exists() == Path("expected.npy").exists() == (rounds > 2)
    assert_same(np.load("found.npy"), np.load("expected.npy"))
    np.save("rounds.npy", 7)
    run("plan", "-i", "u=u.npy", "-i", "rounds=rounds.npy", launcher=launch.launcher(2))
    assert_same(results()["target"], np.load("expected.npy"))
    assert_reported("plan", rank=1)


def test_products_that_overflow_out_of_order_run_again_as_written():
    a, b, c = U * 1e-200, V.T * 1e200, U[:, :1] * 1e200
    partita.compile(lambda a, b, c: a @ b @ c, a, b, c).save("plan")
    assert_same(partita.load_plan("plan")(a, b, c), a @ b @ c)
    for name, array in {"a": a, "b": b, "c": c}.items():
        np.save(name, array)
    run("plan", "-i", "a=a.npy", "-i", "b=b.npy", "-i", "c=c.npy")
    assert_same(results()["output0"], a @ b @ c)
    assert_reported("plan")


def test_floating_point_errors_follow_errstate():
    partita.compile(lambda x: 1 / x, np.ones(3)).save("plan")
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match="divide by zero"):
        partita.load_plan("plan")(np.zeros(3))

"""Saving plans, and running them from their folders."""

import os
import shutil
import subprocess
import sys

import numpy as np
import partita
import pytest
from programs import WORKLOADS

TABLE = np.arange(6.0)
X = np.arange(42.0).reshape(7, 6)
SPREAD = {"scheduler": "round-robin", "tile": 3}


def weigh(x, y, scale):
    return {"rows": (x * TABLE + y) * (scale / 2), "total": x.sum(), "same": y, "unit": "m"}


def assert_weighed(found):
    np.testing.assert_equal(found, weigh(X, X + 1, 3.0))


def command(*words, launcher=()):
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    words = [*launcher, sys.executable, "-m", "partita", *map(str, words)]
    return subprocess.run(
        words, capture_output=True, text=True, timeout=90, env=os.environ | allowed
    )


@pytest.fixture
def bundle(tmp_path):
    """For two ranks that a hostfile describes, with its inputs beside it."""
    (tmp_path / "hosts").write_text("localhost slots=2")
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    np.save(tmp_path / "y.npy", (X + 1).astype(">f8"))
    cluster = partita.Cluster.from_file(tmp_path / "hosts")
    partita.compile(weigh, X, X, 3.0, cluster=cluster, **SPREAD).save(tmp_path / "plan")
    return tmp_path / "plan"


def run_words(bundle):
    inputs = [f"--input={name}={bundle.parent / name}.npy" for name in "xy"]
    return ["run", bundle, *inputs, "--output", bundle.parent / "out"]


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_survives_the_trip(name, tmp_path):
    function, args = WORKLOADS[name].function, WORKLOADS[name].inputs(0.02)
    plan = partita.compile(function, *args, cluster=partita.Cluster.simulated(2, cores=2))
    plan.save(tmp_path / "plan")
    loaded = partita.load_plan(tmp_path / "plan")
    np.testing.assert_equal(loaded(*args), plan(*args))
    assert (loaded.makespan, loaded.programs, loaded.ranks) == (plan.makespan, plan.programs, 2)
    assert (loaded.explain(), loaded.peak_memory) == (plan.explain(), plan.peak_memory)
    assert loaded.last_run.bytes_sent == plan.last_run.bytes_sent


def test_a_loaded_plan_takes_the_function_s_arguments(bundle):
    with pytest.raises(ValueError, match="for 2 ranks"):
        partita.load_plan(bundle)(X, X + 1, 3.0)
    plan = partita.load_plan(bundle, partita.Cluster.simulated(2))
    assert_weighed(plan(X, X + 1, 3.0))
    assert_weighed(plan(y=np.asfortranarray(X + 1), x=X))
    for args in [(X,), (X, X.T), (X, X.astype(int)), (X, X, 4.0), (X, X, 3.0, 1)]:
        with pytest.raises(partita.ArgumentError):
            plan(*args)


def test_the_examples_layout_does_not_matter(tmp_path):
    partita.compile(lambda x: x[0] + 1, X.T).save(tmp_path / "plan")
    np.testing.assert_equal(partita.load_plan(tmp_path / "plan")(X.T.copy()), X.T[0] + 1)


def test_run_under_a_launcher(bundle, launch):
    done = command(*run_words(bundle), launcher=launch.launcher(2))
    assert (done.returncode, done.stderr) == (0, "")
    found = {path.stem: np.load(path) for path in (bundle.parent / "out").iterdir()}
    assert_weighed(found | {"unit": "m"})
    done = command(*run_words(bundle), launcher=launch.launcher(3))
    assert done.returncode != 0 and "for 2 ranks, but the launcher started 3" in done.stderr


def test_run_and_check_alone(bundle):
    assert "x: f64[7, 6]" in command("check", bundle).stdout.replace("float", "f")
    assert "--simulate" in command(*run_words(bundle)).stderr
    assert command(*run_words(bundle), "--simulate").returncode == 0
    np.save(bundle.parent / "y.npy", X.T)
    assert "y.npy holds" in command(*run_words(bundle), "--simulate").stderr
    (bundle / "plan.bin").write_bytes(b"")
    done = command("check", bundle)
    assert done.returncode == 2 and "damaged" in done.stderr


def test_damage_to_any_file_is_found(bundle, tmp_path):
    for index, file in enumerate(bundle.iterdir()):
        copy = shutil.copytree(bundle, tmp_path / str(index))
        (copy / file.name).write_bytes(file.read_bytes()[:-3])
        with pytest.raises(ValueError, match="damaged"):
            partita.load_plan(copy)
        (copy / file.name).unlink()
        with pytest.raises(ValueError, match=file.name):
            partita.load_plan(copy)
    (bundle / "manifest.txt").write_text("partita bundle, format 999\n")
    with pytest.raises(ValueError, match="newer version"):
        partita.load_plan(bundle)


def test_saving_replaces_only_a_bundle(bundle):
    plan, before = partita.compile(np.negative, X), set(bundle.parent.iterdir())
    plan.save(bundle)
    assert partita.load_plan(bundle).ranks == 1 and set(bundle.parent.iterdir()) == before
    (bundle / "notes.txt").write_text("mine")
    for folder in (bundle, bundle.parent):
        with pytest.raises(ValueError, match="not a bundle's"):
            plan.save(folder)
    assert (bundle / "notes.txt").exists()


def in_place(x):
    x += 1


@pytest.mark.parametrize(
    ("function", "argument", "words"),
    [
        (lambda x: partita.op(np.copy, result=partita.spec(X.shape, "float64"))(x), X, "is code"),
        (in_place, X.copy(), "changes"),
        (lambda x: partita.repeat(5, lambda y: y + 1, x), X, "the loop at"),
        (lambda x: x + 1, partita.spec((400, 400), resident=True), "stay on their ranks"),
        (lambda x: x["a"] + 1, {"a": X}, "`x` is not an array"),
        (lambda x: {1: x + 1}, X, "returns a dict"),
    ],
)
def test_what_a_bundle_cannot_carry_is_refused(function, argument, words, tmp_path):
    with pytest.raises(ValueError, match=f"cannot be saved: .*{words}"):
        plan = partita.compile(function, argument, cluster=partita.Cluster.simulated(2))
        plan.save(tmp_path / "plan")
    assert not list(tmp_path.iterdir())

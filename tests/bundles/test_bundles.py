"""Saving plans, and running them from their folders."""

import shutil
from pathlib import Path

import numpy as np
import partita
import pytest
from bundle_support import command
from programs import WORKLOADS

TABLE = np.arange(6.0)
X = np.arange(42.0).reshape(7, 6)
SPREAD = {"scheduler": "round-robin", "tile": 3}


def weigh(x, y, scale):
    return {"rows": (x * TABLE + y) * (scale / 2), "total": x.sum(), "same": y, "unit": "m"}


def assert_weighed(found):
    np.testing.assert_equal(found, weigh(X, X + 1, 3.0))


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
    found = {path.stem: np.load(path) for path in (bundle.parent / "out").glob("*.npy")}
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
        (copy / file.name).write_bytes(file.read_bytes()[:-3] or b"?")
        with pytest.raises(ValueError, match="damaged"):
            partita.load_plan(copy)
        (copy / file.name).unlink()
        with pytest.raises(ValueError, match=file.name):
            partita.load_plan(copy)
    (bundle / "manifest.txt").write_text("partita bundle, format 999\n")
    with pytest.raises(ValueError, match="newer version"):
        partita.load_plan(bundle)


def test_run_refuses_a_file_in_place_of_a_folder(bundle):
    done = command("run", "--simulate", bundle / "plan.bin", "-o", "unused")
    assert done.returncode == 2 and "plan.bin is a file" in done.stderr


def test_saving_replaces_only_a_bundle(bundle):
    plan, before = partita.compile(np.negative, X), set(bundle.parent.iterdir())
    plan.save(bundle)
    assert partita.load_plan(bundle).ranks == 1 and set(bundle.parent.iterdir()) == before
    (bundle / "notes.txt").write_text("mine")
    for folder in (bundle, bundle.parent):
        with pytest.raises(ValueError, match="not a bundle's"):
            plan.save(folder)
    assert (bundle / "notes.txt").exists()


def centre(source, target, weights):
    x = partita.load(source) * partita.load("scale.npy") * weights
    partita.save(target, x - x.mean(axis=0))
    partita.save("sums.npy", x.sum(axis=1))
    return x.max()


@pytest.fixture
def filing(tmp_path, monkeypatch):
    """A bundle of `centre`, whose source was traced in Fortran order."""
    monkeypatch.chdir(tmp_path)
    for name, array in ("monday", np.asfortranarray(X)), ("tuesday", X + 5), ("scale", TABLE):
        np.save(f"{name}.npy", array)
    cluster = partita.Cluster.simulated(2)
    plan = partita.compile(centre, "monday.npy", Path("m.npy"), X, cluster=cluster, **SPREAD)
    plan.save("plan")
    assert not Path("m.npy").exists()
    np.save("weights.npy", X)


def assert_centred(x, target, sums):
    x = x * TABLE * X
    np.testing.assert_allclose(np.load(target), x - x.mean(axis=0), atol=1e-9)
    np.testing.assert_equal(np.load(sums), x.sum(axis=1))


def test_a_loaded_plan_loads_and_saves_files(filing):
    plan = partita.load_plan("plan")
    assert plan("monday.npy", Path("m.npy"), X) == (X * TABLE * X).max()
    assert_centred(X, "m.npy", "sums.npy")
    plan(Path("tuesday.npy"), "t.npy", X)
    assert_centred(X + 5, "t.npy", "sums.npy")
    before = set(Path().iterdir())
    with pytest.raises(partita.ArgumentError, match=r"`source` was planned as .* scale\.npy holds"):
        plan("scale.npy", "new.npy", X)
    with pytest.raises(FileNotFoundError, match="absent"):
        plan("absent.npy", "new.npy", X)
    assert set(Path().iterdir()) == before


def test_run_loads_and_saves_files_under_a_launcher(filing, launch):
    assert 'traced as "scale.npy"' in command("check", "plan").stdout
    words = ["run", "plan", "-i", "weights=weights.npy", "-o", "out"]
    done = command(*words, "-i", "source=tuesday.npy", launcher=launch.launcher(2))
    assert (done.returncode, done.stderr) == (0, "")
    assert_centred(X + 5, "out/target.npy", "out/sums.npy")
    assert command(*words, "--save", "target=here.npy").returncode == 0
    assert_centred(X, "here.npy", "out/sums.npy")
    assert "no saved file `other`" in command(*words, "--save", "other=x.npy").stderr
    assert not Path("sums.npy").exists() and not Path("m.npy").exists()


@pytest.mark.parametrize(
    "function",
    [
        lambda path: partita.load(path) * len(path),
        lambda path: partita.load(path) + partita.load(path.replace("mon", "tues")),
        lambda path: partita.load(path.removeprefix("./")) + 1,
        lambda path: (partita.save("new.npy", X), partita.load(path) + 1)[1],
    ],
)
def test_a_path_that_matters_in_other_ways_is_fixed(function, filing):
    partita.compile(function, "monday.npy").save("other")
    plan = partita.load_plan("other")
    np.testing.assert_equal(plan("monday.npy"), function("monday.npy"))
    with pytest.raises(partita.ArgumentError, match="`path` was fixed"):
        plan("tuesday.npy")


def relax(u, rounds):
    def sweep(v):
        return (v + np.roll(v, 1, axis=0) + partita.load("floor.npy")) / 3

    def halve(state):
        return partita.repeat(2, lambda v: v * 0.9, state[0]), state[1] + 1

    v = partita.repeat(rounds, sweep, u + 1)
    v, count = partita.while_loop(lambda state: state[0].max() > 0.5, halve, (v, np.array(0)))
    partita.save("relaxed.npy", v)
    return {"v": v, "count": count}


def test_loops_survive_the_trip(tmp_path, monkeypatch, launch):
    monkeypatch.chdir(tmp_path)
    u = np.random.default_rng(0).random((200, 100))
    for name, array in ("u", u), ("floor", u * 2), ("rounds", 3):
        np.save(f"{name}.npy", array)
    plan = partita.compile(relax, u, np.array(5), cluster=partita.Cluster.simulated(2))
    plan.save("plan")
    loaded = partita.load_plan("plan")
    assert (loaded.explain(), loaded.peak_memory) == (plan.explain(), plan.peak_memory)
    for rounds in np.array(0), np.array(3):
        found, expected = loaded(u, rounds), relax(u, rounds)
        np.testing.assert_allclose(found["v"], expected["v"])
        assert found["count"] == expected["count"] > 1
    words = ["run", "plan", "-i", "u=u.npy", "-i", "rounds=rounds.npy", "-o", "out"]
    done = command(*words, launcher=launch.launcher(2))
    assert (done.returncode, done.stderr) == (0, "")
    for name in "v", "relaxed":
        np.testing.assert_allclose(np.load(f"out/{name}.npy"), expected["v"])


def advance(state, layers):
    state["u"][1:-1] += state["step"] * layers[0][1:-1] @ layers[1]
    return state["u"].sum()


def test_containers_and_changed_arguments_survive_the_trip(tmp_path):
    def arguments():
        return {"u": np.asfortranarray(X), "step": 0.5}, [X + 1, np.eye(6) * 2]

    cluster = partita.Cluster.simulated(2)
    partita.compile(advance, *arguments(), cluster=cluster, **SPREAD).save(tmp_path / "plan")
    plan, ours, theirs = partita.load_plan(tmp_path / "plan"), arguments(), arguments()
    assert plan(*ours) == advance(*theirs)
    np.testing.assert_equal(ours, theirs)
    state, layers = arguments()
    for wrong, words in [
        ((state, layers[:1]), "list of length 2"),
        (({"u": X}, layers), "dict with the keys"),
        ((state | {"step": 1.0}, layers), "was fixed at 0.5"),
        ((state, [state["u"], layers[1]]), "cannot overlap"),
        ((state | {"u": np.broadcast_to(0.0, X.shape)}, layers), "writable"),
    ]:
        with pytest.raises(partita.ArgumentError, match=words):
            plan(*wrong)
    inputs = {"state_u": X, "layers_0": layers[0], "layers_1": layers[1]}
    for name, array in inputs.items():
        np.save(tmp_path / name, array)
    words = [f"--input={name}={tmp_path / name}.npy" for name in inputs]
    assert command("run", tmp_path / "plan", *words, "-o", tmp_path / "out").returncode == 0
    np.testing.assert_equal(np.load(tmp_path / "out/state_u.npy"), theirs[0]["u"])


COUNTER = np.zeros(1, int)


def next_row(x):
    row = x[range(7)[COUNTER[0]]] + 1
    COUNTER[0] += 1
    return row


@pytest.mark.parametrize(
    ("function", "argument", "words"),
    [
        (lambda x: partita.op(np.copy, result=partita.spec(X.shape, "float64"))(x), X, "is code"),
        (next_row, X, "changes `COUNTER`, and Python decides"),
        (lambda x: x.append(x[0] + 1), [X], "changes a Python object"),
        (lambda x: x[1] + 1, {1: X}, "`x` is not an array"),
        (lambda x: {1: x + 1}, X, "returns a dict"),
    ],
)
def test_what_a_bundle_cannot_carry_is_refused(function, argument, words, tmp_path):
    with pytest.raises(ValueError, match=f"cannot be saved: .*{words}"):
        plan = partita.compile(function, argument, cluster=partita.Cluster.simulated(2))
        plan.save(tmp_path / "plan")
    assert not list(tmp_path.iterdir())


def repeated(x):
    y = x + 1
    return y, y, x, x, y * 2


def keyed(x):
    y = x + 1
    return {"output1": y, "output2": y * 2, "output3": y * 3, "again": y}


@pytest.mark.parametrize("function", [repeated, keyed])
def test_each_place_in_a_result_has_its_own_file(function, tmp_path):
    partita.compile(function, X).save(tmp_path / "plan")
    np.save(tmp_path / "x.npy", X)
    done = command("run", tmp_path / "plan", "-i", f"x={tmp_path}/x.npy", "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    expected = function(X)
    if function is repeated:
        expected = {f"output{index}": array for index, array in enumerate(expected)}
    found = {path.stem: np.load(path) for path in (tmp_path / "out").glob("*.npy")}
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("second", ["new/b.npy", "new/output0.npy", "link/new/./b.npy"])
def test_two_results_cannot_go_to_one_file(second, tmp_path):
    def function(a, b):
        partita.save(a, np.ones(3))
        partita.save(b, np.zeros(3))
        return np.arange(3) + 1

    partita.compile(function, tmp_path / "a.npy", tmp_path / "b.npy").save(tmp_path / "plan")
    (tmp_path / "link").symlink_to(tmp_path)
    save = f"a={tmp_path}/{second}"
    done = command("run", tmp_path / "plan", "--save", save, "-o", tmp_path / "new")
    assert done.returncode == 2 and "would both go to" in done.stderr
    assert not (tmp_path / "new").exists()

"""`save` to HDF5, NetCDF-4 and Zarr, as their own libraries then see it."""

import errno
import os
import signal
import threading

import h5py
import netCDF4
import numpy as np
import partita
import pytest
import zarr
from call_support import SPREAD, assert_same
from dataset_support import FORMATS, contents, options_for, path_for, read, write
from file_scenarios import disk_full_after
from numpy.testing import assert_array_equal
from partita._files.datasets import saving, zarr_store
from recording_support import is_planned, recorded

X = np.random.default_rng(3).standard_normal((230, 170))
each_format = pytest.mark.parametrize("kind", FORMATS)
LAYOUTS = [{}, {"chunks": (4, 5, 20)}, {"chunks": (4, 5, 2), "compression": "gzip"}]


def each_way(function):
    """At once, as one plan, and as flushes."""
    return function, lambda *args: partita.compile(function, *args)(*args), recorded(function)


@each_format
def test_every_dtype_and_layout_is_read_back_by_the_library(tmp_path, kind):
    path, numbers = path_for(tmp_path, kind), np.arange(9 * 8 * 3).reshape(9, 8, 3) % 7
    arrays = [numbers.astype(code) for code in ("?", "u1", ">i2", "f4")] + [numbers.T.T - 1j]
    cases = [(array, layout) for array in arrays for layout in LAYOUTS]
    odd = [np.array(2.5), np.zeros(0), np.zeros((3, 0), "i2"), np.zeros(5), X.T[::-2]]
    cases += [(array, {"compression": "gzip"}) for array in odd]

    def save_all(group, arrays):
        for index, (array, (_, layout)) in enumerate(zip(arrays, cases, strict=True)):
            partita.save(path, array, dataset=f"{group}/a{index}", **layout, **options_for(kind))

    given = [array for array, _ in cases]
    save_all("now", given)
    partita.compile(save_all, "tasks/deep", given)("tasks/deep", given)
    for group in ("now", "tasks/deep"):
        for index, array in enumerate(given):
            native, name = array.astype(array.dtype.name), f"{group}/a{index}"
            assert_array_equal(partita.load(path, dataset=name), native, strict=True)
            stored = native.astype("i1") if (kind, array.dtype) == ("netcdf", bool) else native
            if index % 2 or group != "now":
                assert_array_equal(read(kind, path, name), stored, strict=True)
    assert os.listdir(tmp_path) == [path.name]


@each_format
def test_a_file_may_be_loaded_and_saved_in_one_function(tmp_path, kind):
    def program(path):
        x = partita.load(path, dataset="x")
        partita.save(path, x.T @ x, dataset="gram", chunks=(50, 60), compression="gzip")
        partita.save(path, x + 1, dataset="x")
        return x.sum(axis=0), partita.load(path, dataset="/x")[::9] * 2

    spread = partita.jit(program, cluster=partita.Cluster.simulated(3), **SPREAD | {"tile": 70})
    lazy = recorded(program, "planned recipes")
    for index, way in enumerate([*each_way(program), spread, lazy]):
        write(kind, path := path_for(tmp_path, kind, index), "x", X, (70, 90))
        sums, again = way(path)
        assert_same(sums, X.sum(axis=0))
        assert_same(again, (X + 1)[::9] * 2)
        assert_same(read(kind, path, "gram"), X.T @ X)
        assert_same(read(kind, path, "x"), X + 1)
    assert is_planned(lazy)
    assert not list(tmp_path.rglob(".partita*"))


@pytest.mark.parametrize("chunks", [(700, 9), (333, 250), None])
def test_tiles_need_not_match_the_chunks(tmp_path, chunks):
    large, path = np.arange(700.0 * 610).reshape(700, 610), tmp_path / "a.h5"

    def results(x):
        patched = x.copy()
        patched[::-3, 5::7] = -1
        return x + 1, x.T[::-1], patched, np.concatenate([x[:9], x[::-2]]), x @ x[:610] > 0

    def program(x):
        for index, result in enumerate(results(x)):
            partita.save(path, result, dataset=f"r{index}", chunks=chunks)

    partita.compile(program, large, cluster=partita.Cluster.simulated(2), tile=270)(large)
    for index, expected in enumerate(results(large)):
        assert_array_equal(read("hdf5", path, f"r{index}"), expected, strict=True)


def test_a_save_in_a_branch_that_is_not_taken_makes_nothing(tmp_path):
    def program(x, path):
        if x.sum() > 0:
            partita.save(path, x, dataset="x")

    plan = partita.compile(program, X, path := tmp_path / "a.h5")
    plan(-np.abs(X), path)
    assert not os.listdir(tmp_path)
    plan(np.abs(X), path)
    assert_same(read("hdf5", path, "x"), np.abs(X))


def test_all_else_in_an_hdf5_file_is_kept(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.attrs["title"] = "run 7"
        u = file.create_dataset("g/u", data=X.astype(">f8"), chunks=(9, 9), compression="lzf")
        file["rows"], file["other"] = np.arange(230), np.arange(3)
        u.dims[0].attach_scale(file["rows"])
        u.attrs["units"], file["other"].attrs["units"] = "m", "s"
        file["hard"], file["soft"], file["plain"] = u, h5py.SoftLink("other"), X.astype(">f8")
        file.attrs["reference"] = u.ref
    path.chmod(0o640)
    partita.save(path, 2 * X, dataset="g/u")
    partita.save(path, 3 * X, dataset="plain")
    partita.save(path, X[:5], dataset="soft", dimensions=("y", "x"))
    with h5py.File(path) as file:
        for name in ("g/u", "hard", file.attrs["reference"]):
            assert_array_equal(file[name][()], 2 * X)
        assert_array_equal(file["plain"][()], 3 * X)
        assert_array_equal(file["other"][()], X[:5])
        assert_array_equal(file["g/u"].dims[0][0][()], np.arange(230))
        assert (file["g/u"].compression, file["g/u"].attrs["units"]) == ("lzf", "m")
        assert (file["other"].attrs["units"], file["other"].dims[1].label) == ("s", "x")
        assert (file.attrs["title"], file.userblock_size) == ("run 7", 512)
    assert path.stat().st_mode & 0o777 == 0o640
    before = contents(tmp_path)
    for name, match in [("g", "not an array"), ("rows/x", "not a group"), ("g/u", "scale")]:
        with pytest.raises(ValueError, match=match):
            partita.save(path, X[:3], dataset=name)
    with h5py.File(path, "a"), pytest.raises(OSError, match="open for writing"):
        partita.save(path, X, dataset="new")
    assert contents(tmp_path) == before


def test_netcdf_variables_share_dimensions_and_keep_their_attributes(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.title = "run 7"
        file.createDimension("time", None)
        file.createDimension("x", 170)
        file.createVariable("x", "f4", "x")[:] = np.arange(170)
        file.createVariable("u", "f8", ("time", "x"), compression="zstd").units = "m"
        file.createVariable("packed", "f8", "x").scale_factor = 0.1
    partita.save(path, X, dataset="u")
    partita.jit(lambda: partita.save(path, -X, dataset="g/v", dimensions=["time", "x"]))()
    partita.save(path, np.arange(3), dataset="z", dimensions="z")
    with netCDF4.Dataset(path) as file:
        assert (file.title, file["u"].units, file["u"].filters()["zstd"]) == ("run 7", "m", True)
        assert file["g/v"].dimensions == ("time", "x") and not file["g"].dimensions
        assert file.dimensions["time"].isunlimited() and file["z"].dimensions == ("z",)
        for name, values in {"u": X, "g/v": -X, "x": np.arange(170), "z": np.arange(3)}.items():
            assert_array_equal(file[name][:], values)
    before = contents(tmp_path)
    for name, array, options, match in [
        ("u", X[:9], {}, "'time' has the length 230, not 9.*cannot remove"),
        ("u", X > 0, {}, "it is float64"),
        ("u", X, {"chunks": (5, 5)}, "other chunks"),
        ("packed", X[0], {}, "packed"),
        ("w", X.T, {"dimensions": ("y", "x")}, "'x' has the length 170, not 230"),
        ("w", X, {"dimensions": ("y", "y")}, "'y' has the length"),
        ("g", X, {}, "group"),
    ]:
        with pytest.raises(ValueError, match=match):
            partita.save(path, array, dataset=name, **options)
    assert contents(tmp_path) == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("can_exchange", [True, False])
def test_all_else_in_a_zarr_store_is_kept(tmp_path, monkeypatch, version, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(zarr_store, "exchange_folders", lambda *_: False)
    path, shards = tmp_path / "a.zarr", (100, 100) if version == 3 else None
    root = zarr.create_group(path, zarr_format=version, attributes={"title": "run 7"})
    for name in ("u", "v", "other"):
        options = {"chunks": (50, 50), "shards": shards, "attributes": {"units": "m"}}
        root.create_array(name, shape=X.shape, dtype=float, **options)[:] = X
    zarr.consolidate_metadata(path)
    other = contents(path / "other")
    partita.save(path, 2 * X, dataset="u")
    partita.save(path / "v", X[:5], dimensions=("y", "x"))
    partita.save(path / "g/h/w", X[0])
    root = zarr.open_consolidated(path)
    for name, values in {"u": 2 * X, "v": X[:5], "g/h/w": X[0]}.items():
        assert_array_equal(root[name][:], values)
    assert (root["u"].chunks, root["u"].shards, root.attrs["title"]) == ((50, 50), shards, "run 7")
    assert root["u"].attrs["units"] == root["v"].attrs["units"] == "m"
    names = (
        root["v"].metadata.dimension_names if version == 3 else root["v"].attrs["_ARRAY_DIMENSIONS"]
    )
    assert list(names) == ["y", "x"] and contents(path / "other") == other
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr/thesis.tex").write_text("years of work")
    before = contents(tmp_path)
    for target, name in [(path, None), (path, "g"), (path, "u/c"), (tmp_path / "notes.zarr", None)]:
        with pytest.raises(ValueError, match="is not a Zarr"):
            partita.save(target, X, dataset=name)
    assert contents(tmp_path) == before and sorted(os.listdir(tmp_path)) == ["a.zarr", "notes.zarr"]


def test_options_that_do_not_suit_are_refused(tmp_path):
    (tmp_path / "text.h5").write_text("years of work")
    before = contents(tmp_path)
    for name, options, match in [
        ("a.npy", {"chunks": (5, 5)}, "a .npy file has no chunks"),
        ("a.h5", {}, "name an array"),
        ("a.h5", {"dataset": "x", "compression": "zstd"}, "only for Zarr"),
        ("a.zarr", {"chunks": 5}, "does not suit the shape"),
        ("a.zarr", {"chunks": (0, 5)}, "at least 1"),
        ("a.zarr", {"compression": "zip"}, "compression must be"),
        ("a.zarr", {"dataset": "../x"}, "not the name of a dataset"),
        ("a.zarr", {"dataset": ".zattrs"}, "keeps the name"),
        ("text.h5", {"dataset": "x"}, "damaged"),
    ]:
        for save in each_way(lambda x, at=tmp_path / name, it=options: partita.save(at, x, **it)):
            with pytest.raises(ValueError, match=match):
                save(X)
    for name in ("none/a.h5", "none/a.zarr"):
        for save in each_way(lambda x, at=tmp_path / name: partita.save(at, x, dataset="x")):
            with pytest.raises(FileNotFoundError, match=name):
                save(X)
    assert contents(tmp_path) == before


@each_format
@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}])
def test_a_failure_or_ctrl_c_leaves_the_file_as_it_was(tmp_path, monkeypatch, kind, layout):
    write(kind, path := path_for(tmp_path, kind), "old", X[:9])
    before, write_share = contents(tmp_path), saving._write_share
    ways = each_way(lambda x: partita.save(path, x + 1, dataset="g/new", **layout))
    for save in ways:
        with disk_full_after(200_000), pytest.raises(OSError, match=path.name) as caught:
            save(X)
        assert caught.value.errno in (errno.EFBIG, errno.EIO) and contents(tmp_path) == before

    def interrupted(target, values, *others):
        def interrupting(box):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return values(box)

        write_share(target, interrupting, *others)

    monkeypatch.setattr(saving, "_write_share", interrupted)
    for save in ways:
        with pytest.raises(KeyboardInterrupt):
            save(X)
        assert contents(tmp_path) == before


def test_a_kill_harms_nothing_and_the_next_save_clears_up(tmp_path, run_script):
    (folder := tmp_path / "data").mkdir()
    paths = {kind: path_for(folder, kind) for kind in ("hdf5", "zarr3")}
    for kind, path in paths.items():
        write(kind, path, "x", X)
        script = f"""
            import os, signal, numpy as np, partita
            from partita._files.datasets import saving

            write = saving._write_share
            saving._write_share = lambda *it: (write(*it), os.kill(os.getpid(), signal.SIGKILL))
            partita.jit(lambda x: partita.save({str(path)!r}, x + 1, dataset="x"))(np.ones((9, 9)))
        """
        assert run_script(script, check=False).returncode != 0
        assert_same(read(kind, path, "x"), X)
        assert len(list(folder.glob(".partita-*.dir"))) == 1
    partita.save(paths["hdf5"], X, dataset="y")
    assert sorted(os.listdir(folder)) == ["data.h5", "data.zarr"]


@pytest.mark.parametrize("kind", ["hdf5", "netcdf", "zarr3"])
def test_saves_to_one_file_at_the_same_time_all_arrive(tmp_path, kind):
    path = path_for(tmp_path, kind)
    threads = [
        threading.Thread(target=partita.save, args=(path, X + at), kwargs={"dataset": f"g/x{at}"})
        for at in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for at in range(4):
        assert_same(read(kind, path, f"g/x{at}"), X + at)


def test_ranks_share_the_work_and_its_failures(launch, tmp_path):
    launch(f"import dataset_scenarios; dataset_scenarios.run({str(tmp_path / 'data')!r})", ranks=3)


def test_a_whole_script_streams_its_datasets_on_ranks(launch, tmp_path):
    (folder := tmp_path / "data").mkdir()
    x = np.random.default_rng(0).integers(0, 9, (2000, 1500)).astype(float)
    write("zarr3", folder / "a.zarr", "x", x, (500, 250))
    script = f"""
        import os, partita
        os.chdir({str(folder)!r})
        x = partita.load("a.zarr/x")
        partita.save("b.h5", 2 * x, dataset="y", chunks=(300, 400))
        partita.save("a.zarr/x", x + 1)
        print(x.sum(), partita.load("b.h5", dataset="y").sum(), partita.load("a.zarr/x").sum())
    """
    done = launch(script, 2, through=("-m", "partita", "run", "--explain"), check=False)
    assert done.stdout.split() == [str(it.sum()) for it in (x, 2 * x, x + 1)], done.stderr
    assert "by a plan" in done.stderr
    assert sorted(os.listdir(folder)) == ["a.zarr", "b.h5"]

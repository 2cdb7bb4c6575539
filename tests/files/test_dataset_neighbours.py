"""What ties a dataset to others, and to its readers: links, attributes and open files."""

import os

import h5py
import netCDF4
import numpy as np
import partita
import pytest
import zarr
from dataset_support import contents, read, write
from numpy.testing import assert_array_equal
from partita import errors
from recording_support import recorded

X = np.arange(300 * 200.0).reshape(300, 200)


def make_virtual(path, source):
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout(X.shape, "f8")
        layout[:] = h5py.VirtualSource(source, "x", X.shape)
        file.create_virtual_dataset("virtual", layout)
        file["far"] = h5py.ExternalLink(source, "x")


def make_variable(path, dtype, fill, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 4)
        variable = file.createVariable("v", dtype, "x", fill_value=fill)
        variable.setncatts(attributes)
        variable[:2] = 1


def test_other_files_are_found_beside_a_symbolic_link(tmp_path):
    (tmp_path / "objects").mkdir()
    write("hdf5", tmp_path / "source.h5", "x", X)
    make_virtual(tmp_path / "objects/1", "source.h5")
    (tmp_path / "a.h5").symlink_to("objects/1")
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file["data"] = h5py.ExternalLink("a.h5", "virtual")
    for file, name in [("a.h5", "virtual"), ("a.h5", "far"), ("master.h5", "data")]:
        assert_array_equal(read("hdf5", tmp_path / file, name), X)
        assert_array_equal(partita.load(tmp_path / file, dataset=name), X)


def test_a_virtual_dataset_never_gives_values_from_after_its_load(tmp_path):
    write("hdf5", source := tmp_path / "source.h5", "x", X)
    os.utime(source, (0, 0))
    make_virtual(path := tmp_path / "a.h5", "source.h5")

    def program():
        before = partita.load(path, dataset="virtual")
        partita.save(source, -X, dataset="x")
        return before.sum()

    with pytest.raises(OSError, match="changed while it was being read"):
        recorded(program, "planned recipes")()


@pytest.mark.parametrize("file, name", [("a.h5", "virtual"), ("source.h5", "second")])
def test_a_load_sees_a_save_that_came_by_another_name(tmp_path, file, name):
    with h5py.File(source := tmp_path / "source.h5", "w") as opened:
        opened["x"] = X
        opened["second"] = opened["x"]
    make_virtual(tmp_path / "a.h5", "source.h5")

    def program(x):
        partita.save(source, -x, dataset="x")
        return partita.load(tmp_path / file, dataset=name).sum()

    with pytest.raises(errors.UnsupportedOperationError, match="virtual or has a second name"):
        partita.compile(program, X)
    assert recorded(program)(X) == -X.sum()


def test_a_replaced_dataset_keeps_any_text_but_not_the_labels_of_other_axes(tmp_path):
    path, degrees = tmp_path / "a.h5", "°C".encode()
    partita.save(path, np.ones((2, 2, 2)), dataset="x", dimensions=("a", "b", "c"))
    with h5py.File(path, "a") as file:
        file["x"].attrs.update(one=degrees, many=[degrees, b"K"], none=h5py.Empty("f4"), n=[1, 2])
        before = {name: repr(it) for name, it in file["x"].attrs.items() if name.islower()}
    partita.save(path, X[0], dataset="x")
    with h5py.File(path) as file:
        assert {name: repr(it) for name, it in file["x"].attrs.items()} == before


@pytest.mark.parametrize("fill, attributes", [(-999, {}), (None, {"missing_value": 1e4})])
def test_missing_values_stay_missing_when_they_are_saved_again(tmp_path, fill, attributes):
    def double(path):
        partita.save(path, 2 * partita.load(path, dataset="v"), dataset="v")

    for way in (double, partita.jit(double)):
        make_variable(path := tmp_path / "a.nc", "f4", fill, **attributes)
        way(path)
        with netCDF4.Dataset(path) as file:
            assert file["v"][:].tolist() == [2, 2, None, None]


def test_a_plan_masks_what_it_loads_after_its_own_save(tmp_path):
    def program(x, path, filling):
        partita.save(path, x, dataset="v")
        return partita.load(path, dataset="v", fill_value=filling)

    path, floats = tmp_path / "a.nc", np.float32([1, 20, np.nan, -9])
    cases = [(floats, fill, filling) for fill in (np.nan, -9) for filling in (None, 0)]
    for x, fill, filling in [*cases, (np.int16([1, 20, 3, -9]), -9, np.nan)]:
        make_variable(path, x.dtype, fill, valid_max=x.dtype.type(10))
        plan = partita.compile(lambda x, it=filling: program(x, path, it), x)
        assert_array_equal(plan(x), program(x, path, filling), strict=True)
    with pytest.raises(errors.UnsupportedOperationError, match="give a fill_value"):
        partita.compile(lambda x: program(x, path, None), x)


def test_a_second_save_in_a_plan_keeps_the_options_of_the_first(tmp_path):
    def program(x, path):
        partita.save(path, x, dataset="v", dimensions=("y", "x"), chunks=(70, 90))
        partita.save(path, x + 1, dataset="v")

    partita.compile(program, X, path := tmp_path / "a.nc")(X, path)
    with netCDF4.Dataset(path) as file:
        assert (file["v"].dimensions, file["v"].chunking()) == (("y", "x"), [70, 90])
        assert_array_equal(file["v"][:], X + 1)


def test_no_attribute_is_left_to_change_the_meaning_of_new_values(tmp_path):
    store, path = tmp_path / "a.zarr", tmp_path / "a.h5"
    root, scale = zarr.create_group(store, zarr_format=2), {"scale_factor": 0.5}
    root.create_array("packed", shape=(3,), dtype="i2", attributes=scale)
    root.create_array("v", shape=(3,), dtype="f8", fill_value=-9, attributes={"_FillValue": -9})
    with h5py.File(path, "w") as file:
        file.create_dataset("packed", (3,), "i2").attrs.update(scale)
    for target in (store, path):
        partita.save(target, np.int16([1, 2]), dataset="packed")
        with pytest.raises(ValueError, match="packed into int16"):
            partita.save(target, X[0], dataset="packed")
    partita.save(store, X, dataset="v")
    assert zarr.open_array(store / "v").fill_value == -9
    partita.save(store, np.arange(3), dataset="v")
    assert not zarr.open_array(store / "v").attrs


def test_names_that_would_spoil_a_file_are_refused(tmp_path):
    partita.save(store := tmp_path / "a.zarr", X[0], dataset="x")
    partita.save(path := tmp_path / "a.nc", X[0], dataset="x")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="backslash"):
        partita.save(store, X, dataset="..\\x")
    with pytest.raises(ValueError, match="no dimension can have its name"):
        partita.save(path, X, dataset="v", dimensions=("y", "x"))
    assert contents(tmp_path) == before
    partita.save(store / ".." / "plain", X)
    assert_array_equal(np.load(tmp_path / "plain"), X)


def test_the_copy_is_whole_and_belongs_to_the_same_people(tmp_path, monkeypatch):
    write("netcdf", path := tmp_path / "a.nc", "old", X)
    owners = (12, 34) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups(), default=-1))
    os.chown(path, *owners)
    before = path.stat()
    monkeypatch.setattr(os, "copy_file_range", lambda *_: 0, raising=False)
    partita.save(path, X[0], dataset="new")
    assert_array_equal(read("netcdf", path, "old"), X)
    assert (path.stat().st_uid, path.stat().st_gid) == (before.st_uid, before.st_gid)


def test_a_file_that_the_script_writes_is_refused_without_hdf5s_locks(tmp_path, run_script):
    run_script(f"""
        import os
        os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"
        os.chdir({str(tmp_path)!r})
        import h5py, netCDF4, partita, pytest

        with h5py.File("a.h5", "w") as plain, netCDF4.Dataset("a.nc", "w") as described:
            plain["v"] = described.createVariable("v", "f8")[...] = 1.0
            described.sync()
            for path in ("a.h5", "a.nc"):
                with pytest.raises(OSError, match="open for writing"):
                    partita.save(path, [2.0], dataset="new")
            with pytest.raises(OSError, match="open for writing"):
                partita.load("a.nc", dataset="v")
        for path in ("a.h5", "a.nc"):
            with h5py.File(path):
                partita.save(path, [2.0], dataset="new")
    """)


def test_a_variable_may_be_shorter_than_two_unlimited_dimensions(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        axes = [file.createDimension(name, None) for name in "ts"]
        file.createVariable("long", "f8", axes, chunksizes=(70, 90))[:300, :200] = X
        for name, chunks in {"small": (9, 9), "large": (70, 90)}.items():
            file.createVariable(name, "f8", axes, chunksizes=chunks)[:80, :30] = X[:80, :30]
    expected = np.full(X.shape, np.nan)
    expected[:80, :30] = X[:80, :30]
    for name in ("small", "large"):
        assert_array_equal(partita.load(path, dataset=name), expected)
        plan = partita.compile(lambda it=name: partita.load(path, dataset=it)[::-7, 3::4])
        assert_array_equal(plan(), expected[::-7, 3::4])


@pytest.mark.parametrize("option", ["significant_digits", "least_significant_digit"])
def test_a_variable_that_rounds_is_not_replaced(tmp_path, option):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createVariable("v", "f8", file.createDimension("x", 200), **{option: 2})
    with pytest.raises(ValueError, match="keeps only some digits"):
        partita.save(path, X[0] / 7, dataset="v")

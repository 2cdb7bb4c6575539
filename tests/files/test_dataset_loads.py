"""`load` of what h5py, netCDF4 and zarr have written."""

import os
import sys

import h5py
import netCDF4
import numpy as np
import partita
import pytest
import zarr
from call_support import SPREAD, assert_same
from dataset_support import FORMATS, counted_reads, path_for, write
from numpy.testing import assert_array_equal
from partita import errors
from recording_support import is_planned, recorded

X = np.random.default_rng(3).integers(0, 50, (300, 260)).astype(float)
TWO_CORES = partita.Cluster.simulated(1, cores=2)
each_format = pytest.mark.parametrize("kind", FORMATS)


def assert_loads(path, name, expected, **options):
    """At once, and by tasks."""
    expected = expected.astype(expected.dtype.newbyteorder("="))
    assert_array_equal(partita.load(path, dataset=name, **options), expected, strict=True)
    plan = partita.compile(lambda path: partita.load(path, dataset=name, **options), path)
    assert_array_equal(plan(path), expected, strict=True)


@each_format
def test_every_dtype_and_shape_is_read_as_it_was_written(tmp_path, kind):
    path, numbers = path_for(tmp_path, kind), np.arange(9 * 8 * 3).reshape(9, 8, 3) % 7
    arrays = [numbers.astype(code) for code in ("i1", ">u2", "i4", "u8", ">f4", "f8")]
    arrays += [(numbers + 2j).astype(code) for code in ("c8", "c16")]
    arrays += [] if kind == "netcdf" else [numbers > 3, (numbers - 1j).astype(">c16")]
    for index, array in enumerate(arrays):
        for name, chunks in ((f"plain{index}", None), (f"run/deep/cut{index}", (4, 5, 2))):
            write(kind, path, name, array, chunks)
            assert_loads(path, name, array)
    for index, array in enumerate([np.array(2.5), np.zeros(0), np.zeros((3, 0), "i2")]):
        write(kind, path, f"odd{index}", array)
        assert_loads(path, f"/odd{index}", array)


@pytest.mark.parametrize(("kind", "chunks"), [("zarr3", (70, 90)), ("hdf5", (50, 40))])
def test_views_of_chunks_equal_numpys(tmp_path, kind, chunks):
    write(kind, path := path_for(tmp_path, kind), "x", X, chunks)
    picks = np.array([299, 3, 3, 150])

    def views(x):
        yield from (x[::-3, 5:-1:7], x.T[::2], x[131], x[:, 200], x[7, 9], x[picks], np.diag(x))
        yield from (np.diag(x[::-1], -9), x[1:] - x[:-1], x.T @ x, np.sort(x, axis=0), x.ravel())
        yield from (x[:, :1] + x[:1], x.reshape(30, 10, 260).max(axis=1), x[::150, ::100].sum())

    spread = {"cluster": partita.Cluster.simulated(3), **SPREAD, "tile": 170}
    for options in ({}, spread):
        plan = partita.compile(lambda: [*views(partita.load(path, dataset="x"))], **options)
        for found, expected in zip(plan(), views(X), strict=True):
            assert_array_equal(found, expected)


def test_hdf5_datasets_that_only_the_library_understands(tmp_path):
    path, small = tmp_path / "a.h5", X[:20, :30]
    write("hdf5", tmp_path / "b.h5", "far", small)
    with h5py.File(path, "w", userblock_size=1024) as file:
        file["plain"] = small
        file.create_dataset("lzf", data=X, chunks=(99, 99), compression="lzf", fletcher32=True)
        file.create_dataset("raw", X.shape, ">f8", chunks=(99, 99), fillvalue=4)[:200] = X[:200]
        file.create_dataset("rounded", data=small / 3, scaleoffset=2)
        file.create_dataset("unwritten", (4, 5), "f4", fillvalue=7)
        holes = file.create_dataset(
            "holes", X.shape, "f8", chunks=(99, 99), compression=1, fillvalue=-1
        )
        holes[:99, :99] = 5
        file.create_dataset("outside", data=small, external=[(tmp_path / "raw", 0, small.nbytes)])
        file["soft"], file["group/far"] = h5py.SoftLink("/plain"), h5py.ExternalLink("b.h5", "far")
        file.create_dataset("enum", data=[0, 1, 0], dtype=h5py.enum_dtype({"a": 0, "b": 1}, "i2"))
        layout = h5py.VirtualLayout((2, *small.shape), "f8")
        layout[1] = h5py.VirtualSource("b.h5", "far", small.shape)
        file.create_virtual_dataset("virtual", layout, fillvalue=3)
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        h5py.h5d.create(file.id, b"twelve bits", narrow, h5py.h5s.create_simple((3,)))
        file["twelve bits"][:] = [-5, 0, 9]
        expected = {name: file[name][()] for name in [*file, "group/far"] if name != "group"}
        # It is still open for writing.
        assert_loads(path, "plain", small)
    for name, values in expected.items():
        assert_loads(path, name, values)


def test_zarr_arrays_in_every_arrangement(tmp_path):
    arrangements = [
        {"chunks": (30, 40), "shards": (150, 120)},
        {"chunks": (70, 90), "zarr_format": 2, "order": "F"},
        {"chunks": (70, 90), "compressors": zarr.codecs.BloscCodec(), "fill_value": np.nan},
        {"chunks": (500, 500), "compressors": None},
    ]
    for index, options in enumerate(arrangements):
        array = zarr.create_array(
            path := tmp_path / f"no suffix {index}", shape=X.shape, dtype=float, **options
        )
        array[:200] = X[:200]
        assert_loads(path, None, array[:])
    write("zarr3", tmp_path / "group.zarr", "a/b", X)
    assert_loads(tmp_path / "group.zarr/a/b", None, X)
    assert_loads(tmp_path / "group.zarr/a", "b", X)


PACKINGS = [
    ("i2", {"scale_factor": np.float32(0.5), "add_offset": np.float32(3), "_FillValue": -9}),
    ("i2", {"scale_factor": 0.01, "missing_value": np.int16([5, 7])}),
    ("i4", {"add_offset": np.float32(273.15)}),
    ("i2", {"scale_factor": np.float32(1), "add_offset": np.float32(0)}),
    ("i1", {"_Unsigned": "true", "scale_factor": 2.0, "_FillValue": -9}),
    ("u1", {"scale_factor": 2.0}),
    ("f4", {}),
    ("f4", {"_FillValue": np.nan, "valid_range": np.float32([-3, 8])}),
    (">f8", {"_FillValue": 5.0, "valid_min": 0.0, "scale_factor": 3.0}),
    ("f8", {"valid_max": 6.0}),
]


@pytest.mark.parametrize("filters", [None, "zlib", "zstd"])
def test_netcdf_variables_are_unpacked_and_masked_as_netcdf4_does(tmp_path, filters):
    path = tmp_path / "packed.data"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 30)
        for index, (dtype, attributes) in enumerate(PACKINGS):
            endian, others = "big" if ">" in dtype else "native", dict(attributes)
            options = {"fill_value": others.pop("_FillValue", None), "compression": filters}
            variable = file.createVariable(f"v{index}", dtype, "x", endian=endian, **options)
            variable.setncatts(others)
            variable.set_auto_maskandscale(False)
            variable[:25] = np.arange(-12, 13).astype(dtype)
    with netCDF4.Dataset(path) as file:
        expected = {name: variable[:] for name, variable in file.variables.items()}
    for name, masked in expected.items():
        assert masked.mask.any() or name == "v5"
        assert_loads(path, name, filled := masked.filled(np.nan))
        lazy = recorded(lambda name=name: partita.load(path, dataset=name)[::-1] * 1)
        assert_array_equal(lazy(), filled[::-1])
    assert_loads(path, "v0", expected["v0"].filled(-1), fill_value=-1)


def test_missing_integers_are_never_taken_for_numbers(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 3)
        file.createVariable("gaps", "i2", "x", fill_value=-9)[:2] = [1, 2]
        file.createVariable("full", "i2", "x", fill_value=-9)[:] = [1, 2, 3]
        file.createVariable("pixels", "u2", "x")[:] = [0, 1, 65535]
    for load in (partita.load, partita.jit(lambda path, **it: partita.load(path, **it).sum())):
        with pytest.raises(
            ValueError, match=r"a\.nc, dataset 'gaps': it has missing values.*fill_value"
        ):
            load(path, dataset="gaps")
    assert_loads(path, "gaps", np.array([1, 2, np.nan]), fill_value=np.nan)
    assert_loads(path, "gaps", np.int16([1, 2, 0]), fill_value=0)
    assert_loads(path, "full", np.int16([1, 2, 3]))
    assert_loads(path, "pixels", np.uint16([0, 1, 65535]))
    with pytest.raises(ValueError, match="does not fit"):
        partita.load(path, dataset="pixels", fill_value=-1)


def test_netcdf_dimensions_give_the_shape(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 2)
        file.createVariable("time", "f8", "time")[:] = [1, 2, 3]
        file.createVariable("short", "f4", ("time", "x"))[0] = [4, 5]
        file.createVariable("x", "f8", "time")[:] = [7, 8, 9]
        file.createDimension("bare", 4)
    assert_loads(path, "time", np.array([1.0, 2, 3]))
    assert_loads(path, "short", np.float32([[4, 5], [np.nan] * 2, [np.nan] * 2]))
    assert_loads(path, "x", np.array([7.0, 8, 9]))
    with pytest.raises(ValueError, match="'bare'"):
        partita.load(path, dataset="bare")


@pytest.fixture(scope="module")
def large():
    return np.random.default_rng(0).integers(0, 4, (2400, 2100)).astype(float)


@pytest.mark.parametrize("chunks", [(2400, 50), (333, 250), (1200, 210)])
def test_a_chunk_is_decoded_once_for_each_pass(tmp_path, large, chunks):
    write("zarr3", path := tmp_path / "x.zarr", "x", large, chunks)
    passes = [np.sum, lambda x: x.max(axis=0), lambda x: (x * x).sum(axis=1), lambda x: x.T.sum(1)]
    for function in passes:
        plan = partita.compile(
            lambda f=function: f(partita.load(path, dataset="x")),
            memory="20 MiB",
            cluster=TWO_CORES,
        )
        with counted_reads() as counts:
            assert_same(plan(), function(large))
        assert set(counts.values()) == {1}
        assert plan.peak_memory[0] <= 20 << 20


def test_blocks_that_overlap_share_their_chunks(tmp_path, large):
    write("hdf5", path := tmp_path / "x.h5", "x", large, (120, 150))

    def roughness(x):
        return np.abs(x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:] - x[1:-1, :-2]).sum()

    plan = partita.compile(lambda: roughness(partita.load(path, dataset="x")), cluster=TWO_CORES)
    with counted_reads() as counts:
        assert plan() == roughness(large)
    assert set(counts.values()) == {1}
    with counted_reads() as counts:
        partita.compile(lambda: partita.load(path, dataset="x")[130:200, 10])()
    assert counts == {(120, 0): 1}


def test_a_chunk_too_large_for_the_budget_is_refused(tmp_path, large):
    write("zarr3", path := tmp_path / "x.zarr", "x", large, (1200, 1050))
    with pytest.raises(errors.InfeasibleError, match=r"16 MiB .* chunks of the datasets take 38"):
        partita.compile(lambda: partita.load(path, dataset="x").sum(), memory="16 MiB")
    with pytest.raises(
        errors.InfeasibleError, match=r"values made .* Another 38\.\d+ MiB of the budget"
    ):
        partita.compile(lambda: np.sort(partita.load(path, dataset="x"), None)[0], memory="48 MiB")
    plan = partita.compile(
        lambda: partita.load(path, dataset="x").sum(axis=0), memory="48 MiB", cluster=TWO_CORES
    )
    with counted_reads() as counts:
        assert_same(plan(), large.sum(axis=0))
    assert set(counts.values()) == {1}


@each_format
def test_one_plan_serves_all_files_that_are_alike(tmp_path, kind):
    paths = [str(path_for(tmp_path, kind, stem)) for stem in "ab"]
    plan = partita.compile(lambda it: partita.load(it, float, X.shape, dataset="x").sum(), paths[0])
    for scale, path in enumerate(paths, 1):
        chunks = (70, 90) if scale == 1 else None
        write(kind, path_for(tmp_path, kind, "ab"[scale - 1]), "x", scale * X, chunks)
        assert plan(path) == scale * X.sum()
    with pytest.raises(TypeError, match="holds float64, not int32"):
        partita.load(paths[0], "i4", dataset="x")
    with pytest.raises(ValueError, match="cannot be saved: it loads or saves a dataset"):
        plan.save(tmp_path / "bundle")


@each_format
def test_a_function_that_is_not_one_plan_leaves_the_file_to_its_library(tmp_path, kind):
    write(kind, path := path_for(tmp_path, kind), "x", X, (70, 90))

    def program():
        x = partita.load(path, dataset="x")
        write(kind, path, "means", np.array(x.mean(axis=0).tolist()))
        return partita.load(path, dataset="means") + 1

    jitted = recorded(program, "planned recipes")
    assert_same(jitted(), X.mean(axis=0) + 1)
    assert is_planned(jitted)


@pytest.mark.parametrize("kind", ["hdf5", "zarr3"])
def test_a_change_between_the_load_and_the_reads_is_an_error(tmp_path, kind):
    write(kind, path := path_for(tmp_path, kind), "x", X, (70, 90))
    for folder, _, files in os.walk(tmp_path):
        for name in [".", *files]:
            os.utime(os.path.join(folder, name), (0, 0))

    def program():
        x = partita.load(path, dataset="x")
        if kind == "hdf5":
            with h5py.File(path, "a") as file:
                file["x"][0, 0] = -1
        else:
            zarr.open_array(path / "x")[0, 0] = -1
        return x.sum()

    with pytest.raises(OSError, match="changed while it was being read"):
        recorded(program, "planned recipes")()


def each_way(path, name):
    yield lambda: partita.load(path, dataset=name)
    yield partita.jit(lambda: partita.load(path, dataset=name).sum())


def assert_refused(path, name, error, match):
    for load in each_way(path, name):
        with pytest.raises(error, match=match) as caught:
            load()
        assert path.name in str(caught.value)


@each_format
def test_mistakes_and_damage_name_the_file(tmp_path, kind):
    path = path_for(tmp_path, kind)
    assert_refused(path, "run/x", FileNotFoundError, "No such file")
    write(kind, path, "run/x", X, (70, 90))
    assert_refused(path, None, ValueError, "dataset=.* It has 'run/x'")
    assert_refused(path, "run", ValueError, "group|not an array")
    assert_refused(path, "run/y", (ValueError, FileNotFoundError), "has 'run/x'|No such file")
    if path.is_dir():
        chunk = max((it for it in path.rglob("*") if it.is_file()), key=os.path.getsize)
        metadata = path / "run/x" / ("zarr.json" if kind == "zarr3" else ".zarray")
        damages = [(chunk, chunk.read_bytes()[:-40]), (metadata, b'{"shape"'), (metadata, b"[]")]
    else:
        whole, middle = path.read_bytes(), path.stat().st_size // 2
        holed = whole[:middle] + bytes(200) + whole[middle + 200 :]
        damages = [(path, it) for it in (holed, whole[:middle], whole[:20], b"1,2\n3,4\n", b"")]
    for file, damaged in damages:
        file.write_bytes(damaged)
        assert_refused(path, "run/x", ValueError, "damaged")


def test_what_is_no_array_of_numbers_is_refused(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["text"], file["half"], file["null"] = ["a"], np.ones(3, "f2"), h5py.Empty("f8")
        file["records"], file["loop"] = np.zeros(2, "i4,f8"), h5py.SoftLink("/loop")
    for name in ("text", "half", "records"):
        assert_refused(path, name, ValueError, "Partita takes only")
    assert_refused(path, "null", ValueError, "no shape")
    assert_refused(path, "loop", OSError, "Too many levels")
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createVariable("text", str)
    assert_refused(path, "text", ValueError, "not numbers")
    netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC").close()
    assert_refused(path, "x", ValueError, "classic NetCDF.*nccopy")


@pytest.mark.parametrize(
    ("kind", "module", "extra"),
    [("hdf5", "h5py", "hdf5"), ("netcdf", "netCDF4", "netcdf"), ("zarr3", "zarr", "zarr")],
)
def test_a_missing_library_names_its_extra(tmp_path, monkeypatch, kind, module, extra):
    write(kind, path := path_for(tmp_path, kind), "x", X)
    monkeypatch.setitem(sys.modules, module, None)
    save = lambda: partita.save(path_for(tmp_path, kind, "new"), X, dataset="x")  # noqa: E731
    for use in (*each_way(path, "x"), save, partita.jit(save)):
        with pytest.raises(ImportError, match=rf'need {module}.*pip install "partita\[{extra}\]"'):
            use()
    assert os.listdir(tmp_path) == [path.name]

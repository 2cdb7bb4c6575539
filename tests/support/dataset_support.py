"""Writes and reads datasets with their formats' own libraries, as the oracle."""

import collections
import contextlib
import os
import warnings
import zlib
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import zarr
from partita._files.datasets import hdf5, zarr_store

#: Each format's suffix. Zarr has two.
FORMATS = {"hdf5": ".h5", "netcdf": ".nc", "zarr2": ".zarr", "zarr3": ".zarr"}


def path_for(folder, kind, stem="data"):
    return Path(folder) / f"{stem}{FORMATS[kind]}"


def options_for(kind):
    return {"zarr_format": 2} if kind == "zarr2" else {}


def write(kind, path, name, array, chunks=None):
    """Compressed, if it has chunks."""
    if kind == "hdf5":
        with h5py.File(path, "a") as file:
            filters = {"compression": 1, "shuffle": True} if chunks else {}
            file.create_dataset(name, data=array, chunks=chunks, **filters)
    elif kind == "netcdf":
        with netCDF4.Dataset(path, "a" if path.exists() else "w", auto_complex=True) as file:
            axes = [f"{name.replace('/', '_')}{axis}" for axis in range(array.ndim)]
            for axis, length in zip(axes, array.shape, strict=True):
                file.createDimension(axis, length)
            endian = "big" if array.dtype.byteorder == ">" else "native"
            filters = {"compression": "zlib", "complevel": 1} if chunks else {}
            options = {"chunksizes": chunks, "endian": endian, **filters}
            file.createVariable(name, array.dtype, axes, **options)[...] = array
    else:
        group = zarr.open_group(path, mode="a", zarr_format=int(kind[-1]))
        chunks = chunks or tuple(max(length, 1) for length in array.shape)
        group.create_array(name, shape=array.shape, dtype=array.dtype, chunks=chunks)[...] = array


def read(kind, path, name):
    if kind == "hdf5":
        with h5py.File(path) as file:
            return np.asarray(file[name][()])
    if kind == "netcdf":
        with netCDF4.Dataset(path, auto_complex=True) as file:
            file.set_auto_mask(False)
            return np.asarray(file[name][...])
    with warnings.catch_warnings(action="error"):
        group = zarr.open_group(path, mode="r")
        assert group.metadata.zarr_format == int(kind[-1])
        return np.asarray(dict(group.members(max_depth=None))[name][...])


def contents(folder):
    """A checksum of every file below `folder`, and its folders, hidden ones too."""
    found = Path(folder).rglob("*")
    return {
        os.path.relpath(it, folder): it.is_file() and zlib.crc32(it.read_bytes()) for it in found
    }


@contextlib.contextmanager
def counted_reads():
    """How often the libraries are asked for each box, by its corner."""
    counts, classes = collections.Counter(), [hdf5.Hdf5Dataset, zarr_store.ZarrArray]
    originals = [kind.read for kind in classes]

    def counting(original):
        def read(self, box):
            counts.update([tuple(span.start for span in box)])
            return original(self, box)

        return read

    try:
        for kind, original in zip(classes, originals, strict=True):
            kind.read = counting(original)
        yield counts
    finally:
        for kind, original in zip(classes, originals, strict=True):
            kind.read = original

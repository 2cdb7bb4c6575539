"""NetCDF-4 variables. netCDF4 says what they are, and h5py moves their bytes where it can."""

from __future__ import annotations

import contextlib
import os
import posixpath
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets import hdf5
from partita._files.datasets.address import Address, has_contents, name_for
from partita._files.datasets.boxes import PIECE_BYTES, Box, Shape, shape_of, whole
from partita._files.datasets.dataset import Dataset, Target, Write, plain_dtype
from partita._files.datasets.libraries import NETCDF_LOCK, Unsuitable, library
from partita._files.datasets.locks import refuse_unlocked_writer
from partita._files.datasets.packing import ATTRIBUTES, SCALES, Packing
from partita._native import StoredArray


def _open(path: str, mode: str) -> Any:
    return library("netCDF4", "netcdf").Dataset(path, mode, auto_complex=True)


def _close(file: Any) -> None:
    with NETCDF_LOCK:
        file.close()


def _find(file: Any, name: str) -> tuple[Any, Any]:
    """The innermost group of `name` that there is, and the variable if there is one."""
    *groups, last = name.split("/")
    for part in groups:
        if part in file.variables:
            raise Unsuitable(f"{part!r} is not a group")
        if part not in file.groups:
            return file, None
        file = file.groups[part]
    if last in file.groups:
        raise Unsuitable("this is a group, not an array")
    return file, file.variables.get(last)


def _hdf5_name(file: Any, name: str) -> str:
    """A variable that has the name of a dimension, and is not its coordinates, is stored apart."""
    group, last = posixpath.split(name)
    apart = posixpath.join(group, f"_nc4_non_coord_{last}")
    return apart if apart in file else name


def _is_plain_hdf5(dataset: Any, shape: Shape, dtype: np.dtype[Any]) -> bool:
    """Not if it is shorter than an unlimited dimension, or has filters that h5py may lack."""
    is_readable = not dataset.id.get_create_plist().get_nfilters() or hdf5.deflate_of(dataset)
    return bool(is_readable) and (dataset.shape, dataset.dtype.name) == (shape, dtype.name)


def _chunk_of(variable: Any) -> Shape | None:
    chunking = variable.chunking()
    return tuple(chunking[: variable.ndim]) if isinstance(chunking, list) else None


class _Stored(Dataset):
    """The stored values of a variable, as netCDF4 reads them. It takes over the open file."""

    def __init__(self, file: Any, variable: Any, written: Shape) -> None:
        """Along an unlimited dimension, less may be `written` than the variable's shape."""
        self.dtype, self.shape = plain_dtype(variable.dtype), variable.shape
        self._written = written
        self._variable, self.chunk = variable, _chunk_of(variable)
        variable.set_auto_maskandscale(False)
        if self.chunk is not None:
            variable.set_var_chunk_cache(size=PIECE_BYTES)
        self._held = open(file.filepath(), "rb")  # noqa: SIM115
        self._closers = (
            weakref.finalize(self, _close, file),
            weakref.finalize(self, self._held.close),
        )

    def read(self, box: Box) -> NDArray[Any]:
        """netCDF4 misplaces values in a box that is written only in part along a later axis."""
        spans = zip(box, self._written, strict=True)
        inner = tuple(slice(it.start, min(it.stop, end), it.step) for it, end in spans)
        with NETCDF_LOCK:
            if inner == box:
                return np.asarray(self._variable[box or ...])
            unwritten = self._variable[tuple(span.stop - 1 for span in box)]
            values = np.full(shape_of(box), unwritten, self.dtype)
            if all(shape_of(inner)):
                values[whole(shape_of(inner))] = self._variable[inner]
            return values

    def version(self) -> str:
        return hdf5.file_version(os.fstat(self._held.fileno()))

    def close(self) -> None:
        for closer in self._closers:
            closer()


class NetcdfVariable(Dataset):
    def __init__(self, address: Address, via: str | None, fill: Any, may_leave_gaps: bool) -> None:
        refuse_unlocked_writer(address.path)
        with NETCDF_LOCK, contextlib.ExitStack() as unused:
            raw = unused.enter_context(contextlib.ExitStack())
            plain = raw.enter_context(hdf5.open_file(name_for(address.path, via)))
            described = unused.enter_context(contextlib.ExitStack())
            file = described.enter_context(_open(address.path, "r"))
            if (variable := _find(file, address.name)[1]) is None:
                raise hdf5.missing(plain, address.name)
            if type(variable.datatype).__name__ == "VLType":
                raise Unsuitable("its elements are strings or lists, and not numbers")
            dtype, self.shape = plain_dtype(variable.dtype), variable.shape
            name = _hdf5_name(plain, address.name)
            self._packing = Packing(dtype, _attributes(variable), _usual_fill(dtype), fill)
            self._stored: Dataset
            if _is_plain_hdf5(plain[name], self.shape, dtype):
                self._stored = hdf5.Hdf5Dataset(plain, name)
                raw.pop_all()
            else:
                self._stored = _Stored(file, variable, plain[name].shape[: variable.ndim])
                described.pop_all()
        self.dtype, self.chunk = self._packing.dtype, self._stored.chunk
        if may_leave_gaps and self._stored.strided() is not None:
            self.gaps = self._packing.only_gaps

    def read(self, box: Box) -> NDArray[Any]:
        return self._packing.unpack(self._stored.read(box))

    def version(self) -> str:
        return self._stored.version()

    def close(self) -> None:
        self._stored.close()

    def strided(self) -> StoredArray | None:
        return self._stored.strided() if self.gaps or self._packing.changes_nothing else None


def _attributes(variable: Any) -> dict[str, Any]:
    return {name: variable.getncattr(name) for name in ATTRIBUTES.intersection(variable.ncattrs())}


def packing_of(target: Target, fill: Any = None) -> Packing:
    """That of the variable, once it has been saved."""
    address, attributes = target.address, {}
    if has_contents(address.path):
        with NETCDF_LOCK, _open(address.path, "r") as file:
            if (older := _find(file, address.name)[1]) is not None:
                attributes = _attributes(older)
    return Packing(target.dtype, attributes, _usual_fill(target.dtype), fill)


def _usual_fill(dtype: np.dtype[Any]) -> Any:
    """A byte has too few values to spare one."""
    usual = library("netCDF4", "netcdf").default_fillvals.get(dtype.str[1:])
    return None if usual is None or dtype.itemsize == 1 else dtype.type(usual)


def _stored_dtype(target: Target) -> np.dtype[Any]:
    """NetCDF has no booleans. They are bytes with an attribute, as xarray has it."""
    return np.dtype(np.int8) if target.dtype == bool else target.dtype


def _dimension_names(target: Target) -> tuple[str, ...]:
    last = posixpath.basename(target.address.name)
    usual = tuple(f"{last}_dim{axis}" for axis in range(len(target.shape)))
    return target.layout.dimensions or usual


def _dimension(group: Any, name: str) -> Any:
    """A group sees the dimensions of those around it."""
    while group is not None and name not in group.dimensions:
        group = group.parent
    return None if group is None else group.dimensions[name]


def _check_lengths(dimensions: list[Any], target: Target) -> None:
    for dimension, length in zip(dimensions, target.shape, strict=True):
        if dimension is None or len(dimension) == length:
            continue
        # To grow a dimension would change the shape of other variables.
        if len(dimension) or not dimension.isunlimited():
            raise Unsuitable(
                f"the dimension {dimension.name!r} has the length {len(dimension)}, not {length}"
            )


def _older(file: Any, target: Target) -> Any:
    """The variable that `target` goes into, if there is one. Refuses what NetCDF cannot do."""
    group, older = _find(file, target.address.name)
    if older is None:
        _check_lengths([_dimension(group, name) for name in _dimension_names(target)], target)
        return None
    advice = "NetCDF cannot remove a variable, so save under another name or to another file"
    if any(name in older.ncattrs() for name in (*SCALES, "_Unsigned")):
        raise Unsuitable(f"it is packed, which would change the values. {advice}")
    if older.quantization() is not None or "least_significant_digit" in older.ncattrs():
        raise Unsuitable(f"it keeps only some digits, which would change the values. {advice}")
    is_bool = "dtype" in older.ncattrs() and older.getncattr("dtype") == "bool"
    dtype = np.dtype(bool if is_bool else older.dtype)
    if (dtype.name, older.ndim) != (target.dtype.name, len(target.shape)):
        raise Unsuitable(
            f"it is {dtype} {older.shape}, not {target.dtype} {target.shape}. {advice}"
        )
    try:
        _check_lengths(list(older.get_dims()), target)
    except Unsuitable as error:
        raise Unsuitable(f"{error}. {advice}") from None
    layout, is_deflated = target.layout, bool(older.filters()["zlib"])
    is_stored_alike = target.given_chunk in (None, _chunk_of(older)) and (
        layout.compression is None or bool(layout.compression) == is_deflated
    )
    is_stored_alike = is_stored_alike or target.is_empty or not target.shape
    if not is_stored_alike or layout.dimensions not in (None, older.dimensions):
        raise Unsuitable(f"it has other chunks, compression or dimensions. {advice}")
    return older


def check(path: str, target: Target) -> Shape | None:
    """Refuses what cannot be saved to the file at `path`. Gives the chunks that it will have."""
    with NETCDF_LOCK, _open(path, "r") as file:
        older = _older(file, target)
        return hdf5.new_chunk(target) if older is None else _chunk_of(older)


def define(path: str, target: Target) -> str | None:
    """Makes room for the values in the file at `path`. Gives the name by which h5py can write them,
    if it can."""
    with NETCDF_LOCK, _open(path, "a" if has_contents(path) else "w") as file:
        variable = _older(file, target)
        variable = _create(file, target) if variable is None else variable
        if not target.is_empty:
            # That finds a place for the elements, and gives an unlimited dimension its length.
            last = tuple(length - 1 for length in target.shape)
            variable.set_auto_maskandscale(False)
            variable[last or ...] = np.zeros((), _stored_dtype(target))
    with hdf5.open_file(path) as file:
        name = _hdf5_name(file, target.address.name)
        return name if _is_plain_hdf5(file[name], target.shape, _stored_dtype(target)) else None


def _create(file: Any, target: Target) -> Any:
    folder, last = posixpath.split(target.address.name)
    group, names = file.createGroup(folder) if folder else file, _dimension_names(target)
    for name, length in zip(names, target.shape, strict=True):
        if _dimension(group, name) is None:
            if name in group.variables:
                raise Unsuitable(
                    f"the variable {name!r} was saved without dimensions={name!r}, "
                    "so no dimension can have its name"
                )
            group.createDimension(name, length)
    dimensions = [_dimension(group, name) for name in names]
    _check_lengths(dimensions, target)
    chunk = hdf5.new_chunk(target)
    variable = group.createVariable(
        last,
        _stored_dtype(target),
        dimensions,
        compression="zlib" if chunk is not None and target.layout.compression else None,
        chunksizes=chunk,
        fill_value=False,
    )
    if target.dtype == bool:
        variable.setncattr("dtype", "bool")
    return variable


@contextlib.contextmanager
def writer(path: str, target: Target) -> Iterator[Write]:
    with NETCDF_LOCK:
        file = _open(path, "a")
    try:
        with NETCDF_LOCK:
            variable = _find(file, target.address.name)[1]
            variable.set_auto_maskandscale(False)

        def write(box: Box, values: NDArray[Any]) -> None:
            with NETCDF_LOCK:
                variable[box or ...] = values.astype(_stored_dtype(target), copy=False)

        yield write
    finally:
        _close(file)

"""Which dataset a path and a name stand for, and in which format."""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from typing import Any, Literal, NamedTuple

from partita._files.datasets.libraries import Unsuitable, library, reading

NETCDF_SUFFIXES = (".nc", ".nc4", ".netcdf")
CONTAINER_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", *NETCDF_SUFFIXES)
ZARR_SUFFIX = ".zarr"
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_ZARR_RESERVED = {*_ZARR_METADATA, ".zattrs", ".zmetadata"}
_NPY = b"\x93NUM"
_MOST_LINKS = 40
_MOST_LISTED = 12


class Address(NamedTuple):
    """Links are followed, so two addresses of one dataset are equal."""

    format: Literal["hdf5", "netcdf", "zarr"]
    #: The file, or the outermost folder of a Zarr store.
    path: str
    #: Within that, with no slash at either end.
    name: str

    def __str__(self) -> str:
        return self.folder if self.format == "zarr" else f"{self.path}, dataset {self.name!r}"

    @property
    def folder(self) -> str:
        return os.path.join(self.path, self.name) if self.name else self.path


def address_of(path: str, dataset: str | None) -> Address | None:
    """`None` stands for a `.npy` file."""
    return locate(path, dataset)[0]


def locate(path: str, dataset: str | None) -> tuple[Address | None, str]:
    """With the name by which the file was reached. HDF5 looks beside that for other files."""
    if dataset is None and path.endswith(".npy"):
        return None, path
    if _is_zarr(path, dataset):
        return _in_store(path, _normal(dataset or "")), path
    if dataset is None and (
        not path.lower().endswith(CONTAINER_SUFFIXES) or _first_bytes(path) == _NPY
    ):
        return None, path
    return _in_container(path, _normal(dataset or ""), _MOST_LINKS)


def listing(names: list[str]) -> str:
    shown = ", ".join(map(repr, sorted(names)[:_MOST_LISTED]))
    more = len(names) - _MOST_LISTED
    return f"{shown} and {more} more" if more > 0 else shown or "none"


def is_zarr_node(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in _ZARR_METADATA)


def has_contents(path: str) -> bool:
    """An empty file, as `tempfile` makes one, is as good as none."""
    return os.path.exists(path) and os.path.getsize(path) > 0


def _normal(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in name:
        raise ValueError(f"{name!r} is not the name of a dataset")
    return "/".join(parts)


def _is_zarr(path: str, dataset: str | None) -> bool:
    if os.path.isdir(path):
        return dataset is not None or is_zarr_node(path) or _has_zarr_suffix(path)
    if os.path.exists(path):
        if path.lower().endswith(ZARR_SUFFIX) and _first_bytes(path) != _NPY:
            raise ValueError(f"{path}: this is a file, and Partita takes Zarr only as a folder")
        return False
    is_in_store = _has_zarr_suffix(path) or is_zarr_node(os.path.dirname(os.path.abspath(path)))
    return is_in_store and not path.lower().endswith(CONTAINER_SUFFIXES)


def _has_zarr_suffix(path: str) -> bool:
    return any(part.lower().endswith(ZARR_SUFFIX) for part in os.path.normpath(path).split(os.sep))


def _in_store(path: str, name: str) -> Address:
    folder = os.path.realpath(os.path.join(path, name))
    given = os.path.realpath(path)
    root = given if folder.startswith(given + os.sep) else folder
    while (parent := os.path.dirname(root)) != root and (
        is_zarr_node(parent) or (_has_zarr_suffix(parent) and not os.path.exists(parent))
    ):
        root = parent
    if reserved := {*os.path.relpath(folder, root).split(os.sep)} & _ZARR_RESERVED:
        raise ValueError(f"{folder}: Zarr keeps the name {reserved.pop()!r} for itself")
    name = "" if root == folder else os.path.relpath(folder, root)
    if "\\" in name:
        raise ValueError(f"{folder}: Zarr would take the backslash for a slash")
    return Address("zarr", root, name)


def _first_bytes(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(4)


def _in_container(given: str, name: str, links_left: int) -> tuple[Address, str]:
    path = os.path.realpath(given)
    via = name_for(path, os.path.abspath(given))
    is_netcdf = path.lower().endswith(NETCDF_SUFFIXES)
    if os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError(f"{path}: this is not a regular file")
    if not has_contents(path):
        if not name:
            raise ValueError(f'{path}: name an array in the file, with dataset="name"')
        return Address("netcdf" if is_netcdf else "hdf5", path, name), via
    if links_left == 0:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), f"{path}, dataset {name!r}")
    if (start := _first_bytes(path)).startswith(b"CDF"):
        raise ValueError(
            f"{path}: this is a classic NetCDF file: convert it with `nccopy -k nc4 OLD NEW`"
        )
    if start == _NPY:
        raise ValueError(f"{path}: this is a .npy file, which has no datasets")
    h5py = library("h5py", "netcdf" if is_netcdf else "hdf5")
    with reading(path), h5py.File(via, "r") as file:
        if not name:
            found = listing(datasets_in(file))
            raise Unsuitable(f'name an array in the file, with dataset="name". It has {found}')
        is_netcdf = is_netcdf or "_NCProperties" in file.attrs
        link = _first_link(h5py, file, name)
    if link is not None:
        return _in_container(*link, links_left - 1)
    return Address("netcdf" if is_netcdf else "hdf5", path, name), via


def name_for(path: str, via: str | None) -> str:
    """`via`, as long as that leads to the real `path`."""
    return via if via is not None and os.path.realpath(via) == path else path


def _first_link(h5py: Any, file: Any, name: str) -> tuple[str, str] | None:
    """The file and the name that `name` becomes once its first link is followed."""
    parts, group = name.split("/"), file
    for depth, part in enumerate(parts):
        link = group.get(part, getlink=True) if isinstance(group, h5py.Group) else None
        if link is None:
            return None
        rest = parts[depth + 1 :]
        if isinstance(link, h5py.SoftLink):
            return file.filename, _normal(posixpath.join(*parts[:depth], link.path, *rest))
        if isinstance(link, h5py.ExternalLink):
            if (reached := group.get(part)) is None:
                raise Unsuitable(f"{name!r} is a link into {link.filename}, which leads nowhere")
            return reached.file.filename, _normal("/".join([link.path, *rest]))
        group = group[part]
    return None


def datasets_in(file: Any) -> list[str]:
    """Of an open HDF5 file, less those that only stand for a NetCDF dimension."""
    names: list[str] = []

    def note(name: str, item: Any) -> None:
        is_dimension = "not a netCDF variable" in str(item.attrs.get("NAME", ""))
        if hasattr(item, "shape") and not is_dimension:
            names.append(name)

    file.visititems(note)
    return names

"""Writing files whole or not at all, and the netCDF format of results."""

import hashlib
import io
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xarray as xr

from .dims import CELL_DIMS

FORMAT_VERSION = 4
# An empty group says that the file ends in the SHA-256 of the rest. Unlike an attribute, it does
# not pass to a copy that a user edits and saves with xarray.
_SEAL, _DIGEST_BYTES = "sha256_follows", 32
_IN_USE = 5, 32  # Windows' errors for replacing a file that is open
_TRIES, _PAUSE_SECONDS = 1200, 0.05
StrPath = str | os.PathLike[str]


class DamagedFileError(ValueError):
    pass


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file, which takes the place of `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        _replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _replace(scratch: Path, path: Path) -> None:
    """Rename a file over another, waiting on Windows until no reader has that open."""
    for _ in range(_TRIES):
        try:
            scratch.replace(path)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
        time.sleep(_PAUSE_SECONDS)
    raise PermissionError(
        f"{path} cannot be replaced: it is read-only, or another program keeps it open"
    )


def check_version(version: object, path: Path) -> None:
    if version is None:
        raise ValueError(f"{path} is not a jaxbandit result: it has no format version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {version}, and this jaxbandit reads up to "
            f"{FORMAT_VERSION}; upgrade jaxbandit"
        )


def write_dataset(data: xr.Dataset, path: Path) -> None:
    import h5py

    # Built in memory, because HDF5 takes the whole process down after a write that fails.
    image = io.BytesIO()
    # Without a lock, which xarray would ask of any Dask client that happens to be open.
    with xr.backends.H5NetCDFStore.open(image, "w", lock=False) as store:
        data.drop_encoding().dump_to_store(store)
    with h5py.File(image, "r+") as stored:
        stored.create_group(_SEAL)
    with replacing(path) as scratch, scratch.open("wb") as file, image.getbuffer() as content:
        file.write(content)
        file.write(hashlib.sha256(content).digest())


def _fails_checksum(file: BinaryIO) -> bool:
    import h5py

    digest, left = hashlib.sha256(), os.fstat(file.fileno()).st_size - _DIGEST_BYTES
    while left > 0 and (chunk := file.read(min(left, 2**20))):
        digest.update(chunk)
        left -= len(chunk)
    if file.read() == digest.digest():
        return False
    with h5py.File(file) as stored:
        return _SEAL in list(stored)


def _from_version_1(data: xr.Dataset) -> xr.Dataset:
    """Add the "backend" coordinate that version 1 lacked, unless a record has that name."""
    if "backend" not in data.variables and '"backend"' not in data.attrs.get("variables", ""):
        cells = {dim: data.sizes[dim] for dim in CELL_DIMS if dim in data.sizes}
        data = data.assign_coords(backend=(list(cells), np.full([*cells.values()], "jax", object)))
    return data


def read_dataset(path: Path) -> xr.Dataset:
    if not path.is_file():
        raise FileNotFoundError(f"no such file: {path}")
    with path.open("rb") as file:  # once, since a running study may replace it
        try:
            if _fails_checksum(file):
                raise ValueError("its checksum does not match")
            file.seek(0)
            data = xr.load_dataset(file, engine="h5netcdf", decode_timedelta=False)
        except (OSError, KeyError, OverflowError, RuntimeError, ValueError) as error:
            raise DamagedFileError(
                f"{path} is damaged, or is not a jaxbandit result: {error}"
            ) from error
    check_version(data.attrs.get("format_version"), path)
    if data.attrs["format_version"] == 1:
        data = _from_version_1(data)
    data.attrs["format_version"] = FORMAT_VERSION  # later ones only added optional parts
    texts = [name for name, values in data.coords.items() if values.dtype.kind in "UT"]
    # Fixed-width strings would take the room of the longest, for every cell.
    return data.assign_coords({name: data[name].variable.astype(object) for name in texts})

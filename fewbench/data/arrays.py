"""Opens npz and HDF5 files as named arrays that are read one row at a time."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from fewbench.data.archives import open_zip
from fewbench.data.limits import Expansion, check_entries, check_pixels
from fewbench.errors import FewbenchError, blamed_on

_CHUNK_CACHE = 32 << 20


class _NpyRows:
    """Quick only from front to back, as the file may be compressed."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        old = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        self._shape, self._by_column, self._dtype = header(stream)
        self._stream, self._start = stream, stream.tell()
        self._row_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        _check_shape(self._shape)
        if not self._dtype.hasobject and math.prod(self._shape[:1]) * self._row_bytes > size:
            raise FewbenchError(f"it is too short for its shape, {self._shape}")

    def __len__(self) -> int:
        if self._dtype.hasobject:
            raise FewbenchError("it holds Python objects, which could run code; save plain arrays")
        if self._by_column:
            raise FewbenchError("it is in Fortran order; save numpy.ascontiguousarray of it")
        return self._shape[0]

    def __getitem__(self, row: int) -> Any:
        if row >= len(self):
            raise IndexError(row)
        self._stream.seek(self._start + row * self._row_bytes)
        values = np.frombuffer(self._stream.read(self._row_bytes), self._dtype)
        return values.reshape(self._shape[1:])[()]


@contextmanager
def open_npz(file: Path) -> Iterator[dict[str, Any]]:
    with open_zip(file) as archive, ExitStack() as streams:
        expansion, arrays = Expansion(file), {}
        for info in archive.infolist():
            expansion.add(info.file_size)
            with blamed_on(info.filename):
                rows = _NpyRows(streams.enter_context(archive.open(info)), info.file_size)
            arrays[info.filename.removesuffix(".npy")] = rows
        yield arrays


@contextmanager
def open_hdf5(file: Path) -> Iterator[tuple[Any, list[str]]]:
    """The file, and the path of each array in it. None of them reaches another file."""
    try:
        import h5py
    except ImportError as error:
        raise FewbenchError("reading HDF5 needs h5py: pip install 'fewbench[hdf5]'") from error
    with h5py.File(file, "r", rdcc_nbytes=_CHUNK_CACHE) as opened:
        links: list[tuple[bytes, int]] = []
        opened.id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
        expansion, paths = Expansion(file), []
        for name, kind in links:
            with blamed_on(path := name.decode()):
                if kind != h5py.h5l.TYPE_HARD:
                    raise FewbenchError("it is a link, which could lead to another file")
                if not isinstance(array := opened[path], h5py.Dataset):
                    continue
                if array.external or array.is_virtual:
                    raise FewbenchError("its data is stored in another file")
                chunk = math.prod(array.chunks or ()) * array.dtype.itemsize
                expansion.add(max(math.prod(array.shape) * array.dtype.itemsize, chunk))
                _check_shape(array.shape)
                paths.append(path)
        yield opened, paths


def _check_shape(shape: tuple[int, ...]) -> None:
    check_entries(math.prod(shape[:1]))
    if len(shape) > 2:
        check_pixels(shape[2], shape[1])

"""Writes a dataset into the store, with no more than two of its images in memory."""

import hashlib
import shutil
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock

from fewbench.data.limits import gibibytes
from fewbench.data.store import Index, NamedIndex, Pixels, Store, pixel_file
from fewbench.errors import FewbenchError
from fewbench.files import WriteError, replacing, write
from fewbench.progress import say

_CHANGED = "its files changed during the import; try again"


def write_store(
    folder: Path, shape: Index, images: Iterable[tuple[str, str, Pixels]], allow_shared_images: bool
) -> Store:
    """`images` yields (class, name, pixels) in any order, as many of each class as `shape` says.

    A class's images are ordered by their content, so neither file names nor file order can
    change the fingerprint or the episodes.
    """
    folder.mkdir(parents=True, exist_ok=True)
    incoming = folder / "incoming.uint8"
    with FileLock(folder / ".lock"):
        for abandoned in folder.glob(f".{incoming.name}.*.partial"):
            abandoned.unlink()
        with replacing(incoming) as partial, Path(partial.name).open("r+b") as file:
            rows = _Rows(file, shape)
            if (needed := shape.images * rows.row_bytes) > shutil.disk_usage(folder).free:
                raise WriteError(f"{folder}: the disk has no room for {gibibytes(needed)}")
            rows.fill(images)
            if not allow_shared_images:
                rows.refuse_leaks()
            rows.sort()
            index = rows.finish(drop_copies=not allow_shared_images)
        # The index is replaced last, so an earlier import stays whole until this one is.
        kept = incoming.replace(pixel_file(folder, index.fingerprint))
        write(folder / "index.json", index.model_dump_json())
        for old in set(folder.glob("images-*.uint8")) - {kept}:
            old.unlink()
    return Store(folder)


class _Rows:
    """The pixel file while it is made, with each row's name and hash."""

    def __init__(self, file: BinaryIO, index: Index) -> None:
        self._file, self._index = file, index
        self.row_bytes = index.size**2 * index.channels
        self.names = [""] * index.images
        self._hashes = np.zeros((index.images, 32), np.uint8)
        self._splits: dict[str, range] = {}
        self._classes: dict[str, range] = {}
        end = 0
        for split, counts in index.classes.items():
            self._splits[split] = range(end, end + sum(counts.values()))
            for label, count in counts.items():
                self._classes[label] = range(end, end := end + count)

    def fill(self, images: Iterable[tuple[str, str, Pixels]]) -> None:
        free = {label: iter(rows) for label, rows in self._classes.items()}
        for label, name, pixels in images:
            if (row := next(free[label], None)) is None:
                raise FewbenchError(_CHANGED)
            self._write(row, content := pixels.tobytes())
            self.names[row] = name
            self._hashes[row] = np.frombuffer(hashlib.sha256(content).digest(), np.uint8)
        if any(next(rows, None) is not None for rows in free.values()):
            raise FewbenchError(_CHANGED)

    def refuse_leaks(self) -> None:
        hashes = self._hashes.view("S32").ravel()
        for (split, rows), (other, others) in combinations(self._splits.items(), 2):
            shared, here, there = np.intersect1d(
                hashes[rows.start : rows.stop],
                hashes[others.start : others.stop],
                return_indices=True,
            )
            if len(shared):
                raise FewbenchError(
                    f"{self.names[rows[here[0]]]} ({split}) and {self.names[others[there[0]]]} "
                    f"({other}) are the same image, which would leak between splits; remove one"
                    + f". These splits share {len(shared) - 1:,} more"
                    * (len(shared) > 1)
                )

    def sort(self) -> None:
        """Puts each class in the order of its hashes."""
        for rows in self._classes.values():
            by_name = np.array(sorted(rows, key=self.names.__getitem__))
            order = by_name[np.lexsort(self._hashes[by_name].T[::-1])]
            self._hashes[rows.start : rows.stop] = self._hashes[order]
            self.names[rows.start : rows.stop] = [self.names[row] for row in order]
            self._move(rows, order.tolist())

    def finish(self, drop_copies: bool) -> NamedIndex:
        """A copy within a class could be both an example and a query of one episode."""
        index, hashes = NamedIndex(**self._index.model_dump(), names=[]), self._hashes.view("S32")
        fingerprint = hashlib.sha256(repr((index.size, index.channels, index.rotate)).encode())
        for split, counts in index.classes.items():
            for label in counts:
                rows = np.array(self._classes[label])
                if drop_copies:
                    rows = rows[np.unique(hashes[rows], return_index=True)[1]]
                counts[label] = len(rows)
                fingerprint.update(repr((split, label, len(rows))).encode())
                fingerprint.update(self._hashes[rows].tobytes())
                for row in rows.tolist():
                    if row != len(index.names):
                        self._write(len(index.names), self._read(row))
                    index.names.append(self.names[row])
        if copies := len(self.names) - len(index.names):
            self._file.truncate(len(index.names) * self.row_bytes)
            say(f"left out {copies:,} copies of other images of their class")
        index.fingerprint = fingerprint.hexdigest()[:16]
        return index

    def _move(self, rows: range, sources: list[int]) -> None:
        """Gives each row the pixels of its source, one cycle of the permutation after another."""
        for first in rows:
            if sources[first - rows.start] == first:
                continue
            held, row = self._read(first), first
            while (source := sources[row - rows.start]) != row:
                self._write(row, held if source == first else self._read(source))
                sources[row - rows.start], row = row, source

    def _read(self, row: int) -> bytes:
        self._file.seek(row * self.row_bytes)
        return self._file.read(self.row_bytes)

    def _write(self, row: int, content: bytes) -> None:
        self._file.seek(row * self.row_bytes)
        self._file.write(content)

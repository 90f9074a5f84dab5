"""The store: each dataset decoded once, as a memory-mapped uint8 array and a JSON index."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from fewbench.errors import FewbenchError

Pixels = NDArray[np.uint8]


class Index(BaseModel):
    format: Literal[1] = 1
    title: str
    fingerprint: str
    size: int
    channels: int
    rotate: bool
    crop: bool = False
    definition: str | None = None
    """For a registered dataset, a hash of what its plugin said of it."""
    classes: dict[str, dict[str, int]]
    """Each split's classes and their image counts, in the order of the array."""

    @property
    def images(self) -> int:
        return sum(sum(counts.values()) for counts in self.classes.values())


class NamedIndex(Index):
    """The whole file. Training has no use for the images' names, which take megabytes."""

    names: list[str]


@dataclass(frozen=True)
class Split:
    names: list[str]
    starts: NDArray[np.int64]
    counts: NDArray[np.int64]

    def positions(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The class of each image, as its position here; −1 for images of other classes."""
        found = self.starts.searchsorted(rows, side="right") - 1
        return np.where(rows < self.starts[found] + self.counts[found], found, -1)


class Store:
    def __init__(self, folder: Path, index: Index | None = None) -> None:
        self.name, self.folder = folder.name, folder
        try:
            self.index = index or Index.model_validate_json((folder / "index.json").read_bytes())
        except ValidationError as error:
            raise self._damaged("index.json") from error
        self.splits: dict[str, Split] = {}
        start = 0
        for split, classes in self.index.classes.items():
            counts = np.array(list(classes.values()), dtype=np.int64)
            self.splits[split] = Split(list(classes), start + counts.cumsum() - counts, counts)
            start += sum(classes.values())

    @cached_property
    def images(self) -> Pixels:
        """(images, size, size, channels). Pages load as they are read."""
        index, file = self.index, pixel_file(self.folder, self.index.fingerprint)
        shape = (index.images, index.size, index.size, index.channels)
        if not file.is_file() or file.stat().st_size != np.prod(shape):
            raise self._damaged(file.name)
        # Copy-on-write, because torch will not wrap a read-only array.
        return np.memmap(file, dtype=np.uint8, mode="c", shape=shape)

    @cached_property
    def names(self) -> list[str]:
        try:
            return NamedIndex.model_validate_json((self.folder / "index.json").read_bytes()).names
        except ValidationError as error:
            raise self._damaged("index.json") from error

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each image's row, by its name and, where that is unambiguous, by its file name alone."""
        short = [name.rpartition("/")[2] for name in self.names]
        uses = Counter(short)
        rows = {name: row for row, name in enumerate(short) if uses[name] == 1}
        return rows | {name: row for row, name in enumerate(self.names)}

    def files(self) -> list[Path]:
        return [pixel_file(self.folder, self.index.fingerprint), self.folder / "index.json"]

    def __reduce__(self) -> tuple[object, ...]:
        """Another process maps the same file."""
        return Store, (self.folder, self.index)

    def _damaged(self, file: str) -> FewbenchError:
        return FewbenchError(
            f"{self.folder / file} is damaged, or from a newer fewbench; import the dataset "
            f"again with `fewbench data import {self.name} PATH`"
        )


def data_folder(chosen: str | Path | None) -> Path:
    return Path(
        chosen or os.environ.get("FEWBENCH_DATA") or user_data_path("fewbench")
    ).expanduser()


def find_store(root: Path, name: str) -> Store | None:
    return Store(root / name) if (root / name / "index.json").is_file() else None


def stored_names(root: Path) -> list[str]:
    return sorted(index.parent.name for index in root.glob("*/index.json"))


def pixel_file(folder: Path, fingerprint: str) -> Path:
    return folder / f"images-{fingerprint}.uint8"

"""What a dataset plugin states. The core fetches, decodes, checks and stores the images."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

SPLITS = ("train", "val", "test")


def split_by_hash(
    names: Iterable[str], train: int, val: int, seed: int = 0
) -> dict[str, list[str]]:
    """Split classes by a seeded shuffle, which no library version can change."""
    salt = f"{seed}/" if seed else ""
    order = sorted(names, key=lambda name: hashlib.sha256((salt + name).encode()).digest())
    return {"train": order[:train], "val": order[train : train + val], "test": order[train + val :]}


@dataclass(frozen=True)
class Sample:
    label: str
    name: str
    load: Callable[[], Image.Image]
    """Called when the image is stored."""
    split: str | None = None
    """Where the files put it, if they say. A registered dataset has its own `splits`."""


@dataclass(frozen=True)
class Download:
    url: str
    md5: str


@dataclass(frozen=True)
class Dataset:
    title: str
    splits: Mapping[str, Sequence[str]]
    """Class names under `train`, `val` and `test`. A name may span folders: `Greek/alpha`."""
    size: int
    """Images are stored as squares with this side."""
    images_per_class: int | None = None
    """If given, a copy with any other count is refused."""
    grey: bool = False
    invert: bool = False
    resample: Image.Resampling = Image.Resampling.LANCZOS
    rotate: bool = False
    """Whether each class of each episode is given a random number of quarter turns."""
    downloads: Sequence[Download] = ()
    terms: str | None = None
    """What a user must accept before a download."""
    read: Callable[[Path], Iterable[Sample]] | None = None
    """Finds the dataset's own file formats in a folder. Image files and CSVs need no reader."""
    generate: Callable[[], Iterable[Sample]] | None = None
    """Makes the images, for a dataset that needs no files."""
    crop: bool = False
    """Whether an image that is not square keeps its central square, or else is squashed."""
    images: int | None = None
    """If given, a copy with any other total is refused."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The class that each name stands for, in copies that call classes otherwise."""

    @property
    def labels(self) -> list[str]:
        return [label for classes in self.splits.values() for label in classes]

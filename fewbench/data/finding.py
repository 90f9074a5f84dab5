"""Works out which layout a path holds."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from PIL import Image

from fewbench.contracts.datasets import Dataset, Sample
from fewbench.data.archives import ARCHIVE_SUFFIXES, is_archive, unpack
from fewbench.data.label_files import TABLE_SUFFIXES, rows_of
from fewbench.data.layouts import Folder, Images, Walk, listed_images
from fewbench.data.names import printable
from fewbench.data.packed import Layout, find_packed
from fewbench.errors import FewbenchError


@dataclass(frozen=True)
class Found:
    samples: Callable[[], Iterator[Sample]]
    """Called twice: to count the images, and to decode them."""
    portable: bool = False
    """Whether another process can load the samples."""
    packed: Layout | None = None


def find(source: Path, standard: Dataset | None, scratch: Path) -> Found:
    """Archives are unpacked into `scratch`."""
    known = set(standard.labels if standard else ())
    if source.is_dir():
        folder = Folder(source, Walk(source))
        if found := _in_folder(folder, standard, known):
            return found
        archives = list(filter(is_archive, folder.others))
    elif is_archive(source):
        archives = [source]
    else:
        return _in_file(source, known)
    if archives:
        unpack(archives, scratch)
        folder = Folder(scratch, Walk(scratch))
        if found := _in_folder(folder, standard, known):
            return found
    elif folder.tables:
        return _of_images(source, listed_images(folder.tables, (), anywhere=True))
    if folder.has_images:  # the census will say what they lack
        return _of_images(folder.root, folder.images(known))
    raise FewbenchError(
        f"{source}: found no images: not in class folders, archives, or pickle, npz or HDF5 files"
    )


def _in_folder(folder: Folder, standard: Dataset | None, known: Collection[str]) -> Found | None:
    if standard and standard.read and (samples := list(standard.read(folder.root))):
        return Found(samples.__iter__)
    if folder.has_classes(known):
        return _of_images(folder.root, folder.images(known))
    return _of_packed(folder.others, known)


def _in_file(file: Path, known: Collection[str]) -> Found:
    if file.suffix.lower() in (*TABLE_SUFFIXES, ".json"):
        if not any(rows_of(file)):
            raise FewbenchError(
                f"{file}: it lists no images. A CSV file needs rows under the headings filename "
                "and label, divided by commas, semicolons or tabs"
            )
        return _of_images(file.parent, listed_images([file], Walk(file.parent), anywhere=True))
    if found := _of_packed([file], known):
        return found
    raise FewbenchError(
        f"{file}: expected a folder, a CSV, pickle, npz or HDF5 file, "
        f"or one of {', '.join(ARCHIVE_SUFFIXES)}"
    )


def _of_packed(files: list[Path], known: Collection[str]) -> Found | None:
    packed = find_packed(files)
    return Found(partial(packed.samples, known), packed=packed.layout) if packed else None


def _of_images(root: Path, images: Images) -> Found:
    @cache
    def prefix(folder: str) -> str:
        return "".join(f"{part}/" for part in Path(os.path.relpath(folder or ".", root)).parts)

    def samples() -> Iterator[Sample]:
        for image in images():
            folder, name = os.path.split(path := str(image.path))
            load = partial(Image.open, path)
            yield Sample(image.label, printable(prefix(folder) + name), load, image.split)

    return Found(samples, portable=True)

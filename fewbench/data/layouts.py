"""Finds labelled images in a folder: in class folders, or listed in label files."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fewbench.contracts.datasets import SPLITS
from fewbench.data.label_files import (
    Locator,
    classes_in,
    may_label_images,
    may_list_classes,
    rows_of,
)
from fewbench.data.names import class_and_split, is_split_word, split_named
from fewbench.errors import FewbenchError, some
from fewbench.progress import say

# The formats that Pillow may lack are here too, so that they are refused and not skipped.
IMAGE_NAME = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|p[bgp]m|avif|hei[cf]|jp2)", re.I)


@dataclass(frozen=True)
class ImageFile:
    path: Path
    label: str
    split: str | None
    """The split that its folder or label file is named after, if any."""


Images = Callable[[], Iterator[ImageFile]]
"""Goes through the images anew at each call, so that no list of them is kept."""


@dataclass(frozen=True)
class Walk:
    """Every file but the hidden ones that systems leave behind. Follows links, once each."""

    root: Path

    def __iter__(self) -> Iterator[Path]:
        visited = set()
        for folder, subfolders, names in os.walk(self.root, followlinks=True, onerror=_raise):
            if (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(s for s in subfolders if not s.startswith((".", "__MACOSX")))
            parent = Path(folder)
            yield from (parent / name for name in sorted(names) if not name.startswith("."))


def files_under(root: Path) -> list[Path]:
    return list(Walk(root))


class Folder:
    """What a folder holds. `files` is gone through several times."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self.root, self._files = root, files
        self.others: list[Path] = []
        """The files that are not images."""
        self._counts = Counter[Path]()
        for file in files:
            if IMAGE_NAME.fullmatch(file.suffix):
                self._counts[file.parent] += 1
            else:
                self.others.append(file)
        self.has_images = bool(self._counts)

    @cached_property
    def tables(self) -> list[Path]:
        return [file for file in self.others if may_label_images(file) and any(rows_of(file))]

    def has_classes(self, known: Collection[str]) -> bool:
        """Whether its images look like the dataset, and not like a figure beside it."""
        labels = {label for label, _ in self._meanings(known).values()}
        in_folders = not labels.isdisjoint(known) if known else any(labels)
        return in_folders or (self.has_images and bool(self.tables))

    def images(self, known: Collection[str]) -> Images:
        if not self.has_images:
            return lambda: iter(())
        skipped = Counter(f.suffix or f.name for f in self.others if f not in self.tables)
        if skipped:
            say(
                f"skipping what is not an image: {some([f'{n:,} {s}' for s, n in skipped.items()])}"
            )
        if self.tables:
            return self._listed(known)
        meanings = self._meanings(known)
        if not known and (splits := self._listed_splits({lab for lab, _ in meanings.values()})):
            meanings = {f: (lab, splits[lab]) for f, (lab, _) in meanings.items() if lab in splits}
        return lambda: (
            ImageFile(image, *meaning)
            for image in _images_among(self._files)
            if (meaning := meanings.get(image.parent))
        )

    def _listed(self, known: Collection[str]) -> Images:
        images = listed_images(self.tables, self._files, anywhere=False)
        listed, total = sum(1 for _ in images()), self._counts.total()
        if total > 2 * listed and not known:
            names = some([table.name for table in self.tables])
            raise FewbenchError(
                f"{self.root}: only {listed:,} of the {total:,} images have a label in {names}. "
                "Move that file away to use class folders, or import it by its own path to leave "
                "the other images out"
            )
        if total > listed:
            say(f"{total - listed:,} unlisted images are left out")
        return images

    def _meanings(self, known: Collection[str]) -> dict[Path, tuple[str, str | None]]:
        # Folders that all the images share, such as an archive's own, name no class.
        shared = len(self._counts) > 1 and not known
        top = Path(os.path.commonpath(list(self._counts))) if shared else self.root
        homes = {folder: folder if known else self._home(folder, top) for folder in self._counts}
        return {f: class_and_split(home.relative_to(top).parts, known) for f, home in homes.items()}

    def _home(self, folder: Path, top: Path) -> Path:
        """A folder within a class's folder of images is more of that class."""
        outer = [parent for parent in folder.parents if top in parent.parents]
        classes = (p for p in reversed(outer) if p in self._counts and not is_split_word(p.name))
        return next(classes, folder)

    def _listed_splits(self, labels: set[str]) -> dict[str, str]:
        """Each class's split, if files such as train.txt list the classes of all three."""
        lists = {file: classes_in(file) for file in self.others if may_list_classes(file)}
        lists = {file: classes for file, classes in lists.items() if labels.intersection(classes)}
        if {split_named(file.stem) for file in lists} != set(SPLITS):
            return {}
        homes: dict[str, Path] = {}
        for file, classes in lists.items():
            for label in classes:
                if label not in labels:
                    raise FewbenchError(f"{file}: the class '{label}' has no folder of images")
                if split_named(homes.setdefault(label, file).stem) != split_named(file.stem):
                    raise FewbenchError(f"{homes[label]} and {file} both list the class '{label}'")
        unlisted = sorted(labels - homes.keys())
        say(
            f"taking the split from {some([file.name for file in lists])}"
            + f"; these unlisted classes are left out: {some(unlisted)}" * bool(unlisted)
        )
        return {label: str(split_named(file.stem)) for label, file in homes.items()}


def listed_images(tables: Sequence[Path], files: Iterable[Path], anywhere: bool) -> Images:
    """The images that label files name. `anywhere` lets their paths lead out of the folder."""
    locator, listed = Locator(_images_among(files), anywhere), {}
    for table in tables:
        for row in rows_of(table):
            path = locator.locate(row, table.parent)
            if path in listed:
                raise FewbenchError(f"{row.place}: {path} is listed more than once")
            listed[path] = row.label, row.split
    say(f"taking labels from {some([table.name for table in tables])}")
    return lambda: (ImageFile(Path(path), *meaning) for path, meaning in listed.items())


def _images_among(files: Iterable[Path]) -> Iterator[Path]:
    yield from (file for file in files if IMAGE_NAME.fullmatch(file.suffix))


def _raise(error: OSError) -> None:
    raise error

"""Imports folders and archives into the store, and refuses a standard dataset that is not whole."""

import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from fewbench.contracts.datasets import SPLITS, Dataset, Sample, split_by_hash
from fewbench.data.decoding import decode_all
from fewbench.data.layouts import ImageFile, files_under, find_images
from fewbench.data.store import Index, Pixels, Store, write_store
from fewbench.errors import FewbenchError, blamed_on, first_line, some
from fewbench.progress import bar, say

DEFAULT_SIZE = 84
MAX_SIZE = 1024
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_OWN_NAME = "To use this copy as it is, import it under a name of your own"


def import_path(
    root: Path,
    name: str,
    source: Path,
    standard: Dataset | None,
    size: int | None = None,
    definition: str | None = None,
    crop: bool = False,
    largest: int = DEFAULT_SIZE,
) -> Store:
    """Import `source` as `standard` or, if that is None, as a dataset of the user's own."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise FewbenchError(f"'{name}' cannot name a dataset; use letters, digits, '-' and '_'")
    if standard and size not in (None, standard.size):
        raise FewbenchError(f"{name} is always {standard.size} px; --size is for your own datasets")
    if standard and crop and not standard.crop:
        raise FewbenchError(f"{name} is never cropped; --crop is for your own datasets")
    if size is not None and not 1 <= size <= MAX_SIZE:
        raise FewbenchError(f"--size: expected 1 to {MAX_SIZE} pixels, not {size}")
    if not source.exists():
        raise FewbenchError(f"{source}: there is no such file or folder")
    if source.is_file() and not _is_archive(source):
        raise FewbenchError(f"{source}: expected a folder, or one of {', '.join(ARCHIVE_SUFFIXES)}")
    root.mkdir(parents=True, exist_ok=True)
    # Beside the store, because the system's temporary folder is often small.
    with TemporaryDirectory(prefix=".unpacking-", dir=root) as scratch:
        folder, files = source, files_under(source) if source.is_dir() else [source]
        samples, images = _find(folder, files, standard) if source.is_dir() else ([], [])
        if not samples and (archives := list(filter(_is_archive, files))):
            folder = _unpack(archives, Path(scratch))
            samples, images = _find(folder, files_under(folder), standard)
        if not samples:
            raise FewbenchError(f"{source}: found no images, in class folders or in archives")
        with blamed_on(str(source)):
            dataset = standard or _own_dataset(name, images, size, crop, largest)
            return store_samples(
                root, name, dataset, samples, standard is None, definition, bool(images)
            )


def store_samples(
    root: Path,
    name: str,
    dataset: Dataset,
    samples: Iterable[Sample],
    own: bool = False,
    definition: str | None = None,
    portable: bool = False,
) -> Store:
    by_class = defaultdict(list)
    for sample in samples:
        by_class[sample.label].append(sample)
    splits = {split: sorted(dataset.splits.get(split, ())) for split in SPLITS}
    labels = [label for classes in splits.values() for label in classes]
    if shared := [label for label, uses in Counter(labels).items() if uses > 1]:
        raise FewbenchError(f"the splits of {dataset.title} share the classes {some(shared)}")
    _check_whole(dataset, {label: by_class[label] for label in labels})
    blank = blank_index(dataset, definition)
    ordered = [sample for label in labels for sample in by_class[label]]
    with (
        bar(f"importing {name}", len(ordered)) as progress,
        closing(decode_all(ordered, dataset, portable)) as pixels,
    ):

        def decoded() -> Iterator[list[tuple[str, Pixels]]]:
            for label in labels:
                yield [(sample.name, next(pixels)) for sample in by_class[label]]
                progress.advance(len(by_class[label]))

        # A standard dataset is what it is: CIFAR-100 has a few images under two classes.
        return write_store(root / name, blank, splits, decoded(), allow_shared_images=not own)


def blank_index(dataset: Dataset, definition: str | None) -> Index:
    return Index(
        title=dataset.title,
        fingerprint="",
        size=dataset.size,
        channels=1 if dataset.grey else 3,
        rotate=dataset.rotate,
        crop=dataset.crop,
        definition=definition,
        classes={},
    )


def _is_archive(file: Path) -> bool:
    return file.name.lower().endswith(ARCHIVE_SUFFIXES)


def _unpack(archives: Sequence[Path], scratch: Path) -> Path:
    """Into one folder. A file whose path is taken gets its archive's name before its own."""
    merged = scratch / "0"
    for number, archive in enumerate(archives):
        say(f"unpacking {archive}")
        (folder := scratch / str(number)).mkdir()
        try:
            if archive.suffix.lower() == ".zip":
                shutil.unpack_archive(archive, folder, "zip")
            else:
                shutil.unpack_archive(archive, folder, "tar", filter="data")
        except Exception as error:  # each compression format has errors of its own
            raise FewbenchError(f"{archive}: cannot unpack: {first_line(error)}") from error
        for file in files_under(folder) if number else ():
            target = merged / file.relative_to(folder)
            taken = target.exists()
            os.renames(file, target.with_name(f"{archive.name}-{file.name}") if taken else target)
    return merged


def _find(
    folder: Path, files: list[Path], standard: Dataset | None
) -> tuple[list[Sample], list[ImageFile]]:
    if standard and standard.read and (samples := list(standard.read(folder))):
        return samples, []
    known = {label for split in standard.splits.values() for label in split} if standard else ()
    images = find_images(folder, files, known)
    return [
        Sample(
            image.label,
            image.path.relative_to(folder).as_posix(),
            partial(Image.open, str(image.path)),
        )
        for image in images
    ], images


def _check_whole(dataset: Dataset, by_class: dict[str, list[Sample]]) -> None:
    if missing := [label for label, members in by_class.items() if not members]:
        raise FewbenchError(
            f"this is not all of {dataset.title}: {len(missing):,} of its {len(by_class):,} "
            f"classes are missing ({some(missing)}). {_OWN_NAME}"
        )
    if (expected := dataset.images_per_class) is None:
        return
    wrong = []
    for label, members in by_class.items():
        distinct = len({sample.name.rpartition("/")[2] for sample in members})
        if distinct != len(members):
            wrong.append(f"{label} has {len(members)} under {distinct} names")
        elif distinct != expected:
            wrong.append(f"{label} has {distinct}")
    if wrong:
        raise FewbenchError(
            f"{dataset.title} has {expected} images a class, but here {some(wrong)}. {_OWN_NAME}"
        )


def _own_dataset(
    name: str, images: list[ImageFile], size: int | None, crop: bool, largest: int
) -> Dataset:
    if stray := [image.path.name for image in images if not image.label]:
        raise FewbenchError(
            f"these images have no class: {some(stray)}. Put each in its class's folder, or list "
            "them in a UTF-8 CSV file with the headings filename and label"
        )
    if twice := [path.name for path, uses in Counter(i.path for i in images).items() if uses > 1]:
        raise FewbenchError(f"the CSV files list these images more than once: {some(twice)}")
    return Dataset(name, _own_splits(images), size or _own_size(images, largest), crop=crop)


def _own_splits(images: list[ImageFile]) -> dict[str, list[str]]:
    """The user's three splits if they divide the classes, else 64/16/20% by a hash of the name."""
    given = {(image.label, image.split) for image in images}
    labels = {label for label, _ in given}
    spellings = Counter(label.casefold() for label in labels)
    if alike := sorted(label for label in labels if spellings[label.casefold()] > 1):
        say(
            f"warning: these differ only in case, and are taken as different classes: {some(alike)}"
        )
    named = {split for _, split in given}
    if named == set(SPLITS) and len(given) == len(labels):
        return {split: [label for label, s in given if s == split] for split in SPLITS}
    if None in named and len(named) > 1:
        outside = [image.path.name for image in images if image.split is None]
        raise FewbenchError(f"these images are in none of train, val and test: {some(outside)}")
    if named != {None}:
        straddling = [label for label, uses in Counter(lab for lab, _ in given).items() if uses > 1]
        if len(straddling) < len(labels) / 2:
            fault = f"{some(sorted(straddling))} stand in several" if straddling else "they do not"
            raise FewbenchError(
                f"train, val and test must all exist and divide the classes, but {fault}"
            )
        say("the train and test parts divide images, not classes: pooling them")
    say(f"splitting {len(labels):,} classes by a hash of their names: {some(sorted(labels), 3)}")
    train = round(0.64 * len(labels))
    return split_by_hash(labels, train, round(0.8 * len(labels)) - train)


def _own_size(images: list[ImageFile], default: int) -> int:
    """The default size, unless every image is smaller."""
    largest = 0
    for image in images:
        try:
            with Image.open(image.path) as opened:
                largest = max(largest, *opened.size)
        except Exception:  # decoding reports it, by name
            continue
        if largest >= default:
            break
    return min(largest, default) or default

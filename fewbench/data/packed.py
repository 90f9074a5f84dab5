"""The pickle, npz and HDF5 layouts in which few-shot datasets are passed around."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fewbench.contracts.datasets import Sample
from fewbench.data.arrays import open_hdf5, open_npz
from fewbench.data.limits import check_entries
from fewbench.data.names import class_and_split, composed, split_named
from fewbench.data.pickles import read_pickle
from fewbench.errors import FewbenchError, first_line, some

IMAGE_KEYS = ("image_data", "images", "features", "data")
LABEL_KEYS = ("label_specific", "labels", "targets")
NAME_KEYS = ("label_specific_str", "label_str")
# More images of the training classes, and the first two splits over again.
_SURPLUS = re.compile(r"train_phase_(val|test)|trainval")

Load = Callable[[], Image.Image]
Entry = tuple[str, Load]
"""A class, and one of its images."""


@dataclass(frozen=True)
class Layout:
    pattern: str
    """Of its files' names."""
    read: Callable[[Path], Iterator[Entry]]
    numbers_restart: bool = False
    """Whether a class's number holds only within its split."""
    numbers_are_ranks: bool = False
    """Whether classes are known to be numbered in the order of their names."""


@dataclass(frozen=True)
class Packed:
    layout: Layout
    files: Sequence[Path]

    def samples(self, known: Collection[str]) -> Iterator[Sample]:
        """Each must be loaded before the next is taken. The files name no images, so they are
        numbered."""
        counts = Counter[str]()
        meaning = cache(lambda path: class_and_split(path.split("/"), known))
        for file in self.files:
            file_split = split_named(file.stem)
            try:
                for path, load in self.layout.read(file):
                    label, inner_split = meaning(path)
                    if self.layout.numbers_restart and label.isdecimal() and file_split:
                        label = f"{file_split}/{label}"
                    name = f"{label}/{label.replace('/', '_')}_{counts[label]}"
                    counts[label] += 1
                    yield Sample(label, name, load, file_split or inner_split)
            except Exception as error:  # the contents could be anything
                cause = first_line(error).removeprefix(f"{file}: ")
                raise FewbenchError(f"{file.name}: {cause}") from error


def find_packed(files: Iterable[Path]) -> Packed | None:
    """The first layout that is there: folders often hold the same images in a second one."""
    candidates = [file for file in files if not _SURPLUS.search(file.name)]
    for layout in LAYOUTS:
        if found := [f for f in candidates if re.fullmatch(layout.pattern, f.name, re.I)]:
            splits = [split_named(file.stem) for file in found]
            if rivals := [
                str(f) for f, s in zip(found, splits, strict=True) if splits.count(s) > 1
            ]:
                raise FewbenchError(
                    f"expected one file, or one each for train, val and test, but found "
                    f"{some(rivals)}. Give the dataset a folder of its own"
                )
            return Packed(layout, found)
    return None


def _read_pickled(file: Path) -> Iterator[Entry]:
    yield from _entries(_mapping_in(file))


def _read_npz(file: Path) -> Iterator[Entry]:
    with open_npz(file) as arrays:
        yield from _entries(arrays)


def _read_hdf5(file: Path) -> Iterator[Entry]:
    """An array for each class, as Torchmeta has it; or one of images and one of labels."""
    with open_hdf5(file) as (arrays, paths):
        if set(paths).intersection(LABEL_KEYS):
            yield from _entries(arrays)
            return
        for path in paths:
            array, (group, _, rest) = arrays[path], path.partition("/")
            inverted = group in ("images_background", "images_evaluation")  # Omniglot
            label = rest if inverted or group == "datasets" else path
            for row in range(len(array)):
                load: Load = partial(_image, array, row)
                yield label, partial(_inverted, load) if inverted else load


def _read_beside_labels(file: Path) -> Iterator[Entry]:
    """tieredImageNet: labels in one file, and images in another."""
    contents, stem = _mapping_in(file), file.name[: -len("labels.pkl")]
    npz, encoded = file.with_name(f"{stem}images.npz"), file.with_name(f"{stem}images_png.pkl")
    if npz.exists():
        with open_npz(npz) as arrays:
            for label, load in _entries({**contents, **arrays}):
                yield label, partial(_from_bgr, load)
    elif encoded.exists():
        labels = _labels(contents)
        # Gigabytes, so it is not read merely to count the classes.
        images = cache(lambda: _one_each(read_pickle(encoded), labels))
        for row, label in enumerate(labels):
            yield label, partial(lambda row: _image(images(), row), row)
    else:
        raise FewbenchError(f"its images are missing: {npz.name} or {encoded.name}")


def _read_omniglot(file: Path) -> Iterator[Entry]:
    """Ren et al.'s. They are inverted already, and may hold each class after 1 to 4 quarter
    turns, as `name_0` to `name_3`."""
    upright = "_3" if "aug90" in file.name else ""
    for label, load in _read_pickled(file):
        if label.endswith(upright):
            yield label.removesuffix(upright), partial(_inverted, load)


LAYOUTS = (
    Layout(r"mini-imagenet-cache-.*\.pkl", _read_pickled),
    Layout(r".*(train|val|test)_labels\.pkl", _read_beside_labels, numbers_restart=True),
    Layout(r".*_vinyals\.pkl", _read_omniglot),
    Layout(r".*_vinyals_aug90\.pkl", _read_omniglot),
    Layout(r"few-shot-[a-z]+\.npz", _read_npz, numbers_restart=True, numbers_are_ranks=True),
    Layout(r".*\.(hdf5|h5)", _read_hdf5),
    Layout(r".*\.pickle", _read_pickled),
    Layout(r".*\.npz", _read_npz),
    Layout(r".*\.pkl", _read_pickled),
)


def _mapping_in(file: Path) -> Mapping[str, Any]:
    if not isinstance(contents := read_pickle(file), dict):
        raise FewbenchError(f"expected a dict of images and labels, not {type(contents).__name__}")
    return {_text(key): value for key, value in contents.items()}


def _entries(contents: Mapping[str, Any]) -> Iterator[Entry]:
    images = _first(contents, IMAGE_KEYS)
    if "class_dict" in contents:
        check_entries(sum(map(len, contents["class_dict"].values())))
        for label, rows in contents["class_dict"].items():
            yield from ((_text(label), partial(_image, images, row)) for row in rows)
    else:
        labels = _labels(contents)
        _one_each(images, labels)
        yield from ((label, partial(_image, images, row)) for row, label in enumerate(labels))


def _labels(contents: Mapping[str, Any]) -> list[str]:
    """Names where the file has them, and else numbers."""
    column = _first(contents, LABEL_KEYS)
    check_entries(len(column))
    labels = [sys.intern(_text(label)) for label in column]
    if "catname2label" in contents:
        names = {_text(number): _text(name) for name, number in contents["catname2label"].items()}
    elif any(key in contents for key in NAME_KEYS):
        names = {str(n): _text(name) for n, name in enumerate(_first(contents, NAME_KEYS))}
    else:
        return labels
    if unnamed := sorted(set(labels) - names.keys()):
        raise FewbenchError(f"it names its classes, but not {some(unnamed)}")
    return [names[label] for label in labels]


def _first(contents: Mapping[str, Any], keys: Sequence[str]) -> Any:
    for key in keys:
        if key in contents:
            return contents[key]
    raise FewbenchError(f"expected one of {some(keys)}, but it holds {some(list(contents))}")


def _one_each(images: Any, labels: Sequence[str]) -> Any:
    if len(images) != len(labels):
        raise FewbenchError(f"there are {len(images):,} images, but {len(labels):,} labels")
    return images


def _text(value: object) -> str:
    if isinstance(value, Integral) or (isinstance(value, float | np.floating) and value % 1 == 0):
        return str(int(value))
    if isinstance(value, bytes | str):
        return composed(value.decode() if isinstance(value, bytes) else str(value))
    raise FewbenchError(f"expected a whole number or text as a label, not {type(value).__name__}")


def _image(images: Any, row: int) -> Image.Image:
    """From its pixels, or from the bytes of an image file."""
    stored = images[row]
    if isinstance(stored, bytes):
        return Image.open(BytesIO(stored))
    if not isinstance(stored, np.ndarray) or stored.dtype != np.uint8:
        found = getattr(stored, "dtype", type(stored).__name__)
        raise FewbenchError(f"expected uint8 pixels, not {found}")
    if stored.shape[1:] in ((), (1,)):
        return Image.open(BytesIO(stored.tobytes()))
    if stored.shape[2:] not in ((), (1,), (3,), (4,)):
        raise FewbenchError(f"expected (height, width, channels), not {stored.shape}")
    return Image.fromarray(stored[..., 0] if stored.shape[2:] == (1,) else stored)


def _inverted(load: Load) -> Image.Image:
    return ImageOps.invert(load())


def _from_bgr(load: Load) -> Image.Image:
    """OpenCV wrote these arrays."""
    return Image.merge("RGB", load().convert("RGB").split()[::-1])

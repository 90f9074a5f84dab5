"""A user's loose images: labelled examples, and others to label."""

from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from fewbench.contracts.datasets import Dataset, Sample
from fewbench.data.decoding import decode_all
from fewbench.data.layouts import IMAGE_NAME, files_under, find_images
from fewbench.data.store import Pixels
from fewbench.errors import FewbenchError, some


def find_examples(folder: Path) -> dict[str, list[Path]]:
    """Each class's files, from class folders or from a CSV file among them."""
    if not folder.is_dir():
        raise FewbenchError(f"{folder}: expected a folder with a folder of examples for each class")
    images = find_images(folder, files_under(folder), ())
    if stray := [image.path.name for image in images if not image.label]:
        raise FewbenchError(
            f"{folder}: put these images into their classes' folders: {some(stray)}"
        )
    classes: dict[str, list[Path]] = {}
    for image in sorted(images, key=lambda image: image.label):
        classes.setdefault(image.label, []).append(image.path)
    if len(classes) < 2:
        raise FewbenchError(
            f"{folder}: expected examples of two classes or more, not {len(classes)}"
        )
    return classes


def find_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the images in it, at any depth."""
    files = []
    for path in paths:
        if not path.exists():
            raise FewbenchError(f"{path}: there is no such file or folder")
        inside = files_under(path) if path.is_dir() else None
        found = [path] if inside is None else [f for f in inside if IMAGE_NAME.fullmatch(f.suffix)]
        if not found:
            raise FewbenchError(f"{path}: found no images")
        files += found
    return files


def read_files(files: Sequence[Path], like: Dataset) -> Generator[Pixels, None, None]:
    """As they would be stored in that dataset."""
    samples = [Sample("", str(file), partial(Image.open, str(file))) for file in files]
    return decode_all(samples, like, portable=True)

"""A user's loose images: labelled examples, and others to label."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from fewbench.contracts.datasets import Dataset, Sample
from fewbench.data.decoding import decode_all
from fewbench.data.layouts import IMAGE_NAME, Folder, ImageFile, files_under, listed_images
from fewbench.data.names import composed
from fewbench.data.store import Pixels
from fewbench.errors import FewbenchError, some


def find_examples(source: Path) -> dict[str, list[Path]]:
    """Each class's files, from a CSV file or else from the folder of its name."""
    if source.is_file() and source.suffix.lower() == ".csv":
        images = listed_images([source], files_under(source.parent), anywhere=True)()
    elif not source.is_dir():
        raise FewbenchError(f"{source}: expected a folder for each class in it, or a CSV file")
    elif (folder := Folder(source, files_under(source))).tables:
        images = folder.images(())()
    else:
        images = _in_class_folders(source)
    classes: dict[str, list[Path]] = {}
    for image in sorted(images, key=lambda image: image.label):
        classes.setdefault(image.label, []).append(image.path)
    if len(classes) < 2:
        raise FewbenchError(
            f"{source}: expected examples of two classes or more, not {len(classes)}"
        )
    return classes


def _in_class_folders(root: Path) -> Iterator[ImageFile]:
    entries = [
        path for path in sorted(root.iterdir()) if not path.name.startswith((".", "__MACOSX"))
    ]
    if stray := [
        path.name for path in entries if path.is_file() and IMAGE_NAME.fullmatch(path.suffix)
    ]:
        raise FewbenchError(f"{root}: put these images into their classes' folders: {some(stray)}")
    for folder in filter(Path.is_dir, entries):
        yield from (ImageFile(file, composed(folder.name), None) for file in find_files([folder]))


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

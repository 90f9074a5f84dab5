"""Reads the pickles in which CIFAR-100 is downloaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from fewbench import FewbenchError, Sample, read_pickle


def read_cifar_batches(folder: Path) -> Iterator[Sample]:
    """The original `cifar-100-python`. Its two files divide images, so both are read."""
    for meta in [*folder.glob("meta"), *folder.glob("*/meta")][:1]:
        with _contents(meta) as contents:
            classes = contents["fine_label_names"]
        for file in (meta.with_name("train"), meta.with_name("test")):
            with _contents(file) as batch:
                images = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
                for label, name, pixels in zip(
                    batch["fine_labels"], batch["filenames"], images, strict=True
                ):
                    path = f"{file.name}/{classes[label]}/{name}"
                    yield Sample(classes[label], path, partial(Image.fromarray, pixels))


@contextmanager
def _contents(file: Path) -> Iterator[Any]:
    try:
        yield read_pickle(file)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FewbenchError(f"{file}: not laid out as the original is: {error!r}") from error

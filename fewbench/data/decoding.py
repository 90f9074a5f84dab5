"""From any image to the store's pixels."""

import os
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
from PIL import Image, ImageOps

from fewbench.contracts.datasets import Dataset, Sample
from fewbench.data.limits import check_pixels, too_many_pixels
from fewbench.data.store import Pixels
from fewbench.errors import FewbenchError, first_line
from fewbench.helper import Helper

SECONDS_BEFORE_HELPERS = 1.0
BATCH = 64
BATCH_PIXELS = BATCH * 84**2
MOST_HELPERS = 16


def decode_all(
    samples: Iterable[Sample], dataset: Dataset, portable: bool
) -> Generator[Pixels, None, None]:
    """In order. If the samples can be pickled and prove slow, other processes take over:
    threads would only queue for the interpreter."""
    deadline, waiting = time.monotonic() + SECONDS_BEFORE_HELPERS, iter(samples)
    for sample in waiting:
        yield decode(sample, dataset)
        if portable and time.monotonic() > deadline:
            bare = replace(dataset, splits={}, aliases={}, read=None, generate=None)
            yield from _in_helpers(waiting, bare)


def _in_helpers(samples: Iterator[Sample], dataset: Dataset) -> Iterator[Pixels]:
    count = min(os.cpu_count() or 1, MOST_HELPERS)
    size = min(BATCH, max(1, BATCH_PIXELS // dataset.size**2))
    batches = iter(lambda: list(islice(samples, size)), [])
    lines = [(Helper(), ThreadPoolExecutor(1)) for _ in range(count)]
    pending = deque[Future[list[Pixels]]]()
    try:
        for batch, (helper, thread) in zip(batches, cycle(lines)):
            pending.append(thread.submit(helper.call, _decode_batch, batch, dataset))
            if len(pending) > 4 * count:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
    finally:
        for helper, thread in lines:
            thread.shutdown(cancel_futures=True)
            helper.stop()


def _decode_batch(samples: Sequence[Sample], dataset: Dataset) -> list[Pixels]:
    return [decode(sample, dataset) for sample in samples]


def decode(sample: Sample, dataset: Dataset) -> Pixels:
    """(size, size, channels). An image that is not square is cropped, or else squashed."""
    mode, fit = "L" if dataset.grey else "RGB", ImageOps.fit if dataset.crop else Image.Image.resize
    with opened(sample) as image:
        ImageOps.exif_transpose(image, in_place=True)
        image = _eight_bit(image)
        image = image if image.mode == mode else image.convert(mode)  # which would copy it
        square = fit(image, (dataset.size, dataset.size), dataset.resample)
    pixels = np.atleast_3d(np.asarray(square))
    return 255 - pixels if dataset.invert else pixels


@contextmanager
def opened(sample: Sample) -> Iterator[Image.Image]:
    """The image, once its header is known to be within the limits. Any failure names it."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            sample.load() as image,
        ):
            check_pixels(*image.size)
            if image.format == "EPS":
                raise FewbenchError("it is PostScript, which is a program")
            yield image
    except Exception as error:  # Pillow's decoders raise many kinds
        raise FewbenchError(f"{sample.name}: cannot read the image: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return str(too_many_pixels("too many pixels"))
    return "there is not enough memory" if isinstance(error, MemoryError) else first_line(error)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white, and shows what transparency hides."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if image.mode == "F":
        raise FewbenchError(
            "its pixels are floats, whose range is unknown; save it as 8 or 16 bits"
        )
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA"))
    return image

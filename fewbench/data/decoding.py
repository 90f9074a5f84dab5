"""From any image to the store's pixels."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle

import numpy as np
from PIL import Image, ImageOps

from fewbench.contracts.datasets import Dataset, Sample
from fewbench.data.store import Pixels
from fewbench.errors import FewbenchError, first_line
from fewbench.helper import Helper

SECONDS_BEFORE_HELPERS = 1.0
BATCH = 64
MOST_HELPERS = 16


def decode_all(
    samples: Sequence[Sample], dataset: Dataset, portable: bool
) -> Generator[Pixels, None, None]:
    """In order. If the samples can be pickled and prove slow, other processes take over:
    threads would only queue for the interpreter."""
    deadline = time.monotonic() + SECONDS_BEFORE_HELPERS
    for done, sample in enumerate(samples):
        if portable and time.monotonic() > deadline:
            bare = replace(dataset, splits={}, read=None, generate=None)
            yield from _in_helpers(samples[done:], bare)
            return
        yield decode(sample, dataset)


def _in_helpers(samples: Sequence[Sample], dataset: Dataset) -> Iterator[Pixels]:
    count = min(os.cpu_count() or 1, MOST_HELPERS)
    lines = [(Helper(), ThreadPoolExecutor(1)) for _ in range(count)]
    pending = deque[Future[list[Pixels]]]()
    try:
        for start, (helper, thread) in zip(range(0, len(samples), BATCH), cycle(lines)):
            batch = samples[start : start + BATCH]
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
    try:
        with sample.load() as opened:
            image = _eight_bit(ImageOps.exif_transpose(opened))
    except Exception as error:  # Pillow's decoders raise many kinds
        raise FewbenchError(f"{sample.name}: cannot read the image: {first_line(error)}") from error
    image = image.convert("L" if dataset.grey else "RGB")
    fit = ImageOps.fit if dataset.crop else Image.Image.resize
    pixels = np.atleast_3d(np.asarray(fit(image, (dataset.size, dataset.size), dataset.resample)))
    return 255 - pixels if dataset.invert else pixels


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

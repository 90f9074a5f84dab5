"""Imports a copy of a dataset into the store: one pass counts its images, and one decodes them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from tempfile import TemporaryDirectory

from fewbench.contracts.datasets import SPLITS, Dataset, Sample
from fewbench.data.census import Census, Group, check_whole, name_numbered, own_labels, own_splits
from fewbench.data.decoding import decode_all
from fewbench.data.finding import Found, find
from fewbench.data.store import Index, Pixels, Store
from fewbench.data.writing import write_store
from fewbench.errors import FewbenchError, blamed_on
from fewbench.progress import bar

DEFAULT_SIZE = 84
MAX_SIZE = 1024


@dataclass(frozen=True)
class Choices:
    """What a user decides for their own dataset. A standard one has decided it already."""

    size: int | None = None
    crop: bool = False
    split_seed: int | None = None
    largest: int = DEFAULT_SIZE
    """The size if none is given, unless every image is smaller."""
    all_test: bool = False
    """Whether every class is a test class."""

    def check(self, name: str, standard: Dataset | None) -> None:
        if self.size is not None and not 1 <= self.size <= MAX_SIZE:
            raise FewbenchError(f"--size: expected 1 to {MAX_SIZE} pixels, not {self.size}")
        if standard is None:
            return
        for option, fact, contradicted in (
            ("--size", f"is always {standard.size} px", self.size not in (None, standard.size)),
            ("--crop", "is never cropped", self.crop and not standard.crop),
            ("--split-seed", "has a fixed split", self.split_seed is not None),
        ):
            if contradicted:
                raise FewbenchError(f"{name} {fact}; {option} is for your own datasets")


def import_path(
    root: Path,
    name: str,
    source: Path,
    standard: Dataset | None,
    choices: Choices = Choices(),
    definition: str | None = None,
) -> Store:
    """Import `source` as `standard` or, if that is None, as a dataset of the user's own."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise FewbenchError(f"'{name}' cannot name a dataset; use letters, digits, '-' and '_'")
    choices.check(name, standard)
    if not source.exists():
        raise FewbenchError(f"{source}: there is no such file or folder")
    root.mkdir(parents=True, exist_ok=True)
    try:
        # Beside the store, because the system's temporary folder is often small.
        with TemporaryDirectory(prefix=".unpacking-", dir=root) as scratch:
            found = find(source, standard, Path(scratch))
            with blamed_on(str(source)):
                if standard:
                    return _store_standard(root / name, standard, found, definition)
                return _store_own(root / name, found, choices)
    except MemoryError as error:
        raise FewbenchError(f"{source}: there is not enough memory to import it") from error


def store_samples(
    root: Path,
    name: str,
    dataset: Dataset,
    samples: Iterable[Sample],
    definition: str | None = None,
) -> Store:
    return _store_standard(root / name, dataset, Found(list(samples).__iter__), definition)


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


def _store_own(folder: Path, found: Found, choices: Choices) -> Store:
    census = Census(found.samples(), measure_up_to=0 if choices.size else choices.largest)
    if not census.counts:
        raise FewbenchError("it holds no images")
    size = choices.size or min(census.longest_side, choices.largest)
    splits = (
        {"test": own_labels(census)} if choices.all_test else own_splits(census, choices.split_seed)
    )
    dataset = Dataset(folder.name, splits, size, crop=choices.crop)
    names = {group: group[0] for group in census.counts}
    return _store(folder, dataset, found, census, names, None, allow_shared_images=False)


def _store_standard(folder: Path, dataset: Dataset, found: Found, definition: str | None) -> Store:
    census = Census(found.samples(), find_repeats=dataset.images_per_class is not None)
    named = {group: dataset.aliases.get(group[0], group[0]) for group in census.counts}
    known = set(dataset.labels)
    names = {group: name for group, name in named.items() if name in known}
    if found.packed and not names:
        numbered = name_numbered(census, dataset, found.packed.numbers_are_ranks)
        dataset, names = numbered or (dataset, names)
    # A standard dataset is what it is: CIFAR-100 has a few images under two classes.
    return _store(folder, dataset, found, census, names, definition, allow_shared_images=True)


def _store(
    folder: Path,
    dataset: Dataset,
    found: Found,
    census: Census,
    names: Mapping[Group, str],
    definition: str | None,
    allow_shared_images: bool,
) -> Store:
    """`names` gives the class of each group of images that belongs to `dataset`."""
    counts = Counter[str]()
    for group, label in names.items():
        counts[label] += census.counts[group]
    check_whole(dataset, counts, census.repeats)
    index = blank_index(dataset, definition)
    index.classes = {
        split: {label: counts[label] for label in sorted(dataset.splits.get(split, ()))}
        for split in SPLITS
    }
    samples, to_decode = tee(s for s in found.samples() if (s.label, s.split) in names)
    with (
        bar(f"importing {folder.name}", index.images) as progress,
        closing(decode_all(to_decode, dataset, found.portable)) as decoded,
    ):

        def images() -> Iterator[tuple[str, str, Pixels]]:
            for sample, pixels in zip(samples, decoded, strict=True):
                yield names[sample.label, sample.split], sample.name, pixels
                progress.advance()

        return write_store(folder, index, images(), allow_shared_images)

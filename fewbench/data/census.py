"""Counts a copy's classes before anything is decoded, and settles their names and splits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from fewbench.contracts.datasets import SPLITS, Dataset, Sample, split_by_hash
from fewbench.data.decoding import opened
from fewbench.errors import FewbenchError, some
from fewbench.progress import say

_OWN_NAME = "To use this copy as it is, import it under a name of your own"

Group = tuple[str, str | None]
"""A label and a split, as the files have them."""


class Census:
    def __init__(
        self, samples: Iterable[Sample], measure_up_to: int = 0, find_repeats: bool = False
    ) -> None:
        self.counts = Counter[Group]()
        self.repeats = Counter[str]()
        """For each label, how many images have the file name of another."""
        self.examples: dict[Group, str] = {}
        self.longest_side = 0
        seen = set()
        for sample in samples:
            group, name = (sample.label, sample.split), sample.name.rpartition("/")[2]
            self.counts[group] += 1
            self.examples.setdefault(group, name)
            if find_repeats:
                self.repeats[sample.label] += (sample.label, name) in seen
                seen.add((sample.label, name))
            if sample.label and self.longest_side < measure_up_to:
                with opened(sample) as image:
                    self.longest_side = max(self.longest_side, *image.size)

    def describe(self, groups: list[Group]) -> str:
        more = sum(self.counts[group] for group in groups) - 1
        return self.examples[groups[0]] + f" and {more:,} more" * bool(more)


def own_labels(census: Census) -> list[str]:
    if stray := [group for group in census.counts if not group[0]]:
        raise FewbenchError(
            f"these images have no class: {census.describe(stray)}. Put each in its class's "
            "folder, or list them in a UTF-8 CSV file with the headings filename and label"
        )
    _warn_of_lookalikes(labels := sorted({label for label, _ in census.counts}))
    return labels


def own_splits(census: Census, seed: int | None) -> dict[str, list[str]]:
    """The user's three splits if they divide the classes, else 64/16/20% by a hash of the name."""
    labels, uses = own_labels(census), Counter(label for label, _ in census.counts)
    named = {split for _, split in census.counts}
    straddling = [label for label in labels if uses[label] > 1]
    if len(named) > 1:
        if outside := [group for group in census.counts if group[1] is None]:
            raise FewbenchError(
                f"these images are in none of train, val and test: {census.describe(outside)}"
            )
        if seed is not None:
            say("--split-seed replaces the split that the files have")
        elif named == set(SPLITS) and not straddling:
            return {split: [label for label, s in census.counts if s == split] for split in SPLITS}
        elif len(straddling) >= len(uses) / 2:
            say("the train and test parts divide images, not classes: pooling them")
        else:
            fault = f"{some(straddling)} stand in several" if straddling else "one is missing"
            raise FewbenchError(
                f"train, val and test must all exist and divide the classes, but {fault}. "
                "To split the classes anew, import with --split-seed 0"
            )
    say(f"splitting {len(uses):,} classes by a hash of their names: {some(labels, 3)}")
    train = round(0.64 * len(uses))
    return split_by_hash(uses, train, round(0.8 * len(uses)) - train, seed or 0)


def _warn_of_lookalikes(labels: Iterable[str]) -> None:
    plain = {
        label: re.sub(r"[\s_]+|\.0?$", "", unicodedata.normalize("NFKC", label).casefold())
        for label in labels
    }
    spellings = Counter(plain.values())
    if alike := sorted(label for label in plain if spellings[plain[label]] > 1):
        say(f"warning: these are spelt alike, but are taken as different classes: {some(alike)}")


def name_numbered(
    census: Census, dataset: Dataset, ranks: bool
) -> tuple[Dataset, dict[Group, str]] | None:
    """Names for a copy of `dataset` that only numbers its classes; None for any other copy."""
    numbered: dict[str, dict[int, Group]] = {split: {} for split in SPLITS}
    for label, split in census.counts:
        if split is None or not (number := label.removeprefix(f"{split}/")).isdecimal():
            return None
        numbered[split][int(number)] = label, split
    classes = {split: sorted(dataset.splits.get(split, ())) for split in SPLITS}
    found, expected = ("/".join(str(len(c[s])) for s in SPLITS) for c in (numbered, classes))
    if found != expected:
        raise FewbenchError(
            f"{dataset.title} has {expected} classes in train/val/test, but this copy has "
            f"{found}. {_OWN_NAME}"
        )
    # CIFAR-100 numbers all its classes alphabetically. A split's numbers then prove their names.
    everyone = dict(enumerate(sorted(dataset.labels)))
    if not all(
        [everyone.get(number) for number in sorted(numbered[split])] == classes[split]
        or (ranks and sorted(numbered[split]) == list(range(len(classes[split]))))
        for split in SPLITS
    ):
        say(
            "warning: this copy numbers its classes without naming them. Its split has the right "
            "sizes but cannot be checked, and its episodes differ from those of other copies"
        )
        classes = {split: [f"{split}/{n}" for n in sorted(numbered[split])] for split in SPLITS}
    names = {
        numbered[split][number]: name
        for split in SPLITS
        for number, name in zip(sorted(numbered[split]), classes[split], strict=True)
    }
    return replace(dataset, splits=classes), names


def check_whole(dataset: Dataset, counts: Counter[str], repeats: Counter[str]) -> None:
    labels = [label for split in SPLITS for label in sorted(dataset.splits.get(split, ()))]
    if shared := [label for label, uses in Counter(labels).items() if uses > 1]:
        raise FewbenchError(f"the splits of {dataset.title} share the classes {some(shared)}")
    if missing := [label for label in labels if not counts[label]]:
        raise FewbenchError(
            f"this is not all of {dataset.title}: {len(missing):,} of its {len(labels):,} "
            f"classes are missing ({some(missing)}). {_OWN_NAME}"
        )
    total = sum(counts[label] for label in labels)
    if dataset.images not in (None, total):
        raise FewbenchError(
            f"{dataset.title} has {dataset.images:,} images, but this copy has {total:,}. "
            f"{_OWN_NAME}"
        )
    if (expected := dataset.images_per_class) is None:
        return
    if wrong := [
        f"{label} has {counts[label]}"
        + f" under {counts[label] - repeats[label]} names" * bool(repeats[label])
        for label in labels
        if repeats[label] or counts[label] != expected
    ]:
        raise FewbenchError(
            f"{dataset.title} has {expected} images a class, but here {some(wrong)}. {_OWN_NAME}"
        )

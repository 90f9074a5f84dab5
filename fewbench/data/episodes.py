"""Draws episodes as a pure function of the data, the shape, a seed and each episode's number.

The random numbers are a counter passed through SplitMix64, in integer arithmetic, so no library
version, batch size or device can change them.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fewbench.data.store import Store
from fewbench.errors import FewbenchError

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Shape:
    ways: int
    shots: int
    queries: int
    """For each class."""


@dataclass(frozen=True)
class Episodes:
    """Every array has episodes along its first axis. Images are rows of the store."""

    support: Integers
    """(episodes, ways, shots)"""
    queries: Integers
    """(episodes, ways, queries)"""
    turns: Integers
    """(episodes, ways): quarter turns, anticlockwise."""
    keys: Integers
    """Each episode's seed, for the order of its queries and for its parts' noise."""

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[part] for field in fields(self)))

    @property
    def shape(self) -> Shape:
        _, ways, shots = self.support.shape
        return Shape(ways, shots, self.queries.shape[2])

    def query_order(self) -> Integers:
        """A shuffle of each episode's queries, so that their order tells the learner nothing."""
        count = self.queries[0].size
        return _random(self.keys, "order", count).argsort(axis=1, kind="stable")


def episode_keys(stream: str, seed: int, numbers: Sequence[int]) -> Integers:
    base = _random(np.array([seed]), stream, 1)[:, 0]
    return _mix(base.astype(np.uint64) + _mix(np.array(numbers, dtype=np.uint64)).astype(np.uint64))


def draw(
    store: Store,
    split: str,
    shape: Shape,
    keys: Integers,
    wanted: Sequence[Sequence[int]] | None = None,
) -> Episodes:
    """One episode for each key. `wanted` gives classes that each must have, by split position."""
    classes = store.splits[split]
    chosen = _distinct(_random(keys, "classes", shape.ways), np.array(len(classes.names)))
    for row, needed in zip(chosen, wanted or (), strict=False):
        members = list(dict.fromkeys([*needed, *row]))[: shape.ways]
        row[:] = np.array(members)[row.argsort()]  # any shuffle, so that labels stay arbitrary
    each = shape.shots + shape.queries
    numbers = _random(keys, "images", shape.ways * each).reshape(len(keys), shape.ways, each)
    rows = classes.starts[chosen][..., None] + _distinct(numbers, classes.counts[chosen])
    turns = _random(keys, "turns", shape.ways) % (4 if store.index.rotate else 1)
    return Episodes(rows[..., : shape.shots], rows[..., shape.shots :], turns, keys)


def draw_fixed(store: Store, split: str, shape: Shape, seed: int, count: int) -> Episodes:
    return draw(store, split, shape, episode_keys(split, seed, range(count)))


def draw_images(store: Store, split: str, count: int, keys: Integers) -> Episodes:
    """For each key, distinct images of any classes: each is one label's only query."""
    classes = store.splits[split]
    rows = classes.starts[0] + _distinct(
        _random(keys, "images", count), np.array(classes.counts.sum())
    )
    return Episodes(rows[:, :1, None], rows[..., None], np.zeros_like(rows), keys)


def check_fits(store: Store, split: str, shape: Shape) -> None:
    classes = store.splits[split]
    if shape.ways > len(classes.names):
        raise FewbenchError(
            f"{shape.ways} ways need {shape.ways} classes, but the {split} split of "
            f"{store.name} has {len(classes.names)}"
        )
    smallest = int(classes.counts.argmin())
    if shape.shots + shape.queries > classes.counts[smallest]:
        raise FewbenchError(
            f"{shape.shots} shots and {shape.queries} queries need {shape.shots + shape.queries} "
            f"images a class, but '{classes.names[smallest]}' in the {split} split of "
            f"{store.name} has {classes.counts[smallest]}"
        )


def _distinct(random: Integers, population: Integers) -> Integers:
    """Draws without replacement along the last axis, at a cost that ignores the population."""
    count = random.shape[-1]
    picks = random % (population[..., None] - np.arange(count))
    # Each pick counts only what earlier ones left, so it steps over them: a Lehmer code.
    for at in range(count - 2, -1, -1):
        picks[..., at + 1 :] += picks[..., at + 1 :] >= picks[..., at, None]
    return picks


def _random(keys: Integers, purpose: str, count: int) -> Integers:
    start = _mix(keys.astype(np.uint64) ^ np.uint64(zlib.crc32(purpose.encode())))
    counter = np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return _mix(start.astype(np.uint64)[:, None] + counter)


def _mix(bits: NDArray[np.uint64]) -> Integers:
    """SplitMix64's output function, less one bit so that the result is a positive int64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)

"""Differences between rows that met the same episodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewbench.results.records import Record
from fewbench.results.summary import student_half_width

RISK = 0.05

Scores = Mapping[int, NDArray[np.float64]]
"""For each seed, the accuracy in each episode."""


@dataclass(frozen=True)
class Difference:
    mean: float
    interval: float
    """Half its width."""

    @property
    def told_apart(self) -> bool:
        return abs(self.mean) > self.interval + 1e-9  # equal sums can differ by rounding


def scores_of(records: Sequence[Record], episodes: int | None = None) -> Scores:
    """In per cent, on the first `episodes`."""
    return {r.seed: 100 * np.asarray(r.correct[:episodes]) / r.queries for r in records}


def difference(first: Scores, second: Scores, among: int = 2) -> Difference:
    """First less second. The intervals of all pairs `among` that many rows hold together, at 95%.

    Student's intervals over the episodes and over the seeds are added in quadrature, which errs
    on the wide side whatever their variances (Banerjee's bound), at Bonferroni's level.
    """
    risk = RISK / math.comb(among, 2)
    a, b = (np.array([scores[seed] for seed in sorted(scores)]) for scores in (first, second))
    by_episode = a.mean(0) - b.mean(0)
    # A seed gives any row the same training episodes, so equal seeds are pairs too.
    by_seed = [a.mean(1) - b.mean(1)] if first.keys() == second.keys() else [a.mean(1), b.mean(1)]
    parts = [student_half_width(sample, risk) for sample in (by_episode, *by_seed)]
    return Difference(float(by_episode.mean()), math.hypot(*parts))

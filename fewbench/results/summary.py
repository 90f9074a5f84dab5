"""From records to figures: one mean and interval for each row and column."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbench.recipe import Recipe
from fewbench.results.folder import ResultsFolder
from fewbench.results.records import Record
from fewbench.suites.cell import Cell
from fewbench.suites.experiment import Experiment


@dataclass(frozen=True)
class Summary:
    """Accuracies are in per cent."""

    cells: Sequence[Cell]
    """One for each seed of the budget."""
    status: str
    """done, stale, diverged, failed or not run."""
    records: Sequence[Record] = ()
    accuracy: float | None = None
    interval: float | None = None

    @property
    def recipe(self) -> Recipe:
        """As it was measured, which after a search is the winner's."""
        cell = self.cells[0]
        if cell.search and self.records:
            return self.records[0].recipe
        return cell.recipe


Summaries = Mapping[tuple[str, str], Summary]


def mean_and_interval(accuracies: ArrayLike) -> tuple[float, float]:
    """From (seeds, episodes): the mean, and half the width of its 95% interval.

    The episodes' part is the papers' 1.96 standard errors. Several seeds add Student's interval
    over their means, in quadrature.
    """
    table = np.atleast_2d(np.asarray(accuracies, dtype=float))
    episodes = table.shape[1]
    spread = table.mean(0).std(ddof=1) if episodes > 1 else math.nan
    half_width = 1.96 * spread / math.sqrt(episodes)
    return float(table.mean()), math.hypot(half_width, student_half_width(table.mean(1), 0.05))


def student_half_width(sample: NDArray[np.float64], risk: float) -> float:
    """Of the interval that misses the sample's true mean with that risk. One value gives 0."""
    if len(sample) < 2:
        return 0.0
    from scipy.special import stdtrit

    quantile = stdtrit(len(sample) - 1, 1 - risk / 2)
    return float(quantile * sample.std(ddof=1) / math.sqrt(len(sample)))


def accuracy_of(correct: ArrayLike, queries: int) -> tuple[float, float]:
    """From right answers per episode, of one seed or several: the mean and interval in per cent."""
    return mean_and_interval(100 * np.asarray(correct) / queries)


def summarize(
    experiment: Experiment, folder: ResultsFolder, fingerprint: Callable[[str], str | None]
) -> Summaries:
    """`fingerprint` gives that of a dataset, if it is on this machine."""
    return {
        name: _summary(cells, folder, fingerprint(cells[0].dataset))
        for name, cells in experiment.cells.items()
    }


def _summary(cells: Sequence[Cell], folder: ResultsFolder, fingerprint: str | None) -> Summary:
    found = [hit for cell in cells if (hit := folder.find(cell, fingerprint))]
    current = [record for record, stale in found if not stale]
    # A mean over only the seeds that survived would flatter the method.
    if broken := [record for record in current if record.status != "done"]:
        return Summary(cells, broken[0].status, broken)
    records = current or [record for record, _ in found if record.status == "done"]
    if not records:
        return Summary(cells, "not run")
    records = [record for record in records if record.fingerprint == records[0].fingerprint]
    status = "done" if current else "stale"
    if not cells[0].episodes:
        accuracy = 100 * float(np.mean([record.validation_accuracy or 0 for record in records]))
        return Summary(cells, status, records, accuracy)
    correct = [record.correct for record in records]
    return Summary(cells, status, records, *accuracy_of(correct, records[0].queries))


def as_line(summary: Summary) -> dict[str, object]:
    """One line of a DataFrame."""
    cell, done = summary.cells[0], summary.records if summary.accuracy is not None else ()
    speeds = [speed for record in done if (speed := record.timings.seconds_per_iteration)]
    validation = [100 * r.validation_accuracy for r in done if r.validation_accuracy is not None]
    return {
        "row": cell.row,
        "column": cell.column,
        "title": cell.title,
        "dataset": cell.dataset,
        "status": summary.status,
        "accuracy": summary.accuracy if cell.episodes else None,
        "interval": summary.interval,
        "validation_accuracy": np.mean(validation) if validation else None,
        "seeds": len(done),
        "episodes": cell.episodes,
        "iterations": summary.recipe.train.iterations,
        "backbone": summary.recipe.backbone_name,
        "transductive": summary.recipe.transductive,
        "seconds_per_iteration": np.mean(speeds) if speeds else None,
    }

"""Finds the one trained cell that a command means."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fewbench.errors import FewbenchError, some

if TYPE_CHECKING:
    from fewbench.commands.common import Location
    from fewbench.engine.assembly import Jobs
    from fewbench.engine.job import Job
    from fewbench.suites.cell import Cell
    from fewbench.suites.experiment import Experiment
    from fewbench.workspace import Workspace


def one_cell(experiment: Experiment, only: list[str]) -> Cell:
    """With seed 0."""
    cells = [cell for cell in experiment.select(only) if cell.seed == 0]
    if len(cells) != 1:
        raise FewbenchError(f"ROW/COLUMN must choose one cell, not {some([c.name for c in cells])}")
    return cells[0]


def suits_any_images(cell: Cell, weights: Location | None) -> bool:
    """Whether its dataset has left no mark on it. Given `weights` may have come from any."""
    return not (cell.recipe.trains or cell.search or weights)


def trained_job(workspace: Workspace, experiment: Experiment, cell: Cell, jobs: Jobs) -> Job:
    """The images that it was trained on need not be on this machine."""
    store = workspace.outline(experiment, cell)
    if not store.index.fingerprint and (record := workspace.record(cell)):
        store.index.fingerprint = record.fingerprint
    return jobs.of(workspace.winner(cell, store), store)

"""`fewbench run`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewbench.commands.common import (
    PHOTO_SIZE,
    Location,
    Words,
    consent_of,
    dataset_of,
    frame_of,
    overrides_of,
    with_pages,
    words,
)
from fewbench.data.importer import Choices
from fewbench.data.sources import Consent
from fewbench.errors import FewbenchError
from fewbench.suites.cell import Cell
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import find_suite
from fewbench.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


def run(
    suite: Location,
    *,
    only: Words = (),
    images: Location | None = None,
    device: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    ray: str | None = None,
    eager: bool | None = None,
    rerun: bool = False,
    dry_run: bool = False,
    accept_terms: bool | Consent = False,
    results: Location = "results",
    data: Location | None = None,
    plugins: Location | Sequence[Location] = (),
    **overrides: Any,
) -> pd.DataFrame:
    """Measure a suite's missing cells, and return one line for each row and column chosen.

    `overrides` are `budget`, `iterations`, `episodes`, `seeds`, `set`, `add` and `validate_only`.
    The frame's `attrs` hold the tables: `markdown`, and the `files` that it was written to.
    """
    from fewbench.running import Placement, run_cells

    workspace = Workspace(results, data, plugins)
    changes = overrides_of(only, images=images, **overrides)
    experiment = Experiment(find_suite(suite), changes, workspace.registry)
    cells = experiment.select(words(only))
    if images:
        _import(workspace, cells, images, dry_run)
    run_cells(
        workspace,
        experiment,
        cells,
        Placement(device, workers, threads, ray),
        compiled=None if eager is None else not eager,
        rerun=rerun,
        dry_run=dry_run,
        consent=consent_of(accept_terms),
    )
    pages = [] if dry_run else [workspace.publish(experiment)]
    return with_pages(frame_of(workspace.lines(experiment, cells)), pages)


def _import(workspace: Workspace, cells: Sequence[Cell], images: Location, dry_run: bool) -> None:
    if dry_run:
        raise FewbenchError("--images imports them, and --dry-run writes nothing; drop one")
    if not all(cell.all_classes for cell in cells):
        raise FewbenchError(
            "--images is for columns with `classes: all`. To train on your images, run "
            "`fewbench data import NAME DIR`, and pass --set dataset=NAME"
        )
    choices = Choices(crop=True, largest=PHOTO_SIZE, all_test=True)
    workspace.catalog.add(dataset_of(images), Path(images).expanduser(), choices)

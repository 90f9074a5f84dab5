"""`fewbench run`"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewbench.commands.common import (
    PHOTO_SIZE,
    Location,
    Words,
    consent_of,
    frame_of,
    overrides_of,
    with_pages,
    words,
)
from fewbench.data.sources import Consent
from fewbench.errors import FewbenchError
from fewbench.hashing import digest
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
    path, changes = find_suite(suite), overrides_of(only, **overrides)
    if images is not None:
        if dry_run:
            raise FewbenchError("--images imports them, and --dry-run writes nothing; drop one")
        Experiment(path, changes, workspace.registry)  # so that its faults come before the import
        name = _import(workspace, Path(images).expanduser())
        changes = changes.model_copy(update={"settings": [*changes.settings, f"dataset={name}"]})
    experiment = Experiment(path, changes, workspace.registry)
    cells = experiment.select(words(only))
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


def _import(workspace: Workspace, images: Path) -> str:
    """Under a name that no other folder has, so that it replaces no other dataset."""
    place = images.resolve()
    name = "-".join(["images", *re.findall(r"\w+", place.stem)[:4], digest(str(place))[:6]])
    workspace.catalog.add(name, images, crop=True, largest=PHOTO_SIZE)
    return name

"""`fewbench report`"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fewbench.commands.common import (
    Location,
    frame_of,
    overrides_of,
    with_pages,
)
from fewbench.errors import FewbenchError
from fewbench.progress import say
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import Overrides, find_suite
from fewbench.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


def report(
    suite: Location | None = None,
    *,
    results: Location = "results",
    data: Location | None = None,
    plugins: Location | Sequence[Location] = (),
    **overrides: Any,
) -> pd.DataFrame:
    """Write tables from stored records: those that `overrides` name, or all that were ever run."""
    workspace, asked = Workspace(results, data, plugins), overrides_of((), **overrides)
    views = list(workspace.results.views().values())
    if suite is not None:
        path = find_suite(suite)
        views = [(path, changes) for file, changes in views if file.stem == path.stem]
        views = views if views and asked == Overrides() else [(path, asked)]
    elif asked != Overrides():
        raise FewbenchError("name the suite that these options are for")
    lines, pages = [], []
    for path, changes in views:
        try:
            experiment = Experiment(find_suite(path), changes, workspace.registry)
        except FewbenchError as error:
            if len(views) == 1:
                raise
            say(f"warning: a table was left as it is: {error}")
            continue
        pages.append(workspace.publish(experiment))
        lines += workspace.lines(experiment, experiment.select(()))
    if not pages:
        raise FewbenchError(f"{results}: nothing to report; run a suite, or name one")
    return with_pages(frame_of(lines), pages)

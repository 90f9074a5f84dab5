"""`fewbench report`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewbench.commands.common import Location, frame_of, overrides_of, with_pages
from fewbench.errors import FewbenchError
from fewbench.files import WriteError
from fewbench.progress import say
from fewbench.results.formats import MARKDOWN, format_named
from fewbench.results.reading import Damaged
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import Overrides, find_suite
from fewbench.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


def report(
    suite: Location | None = None,
    *,
    format: str = "markdown",
    results: Location = "results",
    data: Location | None = None,
    plugins: Location | Sequence[Location] = (),
    **overrides: Any,
) -> pd.DataFrame:
    """Write the leaderboard, and the tables that `overrides` name or else all that were ever run.

    The frame's `attrs` hold the `files` written, and under `markdown` the text in `format`: of a
    named suite's tables, or else of all tables and the leaderboard.
    """
    export, workspace = format_named(format), Workspace(results, data, plugins)
    views = _views(workspace, suite, overrides_of((), **overrides))
    lines, pages = [], []
    for path, changes in views:
        try:
            experiment = Experiment(find_suite(path), changes, workspace.registry)
            pages.append(workspace.suite_page(experiment))
        except FewbenchError as error:
            if isinstance(error, WriteError | Damaged) or (suite is not None and len(views) == 1):
                raise
            say(f"warning: a table was left as it is: {error}")
            continue
        lines += workspace.lines(experiment, experiment.select(()))
    leaderboard = workspace.leaderboard_page()
    written = [*pages, leaderboard] if leaderboard else pages
    shown = written if suite is None else pages
    if not shown:
        raise FewbenchError(f"{results}: nothing to report; run a suite, or name one")
    formats = dict.fromkeys([MARKDOWN, export])
    files = [workspace.write_page(page, each) for each in formats for page in written]
    frame = with_pages(frame_of(lines), files)
    frame.attrs["markdown"] = export.render(shown)
    return frame


def _views(
    workspace: Workspace, suite: Location | None, asked: Overrides
) -> list[tuple[Path, Overrides]]:
    views = list(workspace.results.views().values())
    if suite is None:
        if asked != Overrides():
            raise FewbenchError("name the suite that these options are for")
        return views
    path = find_suite(suite)
    views = [(path, changes) for file, changes in views if file.stem == path.stem]
    return views if views and asked == Overrides() else [(path, asked)]

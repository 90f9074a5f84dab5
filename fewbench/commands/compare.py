"""`fewbench compare`"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from fewbench.commands.common import Location, frame_of, overrides_of, split_cell_name, with_pages
from fewbench.errors import FewbenchError
from fewbench.progress import say
from fewbench.results.comparison import Comparison
from fewbench.results.markdown import to_markdown
from fewbench.results.records import Record
from fewbench.results.summary import Summary
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import find_suite
from fewbench.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

MAX_COMPARED = 100


def compare(
    *cells: str,
    results: Location = "results",
    data: Location | None = None,
    plugins: Location | Sequence[Location] = (),
    **overrides: Any,
) -> pd.DataFrame:
    """The paired difference of each two measured cells, named as SUITE:ROW/COLUMN. Stores nothing.

    `overrides` are those that the cells were run with. `attrs["markdown"]` holds the page.
    """
    workspace = Workspace(results, data, plugins)
    chosen: dict[str, tuple[str, Summary]] = {}
    for given in cells:
        for name, summary in _summaries(workspace, given, overrides):
            earlier, _ = chosen.setdefault(summary.cells[0].identity, (name, summary))
            if earlier != name:
                say(f"{name} is the same cell as {earlier}")
    if not 2 <= len(chosen) <= MAX_COMPARED:
        raise FewbenchError(f"name 2 to {MAX_COMPARED} different cells, not {len(chosen):,}")
    comparison = Comparison({name: _finished(name, summary) for name, summary in chosen.values()})
    frame = with_pages(frame_of(comparison.lines()), [])
    frame.attrs["markdown"] = to_markdown(comparison.page())
    return frame


def _summaries(
    workspace: Workspace, given: str, overrides: dict[str, Any]
) -> Iterator[tuple[str, Summary]]:
    """Of the cells that a name matches, since it may be a glob."""
    suite, pattern = split_cell_name(given)
    try:
        changes = overrides_of(pattern, **overrides)
        experiment = Experiment(find_suite(suite), changes, workspace.registry)
        cells = experiment.select([pattern])
    except FewbenchError as error:
        raise FewbenchError(f"{given}: {str(error).removeprefix('--only: ')}") from error
    summaries = workspace.summaries(experiment)
    for row, column in dict.fromkeys((cell.row, cell.column) for cell in cells):
        yield f"{suite}:{row}/{column}", summaries[row, column]


def _finished(name: str, summary: Summary) -> Sequence[Record]:
    if summary.status == "not run":
        raise FewbenchError(
            f"{name}: not run; run it, or give the --budget and other options that it was run with"
        )
    if summary.status == "stale":
        raise FewbenchError(f"{name}: stale, being of other code or data than today's; run it")
    if summary.status != "done":
        broken = summary.records[0]
        raise FewbenchError(f"{name}: seed {broken.seed} {broken.status}: {broken.message}")
    if not summary.cells[0].episodes:
        raise FewbenchError(f"{name}: it was only validated, so it has no test episodes")
    if len(summary.records) < len(summary.cells):
        say(f"warning: {name}: only {len(summary.records)} of {len(summary.cells)} seeds have run")
    return summary.records

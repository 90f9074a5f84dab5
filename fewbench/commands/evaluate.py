"""`fewbench evaluate`"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewbench.commands.common import (
    Location,
    Words,
    consent_of,
    overrides_of,
    words,
)
from fewbench.data.episode_file import read_episodes, write_episodes
from fewbench.data.sources import Consent
from fewbench.errors import FewbenchError, some
from fewbench.results.summary import accuracy_of
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import find_suite
from fewbench.workspace import Workspace

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Evaluation:
    cell: str
    accuracy: float
    """In per cent."""
    interval: float | None
    """Half the width of the 95% interval. One episode has none."""
    queries: int
    """In each episode."""
    correct: list[int]
    """Right answers in each episode."""


def evaluate(
    suite: Location,
    *,
    only: Words = (),
    weights: Location | None = None,
    episode_file: Location | None = None,
    save_episodes: Location | None = None,
    device: str | None = None,
    eager: bool | None = None,
    accept_terms: bool | Consent = False,
    results: Location = "results",
    data: Location | None = None,
    plugins: Location | Sequence[Location] = (),
    **overrides: Any,
) -> Evaluation:
    """Test one cell's trained model, or `weights`, on its test episodes or on those of a file."""
    from fewbench.engine.assembly import Jobs
    from fewbench.engine.machine import choose_slots
    from fewbench.engine.retesting import retest

    workspace = Workspace(results, data, plugins)
    experiment = Experiment(find_suite(suite), overrides_of(only, **overrides), workspace.registry)
    cells = [cell for cell in experiment.select(words(only)) if cell.seed == 0]
    if len(cells) != 1:
        raise FewbenchError(f"--only must choose one cell, not {some([c.name for c in cells])}")
    cell, [slot] = cells[0], choose_slots(device, 1, None)
    workspace.outline(experiment, cell)
    store = workspace.catalog.obtain(cell.dataset, consent_of(accept_terms))
    jobs = Jobs(workspace.registry, slot, None if eager is None else not eager)
    job = jobs.of(workspace.winner(cell, store), store)
    if episode_file:
        episodes = read_episodes(Path(episode_file), store, cell.shape, cell.episode_seed)
    else:
        episodes = job.fixed_episodes("test", experiment.budget.episodes)
    if save_episodes:
        write_episodes(Path(save_episodes), store, episodes)
    correct = retest(job, episodes, workspace.results.models, Path(weights) if weights else None)
    queries = episodes.queries[0].size
    accuracy, interval = accuracy_of(correct, queries)
    return Evaluation(cell.name, accuracy, interval if len(correct) > 1 else None, queries, correct)

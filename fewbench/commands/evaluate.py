"""`fewbench evaluate`"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewbench.commands.common import (
    Location,
    Words,
    consent_of,
    overrides_of,
    split_cell_name,
    words,
)
from fewbench.commands.trained import one_cell, suits_any_images, trained_job
from fewbench.data.episode_file import read_episodes, write_episodes
from fewbench.data.episodes import check_fits, draw_fixed
from fewbench.data.sources import Consent
from fewbench.data.store import Store
from fewbench.data.views import without_classes
from fewbench.errors import FewbenchError, some
from fewbench.progress import say
from fewbench.results.entries import overlap_note
from fewbench.results.summary import accuracy_of
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import find_suite
from fewbench.workspace import Workspace

if TYPE_CHECKING:
    from fewbench.engine.job import Job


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
    dataset: str | None = None,
    shots: int | None = None,
    seen_classes: bool = False,
    inductive: bool = False,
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
    """Test one cell's trained model, or `weights`, on its own test episodes or on others."""
    from fewbench.engine.assembly import Jobs
    from fewbench.engine.machine import choose_slots
    from fewbench.engine.retesting import retest
    from fewbench.engine.stored import stored_weights

    if not only and ":" in str(suite) and not Path(suite).exists():
        suite, only = split_cell_name(str(suite))
    workspace = Workspace(results, data, plugins)
    experiment = Experiment(find_suite(suite), overrides_of(only, **overrides), workspace.registry)
    cell, [slot] = one_cell(experiment, words(only)), choose_slots(device, 1, None)
    if shots is not None and shots < 1:
        raise FewbenchError(f"--shots: expected at least 1, not {shots}")
    if dataset and suits_any_images(cell, weights):
        cell = replace(cell, dataset=dataset)
    workspace.outline(experiment, cell)
    workspace.catalog.outline(dataset := dataset or cell.dataset)
    store = workspace.catalog.obtain(dataset, consent_of(accept_terms))
    jobs = Jobs(workspace.registry, slot, None if eager is None else not eager)
    job = trained_job(workspace, experiment, cell, jobs)
    store = job.tested if dataset == cell.dataset else _other_dataset(job, store, seen_classes)
    shape = replace(cell.shape, shots=shots or cell.shape.shots)
    if episode_file:
        episodes = read_episodes(Path(episode_file), store, shape, cell.episode_seed)
    else:
        check_fits(store, "test", shape)
        episodes = draw_fixed(store, "test", shape, cell.episode_seed, experiment.budget.episodes)
    if save_episodes:
        write_episodes(Path(save_episodes), store, episodes)
    stored = stored_weights(job, workspace.results.models, Path(weights) if weights else None)
    if outside := job.outside_data_in(store):
        say(overlap_note(job.cell.recipe.backbone_name, outside))
    recipe = job.cell.recipe
    statistics = recipe.inductive_statistics if inductive else recipe.tested_statistics
    correct = retest(job, stored, store, episodes, statistics)
    queries = episodes.queries[0].size
    accuracy, interval = accuracy_of(correct, queries)
    return Evaluation(cell.name, accuracy, interval if len(correct) > 1 else None, queries, correct)


def _other_dataset(job: Job, store: Store, seen_classes: bool) -> Store:
    """Datasets that are cut from one source share classes across their splits."""
    seen = {name for split in ("train", "val") for name in job.store.splits[split].names}
    shared = [name for name in store.splits["test"].names if name in seen]
    if seen_classes or not (shared and job.cell.recipe.trains):
        return store
    say(
        f"leaving out {len(shared)} test classes of {store.name} that {job.cell.name} was trained "
        f"or validated on ({some(shared)}); --seen-classes keeps them"
    )
    return without_classes(store, seen)

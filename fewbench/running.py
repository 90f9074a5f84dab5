"""Runs the cells of an experiment that are not yet measured, and keeps its tables current."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec

from tabulate import tabulate

from fewbench.data.sources import Consent
from fewbench.engine.assembly import Jobs
from fewbench.engine.forecast import Forecast
from fewbench.engine.job import Job
from fewbench.engine.machine import Slot, choose_slots, describe
from fewbench.engine.training import CHECKPOINT_FILE, TRAINED_FILE
from fewbench.errors import FewbenchError, some
from fewbench.parallel.local import Processes, ThisProcess
from fewbench.parallel.orders import Workers
from fewbench.parallel.scheduling import Scheduler, Work, steps_of
from fewbench.progress import say
from fewbench.results.provenance import with_provenance
from fewbench.results.records import Record
from fewbench.results.summary import accuracy_of
from fewbench.suites.cell import Cell
from fewbench.suites.experiment import Experiment
from fewbench.workspace import Workspace

SETTLED = ("done", "diverged")
"""Running these again would change nothing. A failed cell is tried again."""
MAX_WORKERS = 1024


@dataclass(frozen=True)
class Placement:
    """Where cells run. None of it enters a cell's key."""

    device: str | None
    workers: int | None
    threads: int | None
    ray: str | None

    def __post_init__(self) -> None:
        for name, count in (("workers", self.workers), ("threads", self.threads)):
            if count is not None and not (type(count) is int and 1 <= count <= MAX_WORKERS):
                raise FewbenchError(f"--{name}: expected 1 to {MAX_WORKERS:,}, not {count!r}")
        if self.ray and not find_spec("ray"):
            raise FewbenchError("--ray needs Ray: install fewbench with its extra, `.[ray]`")

    def slots(self) -> list[Slot]:
        if self.ray:  # this machine only checks the cells
            return choose_slots("cpu", 1, self.threads)
        return choose_slots(self.device, self.workers, self.threads)

    def describe(self) -> str:
        slots = self.slots()
        devices = " and ".join(dict.fromkeys(describe(slot.device) for slot in slots))
        return "Ray" if self.ray else devices + f", {len(slots)} at a time" * (len(slots) > 1)

    def start(self, workspace: Workspace, jobs: Jobs) -> Workers:
        models, slots = workspace.results.models, self.slots()
        if self.ray:
            from fewbench.parallel.cluster import Cluster

            return Cluster(self.ray, jobs, models, self.device, self.workers, self.threads)
        return Processes(jobs, models, slots) if len(slots) > 1 else ThisProcess(jobs, models)


def run_cells(
    workspace: Workspace,
    experiment: Experiment,
    cells: Sequence[Cell],
    placement: Placement,
    *,
    compiled: bool | None,
    rerun: bool,
    dry_run: bool,
    consent: Consent,
) -> None:
    slot = placement.slots()[0]
    jobs = Jobs(workspace.registry, slot, compiled)
    missing = [cell for cell in cells if not workspace.catalog.stored(cell.dataset)]
    # Against a dataset's outline, so that no fault in the suite waits for a download.
    _prepare(workspace, experiment, missing, Jobs(workspace.registry, slot, compiled))
    for cell in () if dry_run else missing:
        workspace.catalog.obtain(cell.dataset, consent)
    wanted = [cell for cell in cells if rerun or workspace.status(cell) not in SETTLED]
    before = {cell.identity: workspace.record(cell) for cell in wanted}
    here = [cell for cell in wanted if workspace.catalog.stored(cell.dataset)]
    work = _prepare(workspace, experiment, here, jobs)
    say(
        f"{experiment.title}: {len(wanted)} of {len(cells)} cells to run, on {placement.describe()}"
    )
    say(_listing(workspace, cells))
    _say_what_is_from_elsewhere(workspace, [] if rerun else cells)
    if dry_run or not work:
        return

    def measured_elsewhere(cell: Cell) -> bool:
        workspace.results.refresh()
        return workspace.record(cell) != before[cell.identity]

    workspace.publish(experiment)
    workspace.results.prepare_for_models()
    workers, models = placement.start(workspace, jobs), workspace.results.models
    redone = {job.key for job in _redone(workspace, work)} if rerun else set()
    forecast = Forecast(
        _untrained(workspace, jobs, redone), _smaller_budgets(experiment), workers.count
    )
    scheduler = Scheduler(workers, models, forecast, measured_elsewhere)
    with closing(scheduler.run(steps_of(work, redone))) as measured:
        for cell, record in measured:
            workspace.results.add(cell, with_provenance(record, cell, experiment))
            workspace.publish(experiment)
            say(f"{cell.name}: {_outcome(record)}")


def _redone(workspace: Workspace, work: Work) -> Iterator[Job]:
    """The trainings whose stored work a rerun sets aside. One that was stopped goes on."""

    def has(job: Job, file: str) -> bool:
        return (workspace.results.models / job.key / file).exists()

    def with_sources(job: Job) -> list[Job]:
        return [job, *(earlier for source in job.sources for earlier in with_sources(source))]

    for cell, candidates in work:
        for job in candidates:
            if workspace.status(cell) == "done" and not has(job, TRAINED_FILE):
                continue  # only its record came here, so any checkpoint is a rerun's own
            every_stage = workspace.is_from_elsewhere(cell) and not has(job, CHECKPOINT_FILE)
            yield from with_sources(job) if every_stage else [job]


def _untrained(workspace: Workspace, jobs: Jobs, redone: set[str]) -> list[Job]:
    return [
        job
        for job in jobs.all()
        if not job.failure
        and (job.key in redone or not (workspace.results.models / job.key / TRAINED_FILE).exists())
    ]


def _prepare(
    workspace: Workspace, experiment: Experiment, cells: Sequence[Cell], jobs: Jobs
) -> list[tuple[Cell, list[Job]]]:
    """Each cell with its candidates' jobs. Rows that resolve to the same options count once."""
    distinct: dict[str, Cell] = {}
    for cell in cells:
        distinct.setdefault(cell.identity, cell)
    return [
        (cell, [jobs.of(c, workspace.outline(experiment, cell)) for c in cell.candidates])
        for cell in distinct.values()
    ]


def _listing(workspace: Workspace, cells: Sequence[Cell]) -> str:
    lines = [
        (
            cell.name,
            cell.dataset + ("" if workspace.catalog.stored(cell.dataset) else " (not imported)"),
            _iterations(cell),
            workspace.status(cell) + ", on another machine" * workspace.is_from_elsewhere(cell),
        )
        for cell in cells
    ]
    return tabulate(lines, ["cell", "dataset", "iterations", "state"], disable_numparse=True)


def _say_what_is_from_elsewhere(workspace: Workspace, cells: Sequence[Cell]) -> None:
    kept = [cell for cell in cells if workspace.status(cell) in SETTLED]
    if names := [cell.name for cell in kept if workspace.is_from_elsewhere(cell)]:
        say(
            f"measured on another machine, and not run here: {some(names)}. "
            "The tables show those records; --rerun measures the cells again."
        )


def _iterations(cell: Cell) -> str:
    recipe = cell.recipe
    text = f"{recipe.train.iterations:,}" + (f" × {len(cell.search)}" if cell.search else "")
    return (
        f"{text}, after {recipe.pretrain.iterations:,} of pretraining" if recipe.pretrain else text
    )


def _smaller_budgets(experiment: Experiment) -> list[str]:
    current = experiment.budget.iterations
    return [
        name
        for name, budget in experiment.suite.budgets.items()
        if budget.iterations is not None and (current is None or budget.iterations < current)
    ]


def _outcome(record: Record) -> str:
    if record.status != "done":
        return f"{record.status}: {record.message}"
    if not record.correct:
        return f"best validation accuracy {record.validation_accuracy or 0:.2%}"
    mean, interval = accuracy_of(record.correct, record.queries)
    return f"test accuracy {mean:.2f} ± {interval:.2f}%"

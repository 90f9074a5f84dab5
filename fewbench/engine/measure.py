"""Takes a cell through its stages, reusing what is stored, to a record."""

import platform
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from fewbench.engine.checkpoint import State
from fewbench.engine.compiler import compiling
from fewbench.engine.forecast import Forecast
from fewbench.engine.job import Job
from fewbench.engine.machine import describe
from fewbench.engine.testing import count_correct
from fewbench.engine.training import Diverged, Trainer
from fewbench.errors import first_line
from fewbench.files import WriteError, write
from fewbench.progress import say
from fewbench.results.records import Record, Trial, best_trial
from fewbench.suites.cell import Cell


class Measurer:
    def __init__(
        self,
        models: Path,
        forecast: Forecast | None,
        fresh: set[str],
        on_saved: Callable[[Path], None],
    ) -> None:
        """The jobs whose keys are `fresh` train from the start, once, whatever is stored.
        `on_saved` is told of each file that is written or removed."""
        self._models, self._fresh, self._on_saved = models, fresh, on_saved
        self._forecast = forecast or Forecast([], [], 1)

    def prepare(self, job: Job) -> None:
        """Train it for other cells, which meet any failure again, and record it."""
        try:
            with self._trained(job):
                pass
        except WriteError:
            raise
        except Exception as error:
            say(f"{job.cell.name}: {first_line(error)}")

    def measure(self, cell: Cell, jobs: Sequence[Job]) -> Record:
        """`jobs` are the cell's candidates. Its failure becomes its record, and the run goes on."""
        try:
            trials = [self._trial(job) for job in jobs] if cell.search else []
            winner = jobs[trials.index(best_trial(trials)) if trials else 0]
            return record_of(cell, winner, search=trials, **self._test(winner))
        except Diverged as diverged:
            return record_of(cell, jobs[0], status="diverged", message=str(diverged))
        except WriteError:
            raise
        except Exception as error:  # a plugin's fault, or too little memory
            write(file := self._models / jobs[0].key / "failure.txt", traceback.format_exc())
            self._on_saved(file)
            say(f"{cell.name}: the traceback is in {file}")
            return record_of(cell, jobs[0], status="failed", message=first_line(error))

    def _trial(self, job: Job) -> Trial:
        try:
            with self._trained(job) as trainer:
                return Trial(choice=job.cell.choice, validation_accuracy=trainer.state.best[0][0])
        except Diverged as diverged:
            say(f"{job.cell.name}: {diverged}")
            return Trial(choice=job.cell.choice, validation_accuracy=None)

    @contextmanager
    def _trained(self, job: Job) -> Iterator[Trainer]:
        if job.failure:
            raise job.failure
        folder = self._models / job.key
        with _locked(folder, job.cell.name), job.settings(), compiling():
            try:
                trainer = Trainer(job, folder, job.key in self._fresh, self._on_saved)
                self._fresh.discard(job.key)
                if trainer.state.iteration == 0 and not trainer.state.finished:
                    self._inherit(trainer)
                trainer.train(lambda s: self._forecast.observe(job, trainer.state.iteration, s))
                yield trainer
            finally:
                job.release()
                self._forecast.finished(job)

    def _inherit(self, trainer: Trainer) -> None:
        job = trainer.job
        for source in job.sources:
            with self._trained(source) as earlier:
                weights = earlier.job.model.tensors() | earlier.selected[0]
                job.model.load({name: weights[name] for name in job.inherited(source)})
                if source.cell.is_pretraining:
                    trainer.state.timings.pretraining_seconds = (
                        earlier.state.timings.training_seconds
                    )

    def _test(self, job: Job) -> dict[str, Any]:
        with self._trained(job) as trainer:
            cell, state = job.cell, trainer.state
            if not cell.episodes:
                return _outcome(cell, state)
            # The plan is checked under the same weights whether or not training just happened.
            job.model.load(trainer.selected[0])
            phase = job.testing(cell.recipe.test_statistics)
            same = phase == job.testing()
            runner = trainer.validator if same else job.runner(phase, state.testing_plan)
            started = time.perf_counter()
            episodes, label = job.fixed_episodes("test", cell.episodes), f"{cell.name}: testing"
            counts = count_correct(runner, job.bank, episodes, label, trainer.selected)
            state.timings.test_seconds = time.perf_counter() - started
            alone = counts.by_first if len(trainer.selected) > 1 else []
            return _outcome(cell, state) | {"correct": counts.by_all, "correct_alone": alone}


@contextmanager
def _locked(folder: Path, name: str) -> Iterator[None]:
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"{name}: waiting for another run that is training it")
        lock.acquire()
    try:
        for abandoned in folder.glob(".*.partial"):
            abandoned.unlink()
        yield
    finally:
        lock.release()


def _outcome(cell: Cell, state: State) -> dict[str, Any]:
    return {
        "status": "done",
        "validation_accuracy": state.best[0][0] if cell.validation_episodes else None,
        "selected": [iteration for _, iteration in state.best],
        "curves": state.curves,
        "timings": state.timings,
        "device": state.device,
        "threads": state.threads,
        "compiled": state.training_plan.compiled,
    }


def record_of(cell: Cell, job: Job, **outcome: Any) -> Record:
    fingerprint, recipe = job.store.index.fingerprint, job.cell.recipe
    facts = {
        "cell": f"{cell.row}/{cell.column}",
        "title": cell.title,
        "identity": cell.identity,
        "key": cell.key(fingerprint),
        "model": job.key,
        "options": job.cell.options | {"recipe": recipe.model_dump(mode="json")},
        "fingerprint": fingerprint,
        "transductive": recipe.transductive,
        "parameters": sum(job.parameter_sizes.values()),
        "outside_data": job.outside_data_in(job.tested),
        "device": describe(job.device),
        "threads": job.slot.threads,
        "versions": {
            "fewbench": version("fewbench"),
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
        "finished": datetime.now(UTC),
    }
    return Record.model_validate(facts | outcome)

"""Hands out orders in dependency order, beside any other command that shares the results."""

import time
from collections.abc import Callable, Collection, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from fewbench.engine.forecast import Forecast
from fewbench.engine.job import Job
from fewbench.engine.measure import record_of
from fewbench.engine.training import TRAINED_FILE
from fewbench.files import stamp
from fewbench.helper import Died
from fewbench.parallel.orders import Order, Workers
from fewbench.progress import say
from fewbench.results.records import Record
from fewbench.suites.cell import Cell

ATTEMPTS = 3
SECONDS_BETWEEN_CLAIMS = 0.5

Work = Sequence[tuple[Cell, Sequence[Job]]]
"""Cells, each with its candidates' jobs."""


@dataclass(eq=False)
class Step:
    order: Order
    job: Job
    after: list["Step"] = field(default_factory=list)
    attempts: int = 0
    waited: bool = False
    outdated: tuple[int, int] | None = None
    """For a rerun, the stamp of the model that it is to replace."""


def steps_of(work: Work, redone: Collection[str]) -> list[Step]:
    """One for each cell and, before those that need it, one for each other training.

    The trainings whose keys are in `redone` start afresh, whatever is stored.
    """
    own = {jobs[0].key: jobs[0] for cell, jobs in work if not cell.search}
    steps: dict[object, Step] = {}
    fresh = set(redone)

    def add(name: object, order: Order, job: Job, needs: Sequence[Job]) -> Step:
        if name not in steps:
            after = [training(need) for need in needs]
            steps[name] = Step(replace(order, fresh=order.key in fresh), job, after)
            fresh.discard(order.key)
        return steps[name]

    def training(job: Job) -> Step:
        job = own.get(job.key, job)
        measures = job.key in own
        name = job.cell.identity if measures else job.key
        return add(name, Order(job.cell, job.store, measures), job, job.sources)

    for cell, jobs in work:
        needs = jobs if cell.search else jobs[0].sources
        add(cell.identity, Order(cell, jobs[0].store, True), jobs[0], needs)
    return list(steps.values())


class Scheduler:
    def __init__(
        self,
        workers: Workers,
        models: Path,
        forecast: Forecast,
        measured_elsewhere: Callable[[Cell], bool],
    ) -> None:
        self._workers, self._models, self._measured_elsewhere = workers, models, measured_elsewhere
        self._forecast: Forecast | None = forecast
        self._running: dict[Future[Record | None], tuple[Step, int]] = {}
        self._claims: dict[Step, BaseFileLock] = {}

    def run(self, steps: Sequence[Step]) -> Generator[tuple[Cell, Record], None, None]:
        """A cell stays claimed until the caller, who stores its record, asks for the next."""
        unfinished, threads = list(steps), ThreadPoolExecutor(self._workers.count)
        for step in steps:
            step.outdated = self._model_stamp(step) if step.order.fresh else None
        try:
            while unfinished:
                self._start_ready(unfinished, threads)
                if not self._running and unfinished:
                    time.sleep(SECONDS_BETWEEN_CLAIMS)
                for future in wait(self._running, SECONDS_BETWEEN_CLAIMS, FIRST_COMPLETED).done:
                    step, _ = self._running.pop(future)
                    finished, record = self._outcome(step, future)
                    if record:
                        yield step.order.cell, record
                    if finished:
                        unfinished.remove(step)
                    self._claims.pop(step).release()
        finally:
            self._workers.stop()
            threads.shutdown(wait=False)
            for claim in self._claims.values():
                claim.release()

    def _start_ready(self, unfinished: list[Step], threads: ThreadPoolExecutor) -> None:
        for step in list(unfinished):
            idle = set(range(self._workers.count)) - {w for _, w in self._running.values()}
            if not idle:
                return
            ready = step not in self._claims and not any(s in unfinished for s in step.after)
            if not (ready and self._claim(step)):
                continue
            if self._is_done(step):
                unfinished.remove(step)
                self._claims.pop(step).release()
            else:
                self._running[self._start(step, min(idle), threads)] = step, min(idle)

    def _claim(self, step: Step) -> bool:
        """The system drops a claim when its process ends, so none is ever left behind."""
        claim = FileLock(self._models / step.order.key / ".claim")
        try:
            claim.acquire(timeout=0)
        except Timeout:
            if not step.waited and all(s.order.key != step.order.key for s in self._claims):
                say(f"{step.order.cell.name}: another command is running it")
                step.waited = True
            return False
        self._claims[step] = claim
        return True

    def _model_stamp(self, step: Step) -> tuple[int, int] | None:
        file = self._models / step.order.key / TRAINED_FILE
        return stamp(file) if file.exists() else None

    def _is_trained(self, step: Step) -> bool:
        return self._model_stamp(step) not in (None, step.outdated)

    def _is_done(self, step: Step) -> bool:
        if step.order.measures:
            return self._measured_elsewhere(step.order.cell)
        return self._is_trained(step)

    def _start(self, step: Step, worker: int, threads: ThreadPoolExecutor) -> Future[Record | None]:
        trained = self._is_trained(step)
        # Without an earlier model, the checkpoint that a death leaves is this run's own.
        fresh = step.order.fresh and not trained and bool(step.outdated or not step.attempts)
        order = replace(step.order, fresh=fresh, forecast=self._forecast)
        step.attempts += 1
        if self._workers.count > 1:
            if not trained:  # each worker would get a copy, and announce it
                self._forecast = None
            return threads.submit(self._workers.run, order, worker)
        future = Future[Record | None]()  # in this thread, which is where Ctrl-C arrives
        try:
            future.set_result(self._workers.run(order, worker))
        except Died as died:
            future.set_exception(died)
        return future

    def _outcome(self, step: Step, future: Future[Record | None]) -> tuple[bool, Record | None]:
        """Whether the step is over, and its record."""
        try:
            return True, future.result()
        except Died as died:
            cell = step.order.cell
            say(f"{cell.name}: its worker died: {died}")
            if step.attempts < ATTEMPTS or not step.order.measures:
                return step.attempts >= ATTEMPTS, None
            message = f"its worker died {ATTEMPTS} times: {died}"
            return True, record_of(cell, step.job, status="failed", message=message)

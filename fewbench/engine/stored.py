"""The weights that a cell is tested with, once it is trained."""

from pathlib import Path
from typing import NamedTuple

from fewbench.engine.checkpoint import Checkpoint
from fewbench.engine.job import Job
from fewbench.engine.machine import describe
from fewbench.engine.plan import Plan
from fewbench.engine.training import TRAINED_FILE
from fewbench.engine.weights import Weights, read_weights
from fewbench.errors import FewbenchError, first_line


class Stored(NamedTuple):
    ensemble: list[Weights]
    plan: Plan | None = None
    """How it was tested, if that was on this kind of device."""


def stored_weights(job: Job, models: Path, weights: Path | None) -> Stored:
    """From the file `weights`, or else from the folder `models`."""
    if job.failure:
        raise FewbenchError(f"{job.cell.name}: {first_line(job.failure)}") from job.failure
    if weights:
        return Stored([read_weights(weights, job.model)])
    if (file := models / job.key / TRAINED_FILE).exists():
        checkpoint = Checkpoint.read(file)
        state = checkpoint.state
        plan = state.testing_plan if state.device == describe(job.device) else None
        return Stored([checkpoint.best[iteration] for _, iteration in state.best], plan)
    if job.model.pretrained_on and not job.cell.recipe.trains:
        return Stored([{}])
    raise FewbenchError(
        f"{job.cell.name} has no trained model under this budget in {models}; give the options "
        "that it was run with, train it (with --rerun if it has a record), or pass --weights"
    )

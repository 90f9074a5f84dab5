"""Tests a stored model, or given weights, on any episodes, and stores nothing."""

from dataclasses import replace

from fewbench.data.episodes import Episodes
from fewbench.data.store import Store
from fewbench.engine.compiler import compiling
from fewbench.engine.cost import estimate
from fewbench.engine.frozen import open_bank
from fewbench.engine.job import Job
from fewbench.engine.settling import settle
from fewbench.engine.stored import Stored
from fewbench.engine.testing import count_correct
from fewbench.recipe import Statistics


def retest(
    job: Job, stored: Stored, store: Store, episodes: Episodes, statistics: Statistics
) -> list[int]:
    name, model, shape = job.cell.name, job.model, episodes.shape
    phase = replace(job.testing(statistics), shots=shape.shots)
    with job.settings(), compiling():
        plan = estimate(model, phase, shape).testing_plan(len(episodes), 1, job.slot, job.compiled)
        # Run as it was before, a model gives the very same counts.
        if stored.plan and job.compiled is None and (store, shape) == (job.tested, job.cell.shape):
            plan = stored.plan
        model.load(stored.ensemble[0])
        with open_bank(model, store, job.device, name) as bank:
            runner = settle(model, phase, plan, bank.batch(episodes[: plan.chunk]), name)
            return count_correct(runner, bank, episodes, f"{name}: testing", stored.ensemble).by_all

"""What holds for any method. Registering one is enough to have it tested here."""

import json
from pathlib import Path

import pytest
import torch

import fewbench
from fewbench.checks.compiling import episodes_batch
from fewbench.checks.queries import order_is_irrelevant, part_that_notices
from fewbench.checks.state import nothing_leaks
from fewbench.checks.trial import Trial
from fewbench.engine import training
from fewbench.engine.weights import read_tensors
from support import METHODS, REGISTRY, SHAPE, SMALL, make_model, outcome, perturb, read_records


def write_suite(method):
    recipe = make_model(method).recipe
    steps = min(recipe.steps, 2)
    row = {"backbone": SMALL.get(recipe.backbone.name, {}), "steps": steps, "image_size": None}
    row |= {"test_steps": min(recipe.test_steps or steps, 2)}
    row |= {"train": {"ways": 3, "shots": 2, "queries": 2, "meta_batch": 2}}
    if recipe.pretrain:
        row["pretrain"] = {"iterations": 2, "batch": 8}
    if recipe.value_at("extensions.hard-tasks"):
        row["extensions"] = {"hard-tasks": {"every": 3, "episodes": 2}}
    budget = {"episodes": 4, "validation_episodes": 2, "validate_every": 3}
    budget |= {"iterations": 7} if recipe.train.iterations else {}
    suite = {"dataset": "tiny", "columns": {"c": {"ways": 3, "shots": 1, "queries": 3}}}
    suite |= {"rows": {method: row}, "budgets": {"paper": budget}}
    Path("suite.yaml").write_text(json.dumps(suite))


def check_it_trains_and_resumes_bit_for_bit(monkeypatch):
    iterate, done, starts = training.Trainer._iterate, [], []

    def interrupted(trainer, runner):
        done.append(trainer.state.iteration)
        starts.append(trainer.job.model.snapshot())
        if len(done) == stop:
            raise KeyboardInterrupt
        iterate(trainer, runner)

    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(training.Trainer, "_iterate", interrupted)
    stop = None
    fewbench.run("suite.yaml", results="unbroken")
    unbroken, stop = done.copy(), max(len(done) - 2, 2)
    assert any(not tensor.equal(starts[-2][name]) for name, tensor in starts[-1].items())
    done.clear()
    with pytest.raises(KeyboardInterrupt):
        fewbench.run("suite.yaml", results="broken")
    fewbench.run("suite.yaml", results="broken")
    assert done == unbroken[:stop] + unbroken[stop - 1 :]
    assert outcome("broken") == outcome("unbroken")
    file = Path("broken/models", read_records("broken")[0]["model"], "weights.safetensors")
    assert all(tensor.isfinite().all() for tensor in read_tensors(file)[0].values())


@pytest.mark.parametrize("method", METHODS)
def test_method(project, monkeypatch, method):
    trial = Trial(perturb(make_model(method, {"steps": 2}), 0.01), SHAPE, REGISTRY.packages, 3)
    order_is_irrelevant(trial)
    nothing_leaks(trial)
    episodes_batch(trial)
    assert bool(part_that_notices(trial, torch.arange(3))) == trial.recipe.transductive
    write_suite(method)
    if trial.recipe.trains:
        check_it_trains_and_resumes_bit_for_bit(monkeypatch)
    else:
        assert list(fewbench.run("suite.yaml")["status"]) == ["done"]

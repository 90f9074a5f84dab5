"""However episodes are batched, split or recomputed, the result is the same."""

import subprocess
import sys

import pytest
import torch

import fewbench
from fewbench.data.episodes import Shape
from fewbench.engine import cost, features, stages
from fewbench.engine.machine import Slot, cell_settings
from fewbench.engine.settling import settle
from support import (
    ROOT,
    SHAPE,
    make_batch,
    make_model,
    make_runner,
    outcome,
    perturb,
    read_records,
    relative_error,
)


@pytest.mark.parametrize("method", ["fbm-maml", "lcc", "mtl", "protonet"])
def test_recomputing_gives_the_same_gradient(method):
    model, batch = perturb(make_model(method, {"steps": 2}), 0.01), make_batch()
    found = make_runner(model, chunk=2, recompute=True).learn(batch, 0.5)
    assert relative_error(found.gradients, make_runner(model).learn(batch, 0.5).gradients) < 1e-10


def test_lanes_change_no_bit(traced_only):
    model, batch = perturb(make_model("maml", {"steps": 2})), make_batch(episodes=6)
    runner = make_runner(model, compiled=True, lanes=3)
    together = runner.learn(batch, 0.0).gradients
    runner.plan = runner.plan.leaner()
    assert runner.plan.lanes == 1
    assert relative_error(together, runner.learn(batch, 0.0).gradients) == 0


def test_rounding_over_blank_backgrounds_does_not_stop_compiling(traced_only):
    shape = Shape(ways=60, shots=1, queries=5)
    model = make_model("protonet", size=28, shape=shape).float()
    batch = make_batch(episodes=1, size=28, shape=shape)
    for images in batch["support"], batch["queries"]:
        images *= images[..., :1] == 255
    wanted = make_runner(model, compiled=True, shape=shape, threads=1)
    with cell_settings(Slot(torch.device("cpu"), 1), "float32"):
        assert settle(model, wanted.phase, wanted.plan, batch, "drawings").plan.compiled
        assert torch.get_num_threads() == 1


def test_a_batch_that_runs_out_of_memory_is_split(monkeypatch, capsys):
    model, batch = perturb(make_model("maml", {"steps": 2})), make_batch(episodes=4)
    expected, call = make_runner(model).learn(batch, 0.0).gradients, stages.Stage.__call__

    def cramped(stage, shared, own):
        if stage.name == "score" and len(own["key"]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return call(stage, shared, own)

    monkeypatch.setattr(stages.Stage, "__call__", cramped)
    runner, room = make_runner(model, chunk=4), 2
    assert relative_error(runner.learn(batch, 0.0).gradients, expected) < 1e-10
    assert "2 at a time" in capsys.readouterr().err
    room = 0
    with pytest.raises(fewbench.FewbenchError, match="does not fit in the memory"):
        runner.learn(batch, 0.0)


CAPPED = """
import resource, psutil, torch
from support import make_batch, make_model, make_runner, relative_error
torch.set_num_threads(1)
model = make_model("maml", {"steps": 12, "backbone": {"filters": 16}}, size=48)
batch = make_batch(episodes=2, size=48)
expected = make_runner(model, recompute=True).learn(batch, 0.0).gradients
cap = psutil.Process().memory_info().vms + 60 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
runner = make_runner(model, chunk=2)
print(relative_error(runner.learn(batch, 0.0).gradients, expected), runner.plan.recompute)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_under_a_real_memory_cap_an_episode_is_recomputed():
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], cwd=ROOT / "tests", capture_output=True, text=True
    )
    assert done.stdout.split() == ["0.0", "True"], done.stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_plan_keeps_within_the_memory(monkeypatch, device):
    model = make_model("maml").float()
    work = cost.estimate(model, make_runner(model).phase, SHAPE)
    for episodes in (100, 2.5, 1.5, 0.5):
        memory = episodes * work.resident / cost.SHARE_OF_MEMORY
        monkeypatch.setattr(cost, "memory_of", lambda device, memory=memory: memory)
        plan = work.plan(10**6, 4, Slot(torch.device(device), 2), None)
        assert plan.chunk * plan.lanes == {100: 4, 2.5: 2}.get(episodes, 1)
        assert plan.recompute == (episodes < 1)


def test_features_computed_once_give_the_same_counts(project, monkeypatch):
    options = {"add": "protonet", "only": "protonet", "set": "train.ways=3", "episodes": 60}
    made, make, prepare = [], features.FeatureBank, features.FeatureBank.prepare
    monkeypatch.setattr(make, "prepare", lambda *given: made.append(1) or prepare(*given))
    fewbench.run("suite.yaml", results="once", **options)
    assert made
    monkeypatch.setattr(features, "SHARE_THAT_REPAYS", 0)
    fewbench.run("suite.yaml", results="each", **options)
    assert outcome("once") == outcome("each")


def test_bfloat16_is_a_cell_of_its_own_and_near_float32(project):
    batch, changes = make_batch(), {"steps": 1}
    exact = make_runner(make_model("maml", changes).float(), False).answer(batch)
    rough = make_model("maml", changes, {"precision": "bfloat16"}).float()
    assert 1e-4 < (make_runner(rough, False).answer(batch) - exact).norm() / exact.norm() < 0.1
    fewbench.run("suite.yaml")
    frame = fewbench.run("suite.yaml", set="precision=bfloat16")
    assert "conv4 in bfloat16" in frame.attrs["markdown"]
    precisions = {record["options"]["recipe"]["precision"] for record in read_records()}
    assert precisions == {"float32", "bfloat16"}

"""What the tests share, other than fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewbench.checks.compiling import relative_error as relative_error
from fewbench.checks.trial import made_up_episodes
from fewbench.checks.trial import perturb as perturb
from fewbench.contracts.parts import Setup
from fewbench.data.episodes import Shape
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan
from fewbench.engine.runner import Runner
from fewbench.engine.stages import Phase
from fewbench.registry import Registry
from fewbench.suites.recipes import method_layers, resolve

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared")

REGISTRY = Registry()
METHODS = sorted(REGISTRY.entries["method"])
SHAPE = Shape(ways=3, shots=2, queries=4)
SMALL = {
    "conv4": {"filters": 6},
    "resnet12": {"widths": [4, 5, 6, 7]},
    "timm": {"model": "test_resnet", "pretrained": False, "size": 32},
    "wide-conv4": {"widths": [4, 5, 6, 7]},
}


def make_model(
    method, *changes, dataset="any", size=16, shape=SHAPE, registry=REGISTRY, channels=3
):
    """In float64, small, and with no parameter left at a special value such as 0 or 1."""
    [(_, recipe)] = resolve([*method_layers(method, dataset, shape, registry)], registry, "test")
    layers = [recipe.model_dump(), {"backbone": SMALL.get(recipe.backbone.name, {})}, *changes]
    [(_, recipe)] = resolve(layers, registry, "test")
    setup = Setup(channels, size, shape.ways, shape.shots, recipe.steps, classes=7)
    return Model(recipe, setup, registry, seed=0).double()


def make_batch(episodes=2, size=16, shape=SHAPE, seed=0):
    return made_up_episodes(episodes, size, shape, seed)


def make_runner(
    model, training=True, chunk=1, compiled=False, statistics=None, shape=SHAPE, **plan
):
    recipe = model.recipe
    statistics = statistics or (recipe.train.statistics if training else recipe.statistics)
    phase = Phase(training, shape.ways, shape.shots, recipe.steps, statistics)
    return Runner(model, phase, Plan(chunk, compiled, **plan))


def write_classes(folder, labels, count=8, size=16):
    """Each class is a pattern of its own under noise, so that it can be learned."""
    for label in labels:
        random = np.random.default_rng(list(label.encode()))
        pattern = random.integers(40, 216, (4, 4, 3)).repeat(size // 4, 0).repeat(size // 4, 1)
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = (pattern + random.normal(0, 150, pattern.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / label / f"{label.replace('/', '-')}_{number}.png")
    return folder


def read_records(results="results"):
    return [json.loads(file.read_text()) for file in sorted(Path(results).glob("records/*/*.json"))]


def outcome(results):
    """All that must be equal between two runs of one cell."""
    [record] = read_records(results)
    assert record["status"] == "done", record["message"]
    weights = Path(results, "models", record["model"], "weights.safetensors").read_bytes()
    return record["correct"], record["curves"], record["compiled"], weights


TINY_SUITE = """\
dataset: tiny
columns:
  3w1s: {ways: 3, shots: 1, queries: 3}
rows:
  maml:
    backbone: {filters: 8}
    steps: 1
    test_steps: 2
    train: {meta_batch: 2}
budgets:
  paper: {iterations: 6, episodes: 12, validation_episodes: 4, validate_every: 3}
  smoke: {iterations: 1, episodes: 4, validation_episodes: 2}
"""

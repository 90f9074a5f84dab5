"""A model and made-up episodes, with the results that several checks start from."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from fewbench.checks.outcomes import Skipped
from fewbench.checks.remains import Remains
from fewbench.checks.watching import Log, WatchedRunner
from fewbench.contracts.parts import Extension
from fewbench.contracts.task import Tree
from fewbench.data.episodes import Shape
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan
from fewbench.engine.runner import Outcome
from fewbench.engine.stages import Phase

EARLY, LATE = 0.0, 0.999
"""Fractions of training done. A part may act otherwise as training goes on."""

PLAIN = Plan(chunk=1, compiled=False).plain()


class Trial:
    def __init__(
        self, model: Model, shape: Shape, packages: Collection[str], episodes: int = 2
    ) -> None:
        """`packages` are those of the plugins, whose lines a fault may name."""
        self.model, self.recipe, self.log = model, model.recipe, Log(packages)
        self.shape = self.training_shape = shape
        if self.recipe.train.shots:
            self.training_shape = replace(shape, shots=shape.shots + 1)
        if self.recipe.train.ways and not self.recipe.head:
            self.training_shape = replace(self.training_shape, ways=shape.ways + 1)
        self.batch, self.training_batch = (
            made_up_episodes(episodes, model.setup.image_size, each)
            for each in (shape, self.training_shape)
        )
        self.start = model.snapshot()
        self.dtype = next(
            (t.dtype for t in self.start.values() if t.is_floating_point()), torch.float32
        )
        self.as_built = Remains(model, packages)

    @property
    def test_steps(self) -> int:
        """One step more than in training shows what fifty more would."""
        return min(self.recipe.steps + 1, self.recipe.tested_steps)

    def tester(self, plan: Plan = PLAIN) -> WatchedRunner:
        shape, statistics = self.shape, self.recipe.tested_statistics
        phase = Phase(False, shape.ways, shape.shots, self.test_steps, statistics)
        return WatchedRunner(self.model, phase, plan, self.log)

    def trainer(self, plan: Plan = PLAIN) -> WatchedRunner:
        shape, recipe = self.training_shape, self.recipe
        phase = Phase(True, shape.ways, shape.shots, recipe.steps, recipe.train.statistics)
        return WatchedRunner(self.model, phase, plan, self.log)

    def classify(self) -> Outcome:
        """Learn from one many-shot batch."""
        phase = Phase(True, self.model.setup.classes, 1, 0, "queries", classifying=True)
        return WatchedRunner(self.model, phase, PLAIN, self.log).learn(first(self.batch), EARLY)

    @property
    def classifies(self) -> bool:
        """Whether an extension may ask for many-shot batches."""
        stock = Extension.many_shot_images
        return any(type(each).many_shot_images is not stock for each in self.model.extensions)

    @cached_property
    def answers(self) -> Tensor:
        """To the test episodes, taken one after another."""
        return self.tester().answer(self.batch)

    @cached_property
    def outcome(self) -> Outcome:
        """Of the training episodes, late in training."""
        return self.trainer().learn(self.training_batch, LATE)

    def by_stage(self, batch: Tree) -> list[tuple[str, Tensor]]:
        """What each stage makes of one test episode's queries. The last is the answer."""
        self.log.results = []
        self.tester().answer(batch)
        return [(stage, result[0]) for stage, result in self.log.results]

    @cached_property
    def first_by_stage(self) -> list[tuple[str, Tensor]]:
        return self.by_stage(first(self.batch))

    @cached_property
    def repeatable(self) -> bool:
        """Whether the first episode gets the same answer after the others."""
        return agree(self.answers[0], self.first_by_stage[-1][1])

    def require_repeatable(self) -> None:
        if not self.answers.isfinite().all():
            raise Skipped("its answers are not finite")
        if not self.repeatable:
            raise Skipped("one episode gets another answer each time, so none can be compared")


def made_up_episodes(count: int, size: int, shape: Shape, seed: int = 0) -> Tree:
    """Of colour noise, as `Bank.batch` would give them."""
    random = torch.Generator().manual_seed(seed)

    def images(each: int) -> Tensor:
        full = (count, shape.ways * each, size, size, 3)
        return torch.randint(256, full, generator=random, dtype=torch.uint8)

    return {
        "support": images(shape.shots),
        "labels": torch.arange(shape.ways).repeat_interleave(shape.shots).repeat(count, 1),
        "queries": images(shape.queries),
        "answers": torch.arange(shape.ways).repeat(count, shape.queries),
        "key": torch.arange(count) + 100 * seed,
    }


@torch.no_grad()
def perturb(model: Model, scale: float = 0.1) -> Model:
    """Leave no parameter at a special value, such as a 0 that hides the gradients behind it."""
    random = torch.Generator().manual_seed(1)
    for tensor in model.learnable().values():
        tensor += scale * torch.randn(tensor.shape, generator=random, dtype=tensor.dtype)
    return model


def first(batch: Tree, count: int = 1) -> Tree:
    return {name: tensor[:count] for name, tensor in batch.items()}


def agree(found: Tensor, expected: Tensor) -> bool:
    """But for rounding."""
    if found.shape != expected.shape:
        return False
    if expected.dtype == torch.float64:
        return found.allclose(expected, rtol=1e-7, atol=1e-9)
    # In float32, a solver magnifies the rounding of a deep network to 2e-4.
    return found.allclose(expected, rtol=0, atol=2e-3 * float(expected.abs().max()))

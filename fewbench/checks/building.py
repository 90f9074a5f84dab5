"""From a method's recipe to trials that are small enough to take seconds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from fewbench.checks.trial import Trial, perturb
from fewbench.contracts.parts import Setup
from fewbench.data.episodes import Shape
from fewbench.engine.model import Model
from fewbench.errors import FewbenchError
from fewbench.recipe import Recipe
from fewbench.registry import Registry

SHAPE = Shape(ways=3, shots=2, queries=3)
"""Ways, shots, support images and queries all differ in number, so that mixed-up axes show."""
CLASSES = 7
SIZES = (16, 32, 84, 224)
LARGE = 1_000_000
"""Adapted weights, past which a trial takes one inner step, and traces only its training."""


class Builder:
    def __init__(self, recipe: Recipe, registry: Registry, size: int | None) -> None:
        """Without a `size`, images are the smallest that the network takes."""
        self._registry = registry
        self.recipe = recipe.model_copy(update={"precision": "float32"})
        *smaller, self.size = [size] if size else [*SIZES, recipe.image_size or 84]
        model = None
        for candidate in smaller:
            with suppress(Exception):  # if none will do, the last one's error is told
                model, self.size = self._model(self.recipe, candidate), candidate
                break
        model = model or self._model(self.recipe, self.size)
        self.large = sum(model.parameter_sizes()[name] for name in model.adapted) > LARGE
        if self.large:
            shorter = self.recipe.model_copy(update={"steps": min(recipe.steps, 1)})
            with suppress(FewbenchError):  # a part's options may fix the number
                model, self.recipe = self._model(shorter, self.size), shorter
        self.as_run = self._trial(model)
        """In float32, and as training would find it."""

    def pretraining(self) -> Trial | None:
        if not (stage := self.recipe.pretrain):
            return None
        own = {key: getattr(stage, key) for key in ("wrappers", "augmentations", "frozen")}
        recipe = Recipe(backbone=self.recipe.backbone, rule=None, **own)
        setup = Setup(3, self.size, CLASSES, 1, 0, CLASSES, pretraining=True)
        return self._trial(Model(recipe, setup, self._registry, seed=0))

    def perturbed(self, dtype: torch.dtype) -> Trial:
        """Run it within `default_dtype` too."""
        with default_dtype(dtype):
            model = self._model(self.recipe, self.size).to(dtype)
        return self._trial(perturb(model, 0.01))

    def _model(self, recipe: Recipe, size: int) -> Model:
        setup = Setup(3, size, SHAPE.ways, SHAPE.shots, recipe.steps, CLASSES)
        return Model(recipe, setup, self._registry, seed=0)

    def _trial(self, model: Model) -> Trial:
        return Trial(model, SHAPE, self._registry.packages)


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)

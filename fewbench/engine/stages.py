"""The work of one episode, cut into pure functions of tensors.

Each stage is traced alone and then called in a loop, so compile time does not grow with the
number of inner steps.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fewbench.contracts.context import Context
from fewbench.contracts.task import Task, Tree
from fewbench.engine.fusion import FusedLayers
from fewbench.engine.layers import Layers
from fewbench.engine.model import Model
from fewbench.engine.tracing import tree_map
from fewbench.errors import FewbenchError
from fewbench.hashing import digest
from fewbench.recipe import Statistics


@dataclass(frozen=True)
class Phase:
    """What stays fixed while a model is trained, or while it is tested."""

    training: bool
    ways: int
    shots: int
    steps: int
    statistics: Statistics
    classifying: bool = False
    """Whether the queries are a many-shot batch, whose ways are all the training classes."""


class Episode:
    """The stages, as methods. An instance lives for one call, while the model holds `tensors`."""

    def __init__(
        self,
        model: Model,
        phase: Phase,
        layers: type[Layers],
        context: Context,
        tensors: Tree,
        own: Tree,
    ) -> None:
        self.model, self.phase, self.layers, self.own = model, phase, layers, own
        self.context, self.tensors = context, tensors
        self.support, self.labels = self._inputs("support"), own["labels"]
        if own["support"].dtype == torch.uint8:
            self.support, self.labels = model.rule.prepare(self.support, self.labels, self.context)

    def embed(self) -> Tree:
        """The features of both sets, for a backbone that does not adapt."""
        queries = self._inputs("queries")
        if self.phase.classifying:  # which has no use for a support set
            queries = self._backbone(queries, "queries", track=True)
            support = queries[:1].detach()
        elif self.phase.statistics == "queries":
            support = self._backbone(self.support, "support")
            queries = self._backbone(queries, "queries", track=True)
        else:
            support, queries = self._with_support(queries, track=True)
        return {"support": support, "labels": self.labels, "queries": queries}

    def start(self) -> Tree:
        return self.model.rule.start(self._task(self._support_pass))

    def step(self) -> Tree:
        return self.model.rule.step(self.own["learner"], self._task(self._support_pass))

    def score(self) -> Tensor:
        return self._score(self.own["learner"], track=True)

    def answer(self) -> Tensor:
        if self.phase.classifying:
            return self.own["scores"][0]
        return self.model.combiner(self.own["scores"], self.context)

    def loss(self) -> Tensor:
        """With `meta_gradient`, the only stage that is given the labels of the queries."""
        if self.phase.classifying:
            return functional.cross_entropy(self.answer(), self.own["answers"])
        loss = self.model.combiner.loss(self.own["scores"], self.own["answers"], self.context)
        task = self._task(self._support_pass)
        return loss + self.model.rule.extra_loss(self.own["learner"], task)

    def meta_gradient(self) -> Tree:
        task = self._task(self._support_pass)
        return self.model.rule.meta_gradient(
            self.own["learner"],
            task,
            lambda learner: task.loss(self._score(learner, track=False), self.own["answers"]),
        )

    def _score(self, learner: Tree, track: bool) -> Tensor:
        task = self._task(partial(self._query_pass, track=track), track)
        if self.phase.classifying:
            return self.model.rule.classify(task, self._inputs("queries"))
        return self.model.rule.score(learner, task, self._inputs("queries"))

    def _task(self, backbone: Callable[[Tensor], Tensor], track: bool = False) -> Task:
        def features(inputs: Tensor) -> Tensor:
            return backbone(inputs) if self.model.adapts_backbone else inputs

        def logits(inputs: Tensor) -> Tensor:
            if self.model.head is None:
                raise FewbenchError("the rule asks for logits, but the recipe has no `head`")
            return self.model.head(features(inputs).flatten(1))

        def under(function: Callable[[Tensor], Tensor]) -> Any:
            return lambda inputs, weights=None: self.model.call(
                weights or {}, lambda: function(inputs)
            )

        return Task(
            support=self.support,
            labels=self.labels,
            ways=self.phase.ways,
            shots=self.phase.shots,
            weights={name: self.tensors[name] for name in self.model.adapted},
            context=self.context,
            embed=under(features),
            logits=under(logits),
            apply=partial(self._apply, track),
        )

    def _support_pass(self, images: Tensor) -> Tensor:
        return self._backbone(images, "support")

    def _query_pass(self, images: Tensor, track: bool) -> Tensor:
        if self.phase.statistics in ("queries", "running"):
            return self._backbone(images, "queries", track=track)
        return self._with_support(images, track)[1]

    def _with_support(self, images: Tensor, track: bool) -> tuple[Tensor, Tensor]:
        count = len(self.support)
        rows = count if self.phase.statistics == "support" else None
        features = self._backbone(torch.cat([self.support, images]), "both", rows, track)
        return features[:count], features[count:]

    def _backbone(
        self, images: Tensor, name: str, rows: int | None = None, track: bool = False
    ) -> Tensor:
        layers = self._layers(name, rows, self.phase.statistics == "running", track)
        with replace(self.context, pass_name=name).active(), layers:
            return self.model.backbone(images)

    def _apply(self, track: bool, module: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        # Its batch has no rows that are known to be the support set's alone.
        by_support = self.phase.statistics == "support" and not self.phase.training
        with self._layers("rule", None, by_support or self.phase.statistics == "running", track):
            return module(*inputs)

    def _layers(self, name: str, rows: int | None, running: bool, track: bool) -> Layers:
        return self.layers(
            self.context,
            rows=rows,
            running=running,
            track=track and self.phase.training,
            name=name,
            bfloat16=self.model.recipe.precision == "bfloat16",
        )

    def _inputs(self, name: str) -> Tensor:
        """Stored pixels become images in [0, 1]; features stay as they are."""
        stored: Tensor = self.own[name]
        if stored.dtype != torch.uint8:
            return stored
        images = stored.permute(0, 3, 1, 2).to(self.context.progress.dtype) / 255
        if images.shape[1] > (channels := self.model.setup.channels):  # another dataset's
            images = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
        elif images.shape[1] < channels:
            images = images.expand(-1, channels, -1, -1)
        if (size := self.model.setup.image_size) != images.shape[-1]:
            shrinking = size < images.shape[-1]
            images = functional.interpolate(images, size, mode="bilinear", antialias=shrinking)
        for number, augment in enumerate(self.model.augmentations if self.phase.training else ()):
            images = augment(images, self.context.apart(f"{name} {number}"))
        return images


@dataclass(frozen=True)
class Stage:
    """One of `Episode`'s stages, over the episodes along the first axis of `own`.

    It returns their results, and the new values that parts asked to remember.
    """

    name: str
    model: Model
    phase: Phase
    fused: bool

    def __call__(self, shared: Tree, own: Tree) -> tuple[Any, Tree]:
        if len(own["key"]) > 1:
            return torch.func.vmap(self._one, in_dims=(None, 0))(shared, own)
        # Without vmap, which some plugins' code cannot run under.
        result = self._one(shared, tree_map(lambda tensor: tensor.squeeze(0), own))
        return tree_map(lambda tensor: tensor.unsqueeze(0), result)

    def _one(self, shared: Tree, own: Tree) -> tuple[Any, Tree]:
        context = Context(self.phase.training, shared["step"], shared["progress"], own["key"])
        layers, tensors = FusedLayers if self.fused else Layers, shared["tensors"]

        def run() -> Any:
            return getattr(
                Episode(self.model, self.phase, layers, context, tensors, own), self.name
            )()

        with self.model.in_use, context.active():
            self.model.set_phase(self.phase.training)
            result = self.model.call(tensors, run)
        names = {id(tensor): name for name, tensor in tensors.items()}
        return result, {names[id(buffer)]: value for buffer, value in context.remembered}

    def identity(self) -> str:
        return digest(self.name, self.model.identity(), asdict(self.phase))

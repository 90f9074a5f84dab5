"""A cell made ready to run: its model, its two phases, their episodes and their plans."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from fewbench.contracts.pretrained import PretrainedOn
from fewbench.contracts.task import Tree
from fewbench.data.episodes import (
    Episodes,
    Shape,
    check_fits,
    draw,
    draw_fixed,
    draw_images,
    episode_keys,
)
from fewbench.data.store import Store
from fewbench.data.views import with_all_classes
from fewbench.engine.bank import Bank
from fewbench.engine.cost import MOST_EPISODES_AT_ONCE, estimate
from fewbench.engine.frozen import open_bank
from fewbench.engine.machine import Slot, cell_settings
from fewbench.engine.model import Model, build_model
from fewbench.engine.optimizer import OuterOptimizer
from fewbench.engine.plan import Plan
from fewbench.engine.runner import Runner
from fewbench.engine.settling import settle
from fewbench.engine.stages import Phase
from fewbench.errors import FewbenchError, blamed_on
from fewbench.patterns import matching
from fewbench.recipe import Statistics
from fewbench.registry import Registry
from fewbench.results.records import OutsideData
from fewbench.suites.cell import Cell


class Job:
    """Making one checks the cell against its data, so that nothing fails hours later."""

    def __init__(
        self,
        cell: Cell,
        store: Store,
        registry: Registry,
        slot: Slot,
        compiled: bool | None = None,
        sources: Sequence["Job"] = (),
    ) -> None:
        self.cell, self.store, self.sources = cell, store, sources
        self.slot, self.device = slot, slot.device
        self._registry, self.compiled = registry, compiled
        self.key = cell.training_key(store.index.fingerprint)
        self.tested = with_all_classes(store) if cell.all_classes else store
        self._opened = ExitStack()
        self._check_columns()
        self._pretrained_on: PretrainedOn | None = None
        self.parameter_sizes: dict[str, int] = {}
        self.failure: Exception | None = next(
            (source.failure for source in sources if source.failure), None
        )
        """A fault in a plugin's code. Unlike one in the suite, it stops no other cell."""
        try:
            with blamed_on(f"{cell.row_place}: {cell.name}"), torch.random.fork_rng(devices=[]):
                if self.failure is None:
                    self._rehearse(self._build())
        except FewbenchError:
            raise
        except Exception as error:
            self.failure = error

    def _rehearse(self, model: Model) -> None:
        self.parameter_sizes = model.parameter_sizes()
        self.tensor_shapes = {name: tensor.shape for name, tensor in model.tensors().items()}
        self.backbone_names = model.backbone_names
        self._pretrained_on = model.pretrained_on
        self._prepare(model)

    def outside_data_in(self, store: Store) -> OutsideData | None:
        """What a pretrained backbone has seen of that store's test classes."""
        seen, names = self._pretrained_on, store.splits["test"].names
        if seen is None:
            return None
        shared = seen.shared(names)
        return OutsideData(name=seen.name, test_classes=len(names), shared_classes=shared)

    @property
    def shape(self) -> Shape:
        return self.cell.shape

    def _check_columns(self) -> None:
        with blamed_on(f"{self.cell.column_place}: column {self.cell.column}"):
            for split, count in (
                ("val", self.cell.validation_episodes),
                ("test", self.cell.episodes),
            ):
                if count:
                    check_fits(self.tested, split, self.shape)

    def _prepare(self, model: Model) -> None:
        recipe, train = self.cell.recipe, self.cell.training_shape
        if recipe.head and train.ways != self.shape.ways:
            raise FewbenchError("train.ways: a method with a `head` trains on the column's ways")
        if recipe.train.iterations:
            check_fits(self.store, "train", train)
            if not (model.learnable() or list(model.rule.buffers())):
                raise FewbenchError("it has nothing to learn; set train.iterations to 0")
            OuterOptimizer(model)  # for its checks
        for source in self.sources:
            for name in self.inherited(source):
                given = source.tensor_shapes.get(name)
                if given not in (self.tensor_shapes[name], self.tensor_shapes[name][1:]):
                    raise FewbenchError(f"{source.cell.name} has no {name} of the same shape")
        self.training = Phase(True, train.ways, train.shots, recipe.steps, recipe.train.statistics)
        self.training_cost = estimate(model, self.training, train)
        self.testing_cost = estimate(model, self.testing(recipe.test_statistics), self.shape)

    def inherited(self, source: "Job") -> list[str]:
        """The tensors that start from `source`'s. One that gained a first axis is repeated."""
        if source.cell.is_pretraining:
            return source.backbone_names
        assert self.cell.recipe.inherit
        return matching(self.cell.recipe.inherit.names, self.tensor_shapes, "inherit.names")

    def _build(self) -> Model:
        return build_model(self.cell, self.shape, self.store.index, self._registry)

    @cached_property
    def model(self) -> Model:
        return self._build().to(self.device)

    @cached_property
    def bank(self) -> Bank:
        opening = open_bank(self.model, self.store, self.device, self.cell.name)
        return self._opened.enter_context(opening)

    def settings(self) -> AbstractContextManager[None]:
        return cell_settings(self.slot, self.cell.recipe.precision)

    def release(self) -> None:
        for name in ("model", "bank"):
            self.__dict__.pop(name, None)
        self._opened.close()

    def testing(self, statistics: Statistics | None = None) -> Phase:
        recipe, shape = self.cell.recipe, self.cell.shape
        return Phase(
            False, shape.ways, shape.shots, recipe.tested_steps, statistics or recipe.statistics
        )

    @property
    def validations(self) -> int:
        """One every `validate_every` iterations, and one at the end."""
        return max(1, -(-self.cell.recipe.train.iterations // self.cell.validate_every))

    def training_plan(self) -> Plan:
        train = self.cell.recipe.train
        episodes = train.iterations * train.meta_batch
        return self.training_cost.plan(episodes, train.meta_batch, self.slot, self.compiled)

    def testing_plan(self) -> Plan:
        """From the validation episodes alone, on which the training key depends."""
        episodes = self.cell.validation_episodes or MOST_EPISODES_AT_ONCE
        return self.testing_cost.testing_plan(
            episodes, self.validations + 1, self.slot, self.compiled
        )

    def runner(self, phase: Phase, plan: Plan) -> Runner:
        """Plans are checked on training or validation episodes, where the cell has any."""
        if phase.training:
            sample = self.training_batch(0)
        else:
            split = "val" if self.cell.validation_episodes else "test"
            sample = self.bank.batch(self.fixed_episodes(split, plan.chunk))
        return settle(self.model, phase, plan, sample, self.cell.name)

    def classifier(self, size: int, plan: Plan) -> Runner:
        """For the many-shot batches that an extension asks for."""
        phase = Phase(True, self.model.setup.classes, 1, 0, "queries", classifying=True)
        alone = replace(plan.eager(), chunk=1, compiled=plan.compiled)
        return settle(self.model, phase, alone, self.many_shot_batch("", size), self.cell.name)

    def many_shot_batch(self, stream: str, size: int, number: int = 0) -> Tree:
        """One episode whose queries are images of any training classes, with those as answers."""
        keys = episode_keys(stream, self.cell.seed, [number])
        episodes = draw_images(self.store, "train", size, keys)
        classes = self.store.splits["train"].positions(episodes.queries[..., 0])
        answers = np.take_along_axis(classes, episodes.query_order(), 1)
        return self.bank.batch(episodes) | {"answers": self.bank.tensor(answers)}

    def training_batch(self, iteration: int) -> Tree:
        return self.bank.batch(self.training_episodes(iteration))

    def fixed_episodes(self, split: str, count: int) -> Episodes:
        """The column's episodes, which every method meets."""
        return draw_fixed(self.tested, split, self.cell.shape, self.cell.episode_seed, count)

    def training_episodes(self, iteration: int) -> Episodes:
        batch = self.cell.recipe.train.meta_batch
        numbers = range(iteration * batch, (iteration + 1) * batch)
        keys = episode_keys("train", self.cell.seed, numbers)
        return draw(self.store, "train", self.cell.training_shape, keys)

    def extra_episodes(self, stream: str, classes: Sequence[Sequence[int]]) -> Episodes:
        keys = episode_keys(stream, self.cell.seed, range(len(classes)))
        return draw(self.store, "train", self.cell.training_shape, keys, classes)

"""Builds a recipe's parts into one module, and sorts its parameters by role."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from fewbench.contracts.context import Context
from fewbench.contracts.gradient import GradientRule
from fewbench.contracts.parts import Augmentation, Combiner, Extension, Network, Rule, Setup
from fewbench.contracts.pretrained import PretrainedOn
from fewbench.contracts.task import Tree
from fewbench.data.episodes import Shape
from fewbench.data.store import Index
from fewbench.engine.layers import Layers
from fewbench.errors import FewbenchError, first_line, some
from fewbench.hashing import digest
from fewbench.patterns import matching
from fewbench.recipe import PartChoice, Recipe, Statistics
from fewbench.registry import Registry
from fewbench.suites.cell import Cell


class Model(nn.Module):
    """A parameter's public name is its path here, less `backbone.`: `conv1.weight`, `head.bias`."""

    def __init__(self, recipe: Recipe, setup: Setup, registry: Registry, seed: int) -> None:
        super().__init__()
        self.recipe = recipe
        self.setup = setup
        self._registry, self._seed = registry, seed
        self._phase: bool | None = None
        self.in_use = threading.RLock()
        """Held by the thread whose tensors stand in for this model's own."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._build_network()
            self._build_learner()
        for name in matching(recipe.frozen, self.parameter_sizes(), "frozen"):
            self.tensors()[name].requires_grad_(False)
        self._phase = None  # parts were added since the probe set it
        self._slots = self._find_slots()
        self.backbone_names = [
            _public(path) for path, _ in self._named_tensors() if path.startswith("backbone.")
        ]
        self.adapts_backbone = not set(self.adapted).isdisjoint(self.backbone_names)
        self.prepares = self._overrides("prepare")
        self.has_own_gradient = self._overrides("meta_gradient")
        self.pretrained_on: PretrainedOn | None = next(
            filter(None, (getattr(m, "pretrained_on", None) for m in self.backbone.modules())), None
        )
        self.given_names = set(self.backbone_names if self._keeps_its_backbone() else ())
        """Tensors that stay as the backbone's plugin gives them, and so are never stored."""
        self.has_fixed_features = (
            bool(self.given_names)
            and self.embeds_alone(recipe.statistics)
            and self.embeds_alone(recipe.tested_statistics)
            and not (recipe.augmentations and recipe.trains)
        )
        own = {"start": "start", "loss": "extra_loss", "meta_gradient": "meta_gradient"}
        self.heavy_stages = ["embed", "step", "score"] + [
            stage for stage, name in own.items() if self.adapts_backbone and self._overrides(name)
        ]
        """Those that may run the backbone. The others would not repay their compile time."""

    def embeds_alone(self, statistics: Statistics) -> bool:
        """Whether, for all that the recipe says, an image's features depend on it alone."""
        return statistics == "running" and not (self.adapts_backbone or self.prepares)

    def _keeps_its_backbone(self) -> bool:
        recipe, tensors = self.recipe, self.tensors()
        learns = any(tensors[name].requires_grad for name in self.backbone_names)
        changes = recipe.train.iterations and (learns or recipe.train.statistics != "running")
        return bool(self.pretrained_on) and not (changes or recipe.pretrain or recipe.inherit)

    def _overrides(self, method: str) -> bool:
        stock = (getattr(Rule, method), getattr(GradientRule, method))
        return getattr(type(self.rule), method) not in stock

    def _build_network(self) -> None:
        self.backbone: nn.Module = self._make("backbone", self.recipe.backbone, self.setup)
        self.setup = replace(self.setup, features=tuple(self.probe(2).shape[1:]))
        network = Network(self.backbone, self._make_head())
        for wrapper in self.recipe.wrappers:
            with _idle_context(torch.empty(0)).active():  # a wrapper may try the network out
                network = self._make("wrapper", wrapper, self.setup, network)
        self.backbone, self.head = network.backbone, network.head

    def _make_head(self) -> nn.Linear | None:
        if self.recipe.head is None:
            return None
        head = nn.Linear(prod(self.setup.features), self.setup.ways)
        (nn.init.xavier_uniform_ if self.recipe.head == "xavier" else nn.init.normal_)(head.weight)
        nn.init.zeros_(head.bias)
        return head

    def _build_learner(self) -> None:
        recipe, parameters = self.recipe, self.tensors()
        self.adapted = matching(recipe.adapted, self.parameter_sizes(), "adapted")
        setup = replace(self.setup, adapted={name: parameters[name] for name in self.adapted})
        updates = {link.name: self._make("update", link, setup) for link in recipe.updates}
        self.rule: Rule = (
            self._make("rule", recipe.rule, replace(setup, updates=updates))
            if recipe.rule
            else Rule(setup)
        )
        if unused := [name for name, link in updates.items() if link not in self.rule.modules()]:
            raise FewbenchError(f"updates: the rule takes none: {some(unused)}")
        self.combiner: Combiner = (
            self._make("combiner", recipe.combiner, setup) if recipe.combiner else Combiner(setup)
        )
        self.augmentations: list[Augmentation] = [
            self._make("augmentation", choice, setup) for choice in recipe.augmentations
        ]
        self.extensions: list[Extension] = [
            self._make("extension", extension, setup) for extension in recipe.extensions
        ]

    def _make(self, kind: str, part: PartChoice, *arguments: object) -> Any:
        try:
            return self._registry.get(kind, part.name)(*arguments, **part.options)
        except ValueError as error:
            raise FewbenchError(f"{kind} '{part.name}': {error}") from error

    def _named_tensors(self) -> Iterator[tuple[str, Tensor]]:
        yield from self.named_parameters()
        # Batch counters serve only nn.BatchNorm's own averaging, which the engine replaces.
        yield from (item for item in self.named_buffers() if "num_batches" not in item[0])

    def tensors(self) -> dict[str, Tensor]:
        """Parameters and buffers, by public name."""
        return {_public(path): tensor for path, tensor in self._named_tensors()}

    def learnable(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.tensors().items() if tensor.requires_grad}

    def parameter_sizes(self) -> dict[str, int]:
        """Of frozen parameters too."""
        return {_public(path): parameter.numel() for path, parameter in self.named_parameters()}

    @torch.no_grad()
    def learned_quantities(self) -> dict[str, float]:
        sources = [source for m in self.modules() if (source := getattr(m, "quantities", None))]
        return {name: float(value) for source in sources for name, value in source().items()}

    def snapshot(self, without: Collection[str] = ()) -> dict[str, Tensor]:
        return {
            n: tensor.detach().clone() for n, tensor in self.tensors().items() if n not in without
        }

    @torch.no_grad()
    def load(self, tensors: dict[str, Tensor]) -> None:
        own = self.tensors()
        for name, tensor in tensors.items():
            own[name].copy_(tensor)

    def call(self, tensors: Tree, function: Callable[[], Any]) -> Any:
        """Run `function` while `tensors` stand in for this model's own."""
        # As `torch.func.functional_call` does, less its search of the module on every call.
        held = [
            (slot, slot[0][slot[1]], t) for name, t in tensors.items() for slot in self._slots[name]
        ]
        try:
            for (table, key), _, tensor in held:
                table[key] = tensor
            return function()
        finally:
            for (table, key), own, _ in held:
                table[key] = own

    def _find_slots(self) -> dict[str, list[tuple[dict[str, Any], str]]]:
        """Where modules keep each tensor: in several places, if it is tied."""
        slots: dict[int, list[tuple[dict[str, Any], str]]] = defaultdict(list)
        for module in self.modules():
            for table in (module._parameters, module._buffers):
                for key, tensor in table.items():
                    slots[id(tensor)].append((table, key))
        return {name: slots[id(tensor)] for name, tensor in self.tensors().items()}

    def identity(self) -> str:
        """The same for any two models whose stages trace alike, whatever their values."""
        recipe = self.recipe.model_dump(mode="json", exclude={"train", "pretrain", "inherit"})
        return digest(recipe, repr(self.setup), self._registry.recipe_code(self.recipe))

    def network_identity(self) -> str:
        """The same for any two models whose backbones compute alike from equal values."""
        recipe, setup = self.recipe, self.setup
        parts = [
            (part.model_dump(mode="json"), self._registry.code(kind, part.name))
            for kind, part in recipe.parts()
            if kind in ("backbone", "wrapper")
        ]
        return digest(parts, setup.channels, setup.image_size, recipe.precision)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as its recipe, without its values: the compiler needs no more."""
        return Model, (self.recipe, self.setup, self._registry, self._seed)

    def set_phase(self, training: bool) -> None:
        if training == self._phase:
            return
        self._phase = self.train(training).training
        for module in self.modules():
            # In training mode these count batches in place. `Layers` chooses their statistics.
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.training = False
                module.momentum = 0.1 if module.momentum is None else module.momentum

    def probe(self, count: int) -> Tensor:
        """The backbone's features for `count` blank images, outside any episode."""
        like = next(self.backbone.parameters(), torch.empty(0))
        side = self.setup.image_size
        images = like.new_zeros(count, self.setup.channels, side, side, requires_grad=True)
        context = _idle_context(like)
        self.set_phase(False)
        try:
            with context.active(), Layers(context), torch.enable_grad():
                return self.backbone(images)
        except RuntimeError as error:
            name = self.recipe.backbone.name
            raise FewbenchError(
                f"backbone '{name}' cannot take {side} px images: {first_line(error)}"
            ) from error


def build_model(cell: Cell, shape: Shape, index: Index, registry: Registry) -> Model:
    recipe, classes = cell.recipe, len(index.classes["train"])
    sizes = (index.channels, recipe.image_size or index.size, shape.ways, shape.shots, recipe.steps)
    setup = Setup(*sizes, classes, cell.is_pretraining)
    return Model(recipe, setup, registry, cell.seed)


def _idle_context(like: Tensor) -> Context:
    zero = torch.zeros((), dtype=torch.int64, device=like.device)
    return Context(False, zero, like.new_ones(()), zero)


def _public(path: str) -> str:
    return path.removeprefix("backbone.")

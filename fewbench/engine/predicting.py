"""Labels new images, from a support set of any size."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from fewbench.data.store import Pixels
from fewbench.engine.features import Embedder
from fewbench.engine.machine import keep_freed_memory
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan
from fewbench.engine.runner import Runner
from fewbench.engine.stages import Phase
from fewbench.engine.weights import Weights
from fewbench.errors import FewbenchError

PIXELS_AT_ONCE = 2_000_000


class Predictor:
    def __init__(
        self,
        model: Model,
        ensemble: Sequence[Weights],
        support: Sequence[Pixels],
        labels: Sequence[int],
        device: torch.device,
        transductive: bool,
    ) -> None:
        """`labels` count from 0, in order."""
        recipe, self._classes = model.recipe, labels[-1] + 1
        statistics = recipe.tested_statistics if transductive else recipe.inductive_statistics
        # A trained head keeps its size, and its last labels go without examples.
        ways = model.setup.ways if recipe.head else self._classes
        shots = round(len(labels) / self._classes)
        phase = Phase(False, ways, shots, recipe.tested_steps, statistics)
        self._ensemble, self._device = ensemble, device
        self._runner = Runner(model.to(device), phase, Plan(1, False, seeded=True))
        self._transductive = transductive
        self._at_once = max(2, PIXELS_AT_ONCE // model.setup.image_size**2)
        model.load(ensemble[0])
        keep_freed_memory()
        self._embed = None
        if len(ensemble) == 1 and model.embeds_alone(statistics):
            embed = Embedder.plain(model)
            self._embed = embed if embed.embeds_apart(self._stacked(support[:2])) else None
        self._labels = torch.tensor([labels], device=device)
        self._support = self._inputs(support)

    def probabilities(self, images: Iterator[Pixels]) -> Iterator[Tensor]:
        """(images, classes), a batch at a time."""
        size = None if self._transductive else self._at_once
        batches = map(self._inputs, iter(lambda: list(islice(images, size)), []))
        first = next(batches)
        answer = self._answer(first)
        if self._transductive or len(first) == 1 or _agree(answer[:1], self._answer(first[:1])):
            yield from chain([answer], map(self._answer, batches))
        else:  # its rule looks at the queries together
            yield from (self._answer(one) for b in chain([first], batches) for one in b.split(1))

    def _answer(self, queries: Tensor) -> Tensor:
        batch = {"support": self._support[None], "queries": queries[None]}
        batch |= {"labels": self._labels, "key": self._labels[:, 0]}
        logits = self._runner.answer_each(batch, self._ensemble).mean(0)[0, :, : self._classes]
        if logits.isnan().any():
            raise FewbenchError("the method's scores for these examples are not numbers")
        return logits.double().softmax(-1).cpu()

    def _inputs(self, images: Sequence[Pixels]) -> Tensor:
        return self._embed(self._stacked(images)) if self._embed else self._stacked(images)

    def _stacked(self, images: Sequence[Pixels]) -> Tensor:
        return torch.from_numpy(np.stack(images)).to(self._device)


def _agree(some: Tensor, others: Tensor) -> bool:
    return torch.allclose(some.log(), others.log(), rtol=1e-3, atol=1e-3)

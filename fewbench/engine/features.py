"""Where an image's features depend on that image alone, they are computed once."""

from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewbench.data.episodes import Episodes, Integers
from fewbench.engine.bank import TURNS, Bank, ImageBank, views_of
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan
from fewbench.engine.runner import Runner, full_chunks
from fewbench.engine.stages import Phase
from fewbench.engine.weights import read_tensors, write_tensors
from fewbench.errors import FewbenchError
from fewbench.hashing import digest
from fewbench.progress import bar

MOST_BYTES = 200e6
SHARE_THAT_REPAYS = 0.8
IMAGES_A_PASS = 8


class Embedder:
    """Sends any number of images through a runner's backbone, in the guise of episodes."""

    def __init__(self, runner: Runner, support: int, queries: int) -> None:
        self._runner, self._support, self._each = runner, support, support + queries
        self.at_once = self._each * runner.batch_size

    @classmethod
    def plain(cls, model: Model) -> "Embedder":
        runner = Runner(model, Phase(False, 1, 1, 0, "running"), Plan(1, False))
        return cls(runner, 1, IMAGES_A_PASS - 1)

    def __call__(self, images: Tensor, key: int = 0) -> Tensor:
        filled = images[full_chunks(len(images), self._each, images.device)]
        labels = filled.new_zeros(len(filled), self._support, dtype=torch.int64)
        batch = {"support": filled[:, : self._support], "queries": filled[:, self._support :]}
        batch |= {"labels": labels, "key": labels[:, 0] + key}
        return self._runner.embed(batch).flatten(0, 1)[: len(images)]

    def embeds_apart(self, images: Tensor) -> bool:
        """A backbone might mix images in ways of its own, or draw the episode's noise."""
        first, again = self(images[:1])[0], self(images[: self._each].flip(0), key=1)[-1]
        return bool((first - again).norm() <= 1e-4 * first.norm())


class FeatureBank(Bank):
    """Gives features in place of images, under weights that must not change meanwhile."""

    def __init__(self, images: ImageBank, embed: Embedder, label: str) -> None:
        super().__init__(images.device)
        self._images, self._embed, self._label = images, embed, label
        self._rows = np.full(TURNS * images.store.index.images, -1)
        self._table, self._count = torch.empty(0), 0

    def inputs(self, views: Integers) -> Tensor:
        self.prepare(views)
        return self._table[self.tensor(self._rows[views])]

    def prepare(self, views: Integers) -> None:
        missing, size = np.unique(views[self._rows[views] < 0]), self._embed.at_once
        if len(missing):
            with bar(f"{self._label}: features", len(missing)) as progress:
                for part in np.split(missing, range(size, len(missing), size)):
                    self._add(part, self._embed(self._images.inputs(part)))
                    progress.advance(len(part))

    def _add(self, views: Integers, features: Tensor) -> None:
        start, self._count = self._count, self._count + len(views)
        if self._count > len(self._table):
            held, self._table = (
                self._table,
                features.new_empty(2 * self._count, *features.shape[1:]),
            )
            self._table[:start] = held[:start] if start else 0
        self._table[start : self._count] = features
        self._rows[views] = np.arange(start, self._count)


class CachedFeatureBank(FeatureBank):
    """Shares a frozen backbone's features with other cells and runs, through files in `folder`."""

    def __init__(self, images: ImageBank, embed: Embedder, label: str, folder: Path) -> None:
        super().__init__(images, embed, label)
        self._folder = folder
        for file in sorted(folder.glob("*.safetensors")):
            try:
                stored, _ = read_tensors(file)
            except FewbenchError:  # it is only a cache
                file.unlink(missing_ok=True)
            else:
                self._add(stored["views"].numpy(), stored["features"].to(self.device))
        self._saved = self._count

    def save(self) -> None:
        views, self._saved = np.flatnonzero(self._rows >= self._saved), self._count
        if len(views):
            tensors = {"views": torch.from_numpy(views), "features": self.inputs(views)}
            write_tensors(self._folder / f"{digest(views.tolist())}.safetensors", tensors)


def bank_for(runner: Runner, bank: Bank, episodes: Episodes, label: str) -> Bank:
    """What answers `episodes` soonest, under the runner's present weights."""
    model, uses = runner.model, episodes.support.size + episodes.queries.size
    if not model.embeds_alone(runner.phase.statistics):
        return bank
    views = np.union1d(*views_of(episodes))
    size = 4 * len(views) * prod(model.setup.features)
    if (
        isinstance(bank, ImageBank)
        and len(views) <= SHARE_THAT_REPAYS * uses
        and size <= MOST_BYTES
    ):
        embed = Embedder(runner, episodes.support[0].size, episodes.queries[0].size)
        if embed.embeds_apart(bank.inputs(views[:IMAGES_A_PASS])):
            bank = FeatureBank(bank, embed, label)
    if isinstance(bank, FeatureBank):
        bank.prepare(views)
    return bank

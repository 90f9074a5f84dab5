"""The datasets of this machine: those in the store, and those that can be made or downloaded."""

import shutil
from collections.abc import Callable
from pathlib import Path

from fewbench.contracts.datasets import SPLITS, Dataset
from fewbench.data.download import fetch
from fewbench.data.importer import Choices, blank_index, import_path, store_samples
from fewbench.data.store import Store, find_store, stored_names
from fewbench.errors import FewbenchError, unknown
from fewbench.files import WriteError
from fewbench.hashing import digest
from fewbench.progress import say
from fewbench.registry import Registry

UNKNOWN_COUNT = 10**6

Consent = Callable[[str], bool]
"""Given a dataset's terms, says whether the user accepts them."""


class Catalog:
    def __init__(self, root: Path, registry: Registry) -> None:
        self.root, self._registry = root, registry
        self._stores: dict[str, Store | None] = {}

    def names(self) -> list[str]:
        return sorted({*self._registry.entries["dataset"], *stored_names(self.root)})

    def knows(self, name: str) -> bool:
        return name in self.names()

    def registered(self, name: str) -> Dataset | None:
        entry = self._registry.entries["dataset"].get(name)
        return entry.value if entry else None

    def stored(self, name: str) -> Store | None:
        """Nothing, too, if the dataset's plugin now defines it otherwise."""
        if name not in self._stores:
            store = find_store(self.root, name)
            outdated = (
                store and self.registered(name) and store.index.definition != self._definition(name)
            )
            self._stores[name] = None if outdated else store
        return self._stores[name]

    def fingerprint(self, name: str) -> str | None:
        """None if the dataset is not here. An outdated one has a fingerprint that no record has."""
        if store := self.stored(name):
            return store.index.fingerprint
        return "outdated" if name in stored_names(self.root) else None

    def outline(self, name: str) -> Store:
        """The store or else its shape without its images, to check a suite before a download."""
        if store := self.stored(name):
            return store
        if (dataset := self.registered(name)) is None:
            raise FewbenchError(unknown("dataset", name, self.names()))
        index, count = blank_index(dataset, None), dataset.images_per_class or UNKNOWN_COUNT
        index.classes = {s: dict.fromkeys(dataset.splits.get(s, ()), count) for s in SPLITS}
        return Store(self.root / name, index)

    def add(self, name: str, source: Path, choices: Choices) -> Store:
        """Import a folder, an archive or a file."""
        dataset = self.registered(name)
        if dataset and dataset.generate:
            raise FewbenchError(f"{name} is generated, not imported; choose another name")
        definition = self._definition(name) if dataset else None
        store = self._stores[name] = import_path(
            self.root, name, source, dataset, choices, definition
        )
        return store

    def obtain(self, name: str, consent: Consent) -> Store:
        """Generates or downloads a dataset that is missing."""
        if store := self.stored(name):
            return store
        dataset: Dataset = self._registry.get("dataset", name)
        if dataset.generate:
            say(f"generating {dataset.title}")
            samples, definition = dataset.generate(), self._definition(name)
            store = self._stores[name] = store_samples(
                self.root, name, dataset, samples, definition
            )
            return store
        if self.fingerprint(name):
            why = "what is stored under its name was made to another definition"
            raise FewbenchError(_by_hand(name, dataset, why))
        folder = self.root / ".downloads" / name
        _download(name, dataset, folder, consent)
        store = self.add(name, folder, Choices())
        shutil.rmtree(folder)
        return store

    def _definition(self, name: str) -> str:
        dataset: Dataset = self._registry.get("dataset", name)
        return digest(
            {split: sorted(classes) for split, classes in dataset.splits.items()},
            [dataset.size, dataset.grey, dataset.invert, dataset.rotate, dataset.resample.name],
            self._registry.code("dataset", name) if dataset.generate else None,
            *["crop"] * dataset.crop,
        )


def _download(name: str, dataset: Dataset, folder: Path, consent: Consent) -> None:
    if not dataset.downloads:
        raise FewbenchError(_by_hand(name, dataset, "it has no download"))
    if dataset.terms and not consent(f"{dataset.title}: {dataset.terms}"):
        why = f"its terms were not accepted. {dataset.terms} To accept, pass --accept-terms"
        raise FewbenchError(_by_hand(name, dataset, why))
    for download in dataset.downloads:
        try:
            fetch(download, folder)
        except WriteError:
            raise
        except FewbenchError as error:
            raise FewbenchError(_by_hand(name, dataset, str(error))) from error


def _by_hand(name: str, dataset: Dataset, why: str) -> str:
    files = "".join(f"\n  {download.url}" for download in dataset.downloads)
    what = f"these files, in one folder:{files}\nor a copy" if files else "a copy"
    return (
        f"{dataset.title} is not imported, and {why}.\nGet {what} in class folders, and run\n"
        f"  fewbench data import {name} PATH"
    )

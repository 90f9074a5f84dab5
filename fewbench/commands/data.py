"""`fewbench data`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fewbench.commands.common import (
    Location,
    frame_of,
)
from fewbench.data.importer import Choices
from fewbench.data.sources import Catalog
from fewbench.data.store import data_folder, stored_names
from fewbench.progress import say
from fewbench.registry import Registry

if TYPE_CHECKING:
    import pandas as pd


def import_data(
    name: str,
    path: Location,
    *,
    size: int | None = None,
    crop: bool = False,
    split_seed: int | None = None,
    data: Location | None = None,
    plugins: Location | Sequence[Location] = (),
) -> pd.DataFrame:
    """Decode a folder, an archive or a file into the store, and return its line of `list_data`."""
    catalog = Catalog(data_folder(data), Registry(plugins))
    name = name.lower() if catalog.registered(name.lower()) else name
    replaced = name in stored_names(catalog.root)
    catalog.add(name, Path(path).expanduser(), Choices(size, crop, split_seed))
    if replaced:
        say(
            f"this replaces the earlier import of {name}; if the images differ, its cells are stale"
        )
    return frame_of([_dataset_line(catalog, name)])


def list_data(
    *, data: Location | None = None, plugins: Location | Sequence[Location] = ()
) -> pd.DataFrame:
    """The registered datasets and the imported ones."""
    catalog = Catalog(data_folder(data), Registry(plugins))
    return frame_of([_dataset_line(catalog, name) for name in catalog.names()], dtype=object)


def _dataset_line(catalog: Catalog, name: str) -> dict[str, object]:
    store, dataset, outline = catalog.stored(name), catalog.registered(name), catalog.outline(name)
    absent = "made on first use" if dataset and dataset.generate else "not imported"
    return {
        "name": name,
        "state": "imported" if store else absent,
        "classes": "/".join(str(len(split.names)) for split in outline.splits.values()),
        "size": outline.index.size,
        "images": store.index.images if store else None,
        "fingerprint": store.index.fingerprint if store else None,
    }

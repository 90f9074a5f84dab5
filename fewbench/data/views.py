"""The same images, with other classes to test on."""

from collections.abc import Collection
from copy import copy

import numpy as np

from fewbench.data.store import Split, Store


def with_all_classes(store: Store) -> Store:
    return _testing_on(store, list(store.splits.values()), ())


def without_classes(store: Store, names: Collection[str]) -> Store:
    return _testing_on(store, [store.splits["test"]], names)


def _testing_on(store: Store, splits: list[Split], left_out: Collection[str]) -> Store:
    names = [name for split in splits for name in split.names]
    kept = [at for at, name in enumerate(names) if name not in left_out]
    starts = np.concatenate([split.starts for split in splits])
    counts = np.concatenate([split.counts for split in splits])
    view = copy(store)
    view.splits = store.splits | {
        "test": Split([names[at] for at in kept], starts[kept], counts[kept])
    }
    return view

"""Opens a dataset for a model: as images or, if its backbone is frozen, as cached features."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fewbench.data.store import Store
from fewbench.engine.bank import TURNS, Bank, ImageBank
from fewbench.engine.features import IMAGES_A_PASS, CachedFeatureBank, Embedder
from fewbench.engine.model import Model
from fewbench.files import cache_folder
from fewbench.hashing import digest
from fewbench.suites.cell import RESULTS_VERSION


@contextmanager
def open_bank(model: Model, store: Store, device: torch.device, label: str) -> Iterator[Bank]:
    images = ImageBank(store, device)
    if not model.has_fixed_features:
        yield images
        return
    embed, sample = Embedder.plain(model), TURNS * np.arange(min(store.index.images, IMAGES_A_PASS))
    key = digest(model.network_identity(), _values(model), store.index.fingerprint, RESULTS_VERSION)
    folder = cache_folder() / "features" / f"{key}-{device.type}"
    if not (folder.exists() or embed.embeds_apart(images.inputs(sample))):
        yield images
        return
    bank = CachedFeatureBank(images, embed, label, folder)
    try:
        yield bank
    finally:
        bank.save()


def _values(model: Model) -> str:
    hashed, tensors = hashlib.sha256(), model.tensors()
    for name in model.backbone_names:
        hashed.update(tensors[name].detach().cpu().numpy().tobytes())
    return hashed.hexdigest()

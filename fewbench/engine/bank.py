"""Keeps a dataset's pixels where the model is, and turns episodes into batches of tensors."""

import numpy as np
import torch
from torch import Tensor

from fewbench.contracts.task import Tree
from fewbench.data.episodes import Episodes, Integers
from fewbench.data.store import Store

TURNS = 4


def views_of(episodes: Episodes) -> tuple[Integers, Integers]:
    """Of support and queries: one number for each image of the store at each quarter turn."""
    turns = episodes.turns[..., None]
    return TURNS * episodes.support + turns, TURNS * episodes.queries + turns


class Bank:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    def inputs(self, views: Integers) -> Tensor:
        raise NotImplementedError

    def batch(self, episodes: Episodes) -> Tree:
        """`support` and `queries` as (episodes, images, ...), their `labels` and `answers`, and
        each episode's noise `key`."""
        count, shape = len(episodes), episodes.shape
        labels = np.tile(np.arange(shape.ways).repeat(shape.shots), (count, 1))
        order = episodes.query_order()
        support, queries = (views.reshape(count, -1) for views in views_of(episodes))
        return {
            "support": self.inputs(support),
            "labels": self.tensor(labels),
            "queries": self.inputs(np.take_along_axis(queries, order, 1)),
            "answers": self.tensor(order // shape.queries),
            "key": self.tensor(episodes.keys),
        }

    def tensor(self, array: Integers) -> Tensor:
        return self._to_device(torch.from_numpy(array))

    def _to_device(self, tensor: Tensor) -> Tensor:
        # From pageable memory, a copy may wait for all that the device has queued.
        pinned = tensor.pin_memory() if tensor.is_cpu and self.device.type == "cuda" else tensor
        return pinned.to(self.device, non_blocking=True)


class ImageBank(Bank):
    def __init__(self, store: Store, device: torch.device) -> None:
        super().__init__(device)
        self.store = store
        self._images = torch.from_numpy(store.images)
        if device.type == "cuda" and self._images.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
            self._images = self._images.to(device)
        grid = torch.arange(store.index.size**2, device=device).view(store.index.size, -1)
        self._turned = torch.stack([grid.rot90(turns).flatten() for turns in range(TURNS)])

    def inputs(self, views: Integers) -> Tensor:
        """Each as uint8 (height, width, channels)."""
        rows, turns = np.divmod(views.flatten(), TURNS)
        index = (torch.from_numpy if self._images.is_cpu else self.tensor)(rows)
        images = self._to_device(self._images.index_select(0, index))
        if turns.any():
            flat, sources = images.flatten(1, 2), self._turned[self.tensor(turns)]
            images = flat.gather(1, sources[..., None].expand_as(flat)).view_as(images)
        return images.unflatten(0, views.shape)

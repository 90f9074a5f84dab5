"""Sung, Yang, Zhang, Xiang, Torr and Hospedales 2018, "Learning to Compare"."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewbench import Combiner, Context, Rule, Setup, Task, Tree
from fewbench_metric.initialization import by_fan_out

SMALLEST_UNPADDED_SIDE = 10
"""Two unpadded blocks leave nothing of a smaller map."""


class Relation(Rule):
    """A learned network compares a query's feature map with the sum of each class's."""

    def __init__(self, setup: Setup, *, hidden: PositiveInt = 8) -> None:
        super().__init__(setup)
        if len(setup.features) != 3:
            raise ValueError("the backbone must give feature maps, not vectors")
        self.comparator = Comparator(*setup.features, hidden=hidden)
        self.shots = setup.shots

    def start(self, task: Task) -> Tree:
        # Each sum is rescaled to the shots that the comparator knows, whatever its class holds.
        shots = task.shots if task.context.training else self.shots
        members = task.one_hot()
        shares = members * (shots / members.sum(0))
        return {"classes": torch.tensordot(shares.T, task.embed(task.support), 1)}

    def score(self, learner: Tree, task: Task, queries: Tensor) -> Tensor:
        return task.apply(self.comparator, learner["classes"], task.embed(queries))


class Comparator(nn.Module):
    """Two convolutional blocks and two linear layers on each (class, query) pair of maps."""

    def __init__(self, channels: int, height: int, width: int, hidden: int) -> None:
        super().__init__()
        self.padding = int(min(height, width) < SMALLEST_UNPADDED_SIDE)
        self.conv1 = by_fan_out(nn.Conv2d(2 * channels, channels, 3, padding=self.padding))
        self.conv2 = by_fan_out(nn.Conv2d(channels, channels, 3, padding=self.padding))
        self.norm1, self.norm2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)
        left = _pool(self.conv2(_pool(self.conv1(torch.zeros(1, 2 * channels, height, width)))))
        self.linear1, self.linear2 = nn.Linear(left.numel(), hidden), nn.Linear(hidden, 1)
        for linear in (self.linear1, self.linear2):
            nn.init.normal_(linear.weight, std=0.01)
            nn.init.ones_(linear.bias)

    def forward(self, classes: Tensor, queries: Tensor) -> Tensor:
        """(queries, classes) relation scores, before their sigmoid."""
        # Convolving a concatenation adds up its halves' convolutions, so no map is done twice.
        for_classes, for_queries = self.conv1.weight.chunk(2, 1)
        classes = functional.conv2d(classes, for_classes, self.conv1.bias, padding=self.padding)
        queries = functional.conv2d(queries, for_queries, padding=self.padding)
        x = (queries[:, None] + classes).flatten(0, 1)
        x = _pool(self.norm1(x).relu())
        x = _pool(self.norm2(self.conv2(x)).relu())
        return self.linear2(self.linear1(x.flatten(1)).relu()).view(len(queries), len(classes))


def _pool(maps: Tensor) -> Tensor:
    return functional.max_pool2d(maps, 2) if min(maps.shape[2:]) > 1 else maps


class SquaredError(Combiner):
    """Regress each score's sigmoid to 1 for the query's class, and to 0 for the others."""

    def loss(self, scores: Tensor, labels: Tensor, context: Context) -> Tensor:
        relations = self(scores, context).sigmoid()
        matches = labels[:, None] == torch.arange(relations.shape[1], device=labels.device)
        return (relations - matches.to(relations.dtype)).square().mean()

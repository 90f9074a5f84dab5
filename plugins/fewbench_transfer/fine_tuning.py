from dataclasses import replace
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor

from fewbench import GradientRule, Reduction, Setup, Task, Tree
from fewbench_metric.balance import balance


class NewHead(GradientRule):
    """Fit a newly drawn head to the support set. A step is one epoch of shuffled mini-batches.

    Chen, Liu, Kira, Wang and Huang 2019, "A Closer Look at Few-shot Classification".
    """

    def __init__(
        self, setup: Setup, *, batch: PositiveInt = 4, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(setup, reduction=reduction)
        if "head.weight" not in setup.adapted:
            raise ValueError("`head.weight` must be among the `adapted` parameters")
        self.batch = batch

    def start(self, task: Task) -> Tree:
        ways, features = task.weights["head.weight"].shape
        # As PyTorch initialises a linear layer.
        drawn = (2 * task.context.noise("head", [ways, features + 1]) - 1) / features**0.5
        weight, bias = drawn[:, :-1], drawn[:, -1]
        new = {"head.weight": weight, "head.bias": bias, "head.length": weight.norm(dim=1)}
        weights = {name: new.get(name, old) for name, old in task.weights.items()}
        return super().start(replace(task, weights=weights))

    def step(self, learner: Tree, task: Task) -> Tree:
        order = task.context.noise("order", task.labels.shape, per_step=True).argsort(stable=True)
        for chosen in torch.split(order, self.batch):
            learner = self.descend(partial(self.batch_loss, chosen), learner, task)
        return learner

    def batch_loss(self, chosen: Tensor, weights: Tree, task: Task) -> Tensor:
        """Classes count alike over the epoch, whichever of them this batch holds."""
        members = task.one_hot()
        targets = (balance(members) * members)[chosen]
        return task.loss(task.logits(task.support[chosen], weights), targets, self.reduction)

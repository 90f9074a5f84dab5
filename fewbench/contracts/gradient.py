"""The rule that gradient-based methods share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewbench.contracts.parts import Rule, Setup
from fewbench.contracts.task import Task, Tree, mean_loss_scale
from fewbench.recipe import Reduction


class GradientRule(Rule):
    """Descend the support loss, passing each gradient through the recipe's chain of updates."""

    def __init__(self, setup: Setup, *, reduction: Reduction = "mean") -> None:
        super().__init__(setup)
        if not setup.adapted or not setup.updates:
            raise ValueError("a gradient rule needs `adapted` parameters and a chain of `updates`")
        self.reduction = reduction
        self.updates = nn.ModuleDict(dict(setup.updates))
        self._chain = dict(setup.updates)

    def support_loss(self, weights: Tree, task: Task) -> Tensor:
        """Cross-entropy in which classes count alike, or a few steps would favour the largest."""
        sizes = task.one_hot().sum(0).clamp(min=1)
        logits = task.logits(task.support, weights)
        mean = functional.cross_entropy(logits, task.labels, weight=sizes.max() / sizes)
        return mean_loss_scale(self.reduction, len(task.labels), task.shots) * mean

    def start(self, task: Task) -> Tree:
        states = {
            name: link.start(task.weights, task.context) for name, link in self._chain.items()
        }
        return {"weights": task.weights, "states": states}

    def step(self, learner: Tree, task: Task) -> Tree:
        return self.descend(self.support_loss, learner, task)

    def descend(self, loss: Callable[[Tree, Task], Tensor], learner: Tree, task: Task) -> Tree:
        """The base-learner after one step down `loss(weights, task)`."""
        weights, states = learner["weights"], dict(learner["states"])
        direction = torch.func.grad(loss)(weights, task)
        for name, link in self._chain.items():
            direction, states[name] = link(direction, states[name], weights, task.context)
        stepped = {name: weight - direction[name] for name, weight in weights.items()}
        return {"weights": stepped, "states": states}

    def score(self, learner: Tree, task: Task, queries: Tensor) -> Tensor:
        return task.logits(queries, learner["weights"])

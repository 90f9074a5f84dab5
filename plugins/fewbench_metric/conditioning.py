"""Oreshkin, Rodríguez and Lacoste 2018, "TADAM: Task dependent adaptive metric"."""

from math import prod

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from fewbench import Rule, Setup, Task, Tree
from fewbench_backbones.layers import xavier
from fewbench_metric.initialization import by_fan_out
from fewbench_metric.prototypes import prototypes


class ConditionedPrototypes(Rule):
    """Predict the adapted parameters from the mean prototype, and embed again under them.

    A query's logits are minus `scale` times its Euclidean distances to the new prototypes.
    """

    def __init__(
        self, setup: Setup, *, scale: PositiveFloat = 7.5, penalty: NonNegativeFloat = 0.01
    ) -> None:
        super().__init__(setup)
        if not setup.adapted or any(tensor.ndim != 1 for tensor in setup.adapted.values()):
            raise ValueError("`adapted` must name vectors, such as those of the wrapper 'film'")
        width, self.scale, self.penalty = prod(setup.features), scale, penalty
        self.names = list(setup.adapted)
        self.predictors = nn.ModuleList(Predictor(width, len(t)) for t in setup.adapted.values())
        # At 0, these make training start from the unconditioned network.
        self.multipliers = nn.Parameter(torch.zeros(len(self.names)))
        self.classifier = xavier(nn.Linear(width, setup.classes))

    def start(self, task: Task) -> Tree:
        summary = prototypes(task).mean(0)
        layers = zip(self.names, self.multipliers, self.predictors, strict=True)
        weights = {
            name: task.weights[name] + multiplier * predict(summary)
            for name, multiplier, predict in layers
        }
        return {"weights": weights, "prototypes": prototypes(task, weights)}

    def score(self, learner: Tree, task: Task, queries: Tensor) -> Tensor:
        features = task.embed(queries, learner["weights"]).flatten(1)
        return -self.scale * (features[:, None] - learner["prototypes"]).norm(dim=-1)

    def extra_loss(self, learner: Tree, task: Task) -> Tensor:
        return self.penalty / 2 * self.multipliers.square().sum()

    def classify(self, task: Task, inputs: Tensor) -> Tensor:
        return self.classifier(task.embed(inputs).flatten(1))

    def quantities(self) -> dict[str, Tensor]:
        sizes = zip(self.names, self.multipliers.abs(), strict=True)
        return {f"multiplier/{name}": size for name, size in sizes}


class Predictor(nn.Module):
    """One vector's share of the task embedding network: a projection and two residual layers."""

    def __init__(self, features: int, channels: int) -> None:
        super().__init__()
        self.linear1, self.linear2, self.linear3 = (
            by_fan_out(nn.Linear(inputs, channels), gain=0.2)
            for inputs in (features, channels, channels)
        )

    def forward(self, summary: Tensor) -> Tensor:
        x = functional.silu(self.linear1(summary))
        x = functional.silu(x + self.linear2(x))
        return x + self.linear3(x)

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fewbench import Context, Setup, Tree, Update


class FirstOrder(Update):
    """Treat the direction as a constant, until a fraction of training is done."""

    def __init__(self, setup: Setup, *, until: Annotated[float, Field(ge=0, le=1)] = 1.0) -> None:
        super().__init__(setup)
        self.until, self.exact_gradient = until, until < 1

    def forward(
        self, direction: Tree, state: Tree, weights: Tree, context: Context
    ) -> tuple[Tree, Tree]:
        if self.until == 1:
            return {name: value.detach() for name, value in direction.items()}, state
        early = context.progress < self.until
        return {name: torch.where(early, v.detach(), v) for name, v in direction.items()}, state


class LearnedRates(Update):
    """A meta-learned rate for each inner step and each tensor, or for each step alone."""

    def __init__(
        self,
        setup: Setup,
        *,
        lr: float = 0.01,
        per: Literal["tensor", "step"] = "tensor",
        learned: bool = True,
    ) -> None:
        super().__init__(setup)
        self.names = list(setup.adapted)
        shape = (max(setup.steps, 1), len(self.names) if per == "tensor" else 1)
        self.rates = nn.Parameter(torch.full(shape, lr), requires_grad=learned)

    def forward(
        self, direction: Tree, state: Tree, weights: Tree, context: Context
    ) -> tuple[Tree, Tree]:
        rates = zip(self.names, context.at_step(self.rates).expand(len(self.names)), strict=True)
        return {name: rate * direction[name] for name, rate in rates}, state

    def quantities(self) -> dict[str, Tensor]:
        return by_layer_and_step("rate", self.rates.expand(-1, len(self.names)), self.names)


def by_layer_and_step(quantity: str, table: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """The means of a (steps, tensors) table: over the steps for each weight, and the reverse."""
    layers = {
        f"{quantity} by layer/{name.removesuffix('.weight')}": mean
        for name, mean in zip(names, table.mean(0), strict=True)
        if name.endswith(".weight")
    }
    return layers | {f"{quantity} by step/step {m}": v for m, v in enumerate(table.mean(1), 1)}

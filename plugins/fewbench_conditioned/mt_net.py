from functools import partial
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fewbench import Context, Network, Setup, Tree, Update
from fewbench_fbm.gates import gumbel_sigmoid


def transformations(setup: Setup, network: Network) -> Network:
    """MT-net's T: a square matrix that mixes each layer's outputs, and starts as the identity."""
    for conv in network.backbone.modules():
        if isinstance(conv, nn.Conv2d):
            if conv.groups > 1:
                raise ValueError("it cannot mix the outputs of a grouped convolution")
            conv.transformation = nn.Parameter(torch.eye(conv.out_channels))
            conv._conv_forward = partial(_convolve, conv)  # type: ignore[method-assign]
    if network.head is not None:
        network.head.transformation = nn.Parameter(torch.eye(network.head.out_features))
        network.head.register_forward_hook(lambda head, _, scores: scores @ head.transformation.T)
    return network


def _convolve(conv: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # T(Wx + b) = (TW)x + Tb, which spares a second pass over the feature maps.
    weight = (conv.transformation @ weight.flatten(1)).view(weight.shape)
    bias = None if bias is None else conv.transformation @ bias
    return nn.Conv2d._conv_forward(conv, input, weight, bias)


class Masks(Update):
    """MT-net's M: for each output unit of a layer, a draw of whether its weights and bias adapt.

    Each episode draws once, in testing too. The logits learn by the straight-through estimator.
    """

    exact_gradient = False

    def __init__(
        self, setup: Setup, *, temperature: PositiveFloat = 1.0, logit: float = 0.0
    ) -> None:
        super().__init__(setup)
        self.temperature = temperature
        self.units: dict[str, int] = {}
        for name, weight in setup.adapted.items():
            if not weight.ndim or self.units.setdefault(_layer(name), len(weight)) != len(weight):
                raise ValueError(f"{name} does not have one row for each unit of its layer")
        self.logits = nn.Parameter(torch.full((sum(self.units.values()),), logit))

    def by_layer(self, values: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.units, values.split(list(self.units.values())), strict=True))

    def draw(self, context: Context) -> dict[str, Tensor]:
        uniform = context.noise("masks", self.logits.shape)
        soft = gumbel_sigmoid(self.logits, uniform, self.temperature)
        return self.by_layer((soft > 0.5) + (soft - soft.detach()))

    def forward(
        self, direction: Tree, state: Tree, weights: Tree, context: Context
    ) -> tuple[Tree, Tree]:
        masks = self.draw(context)
        return {
            name: masks[_layer(name)].view(-1, *[1] * (value.ndim - 1)) * value
            for name, value in direction.items()
        }, state

    def quantities(self) -> dict[str, Tensor]:
        chances = self.by_layer(self.logits.sigmoid())
        return {f"adapted share/{layer}": chance.mean() for layer, chance in chances.items()}


def _layer(name: str) -> str:
    return name.rpartition(".")[0]

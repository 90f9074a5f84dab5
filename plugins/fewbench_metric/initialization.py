from pydantic import PositiveFloat
from torch import nn

from fewbench import Network, Setup
from fewbench_backbones.layers import Layer


def fan_out_init(setup: Setup, network: Network, *, gain: PositiveFloat = 2.0) -> Network:
    """Redraw the backbone's convolutions, with a variance of `gain` over their fan-out."""
    for module in network.backbone.modules():
        if isinstance(module, nn.Conv2d):
            by_fan_out(module, gain)
    return network


def by_fan_out(layer: Layer, gain: float = 2.0) -> Layer:
    nn.init.normal_(layer.weight, std=(gain / layer.weight[:, 0].numel()) ** 0.5)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer

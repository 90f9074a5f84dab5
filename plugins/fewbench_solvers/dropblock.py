from functools import partial
from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewbench import Network, Setup, current_context
from fewbench_backbones.resnet12 import Block


def dropblock(
    setup: Setup,
    network: Network,
    *,
    rate: Annotated[float, Field(ge=0, lt=1)] = 0.1,
    size: PositiveInt = 5,
    ramp: Annotated[float, Field(gt=0, le=1)] = 1 / 3,
) -> Network:
    """DropBlock after a ResNet's last two blocks, and dropout after the others, as in MetaOptNet.

    DropBlock's rate rises from 0 over the first `ramp` of training.
    """

    def drop(number: int, block: nn.Module, inputs: object, maps: Tensor) -> Tensor:
        if number < len(blocks) - 2 or not block.training:
            return functional.dropout(maps, rate, block.training)
        return drop_squares(maps, rate, min(size, *maps.shape[2:]), ramp, f"dropblock {number}")

    blocks = [module for module in network.backbone.modules() if isinstance(module, Block)]
    if not blocks:
        raise ValueError("it needs the residual blocks of `resnet12`")
    for number, block in enumerate(blocks):
        block.register_forward_hook(partial(drop, number))
    return network


def drop_squares(maps: Tensor, rate: float, size: int, ramp: float, name: str) -> Tensor:
    """Zero about `rate` of each map, in squares that lie within it, and scale up the rest."""
    context, (images, channels, height, width) = current_context(), maps.shape
    corners = (images, channels, height - size + 1, width - size + 1)
    rising = rate * (context.progress / ramp).clamp(max=1)
    chance = rising * height * width / (size**2 * corners[2] * corners[3])
    chosen = context.noise(name, corners, per_step=True, per_pass=True) < chance
    padded = functional.pad(chosen.to(maps.dtype), [size - 1] * 4)
    kept = 1 - functional.max_pool2d(padded, size, stride=1)
    return maps * kept * (kept.numel() / kept.sum().clamp(min=1))

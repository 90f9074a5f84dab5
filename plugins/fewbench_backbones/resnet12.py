from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewbench import Setup
from fewbench_backbones.layers import BatchNorm, xavier


class ResNet12(nn.Module):
    """Four residual blocks of three convolutions, each block halving the image.

    The defaults are the network of MTL's TensorFlow release (Sun, Liu, Chua and Schiele 2019),
    whose `bare` shortcut has no norm, and whose sums are not activated. `pool` drops an odd edge
    and `pool-same` keeps it. If `halving` is given, only that many of the first blocks pool.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        widths: Annotated[list[PositiveInt], Field(min_length=1)] = [64, 128, 256, 512],  # noqa: B006
        downsample: Literal["pool", "pool-same"] = "pool",
        halving: NonNegativeInt | None = None,
        shortcut: Literal["bare", "normalized"] = "bare",
        activation: Literal["relu", "swish"] = "relu",
        leak: NonNegativeFloat = 0.1,
        bias: bool = True,
        norm_scale: bool = False,
        norm_eps: PositiveFloat = 1e-3,
        output: Literal["map", "mean"] = "mean",
        pretraining_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1,
    ) -> None:
        super().__init__()
        self.dropout, self.output = pretraining_dropout if setup.pretraining else 0.0, output
        relu = partial(functional.leaky_relu, negative_slope=leak)
        activate = functional.silu if activation == "swish" else relu
        norm = partial(BatchNorm, scale=norm_scale, eps=norm_eps)
        pool = partial(functional.max_pool2d, kernel_size=2, ceil_mode=downsample == "pool-same")
        for number, sizes in enumerate(zip([setup.channels, *widths], widths, strict=False), 1):
            shrink = pool if halving is None or number <= halving else nn.Identity()
            block = Block(*sizes, norm, activate, shrink, bias, bare=shortcut == "bare")
            self.add_module(f"block{number}", block)

    def forward(self, x: Tensor) -> Tensor:
        for block in self.children():
            x = functional.dropout(block(x), self.dropout, self.training)
        return x.mean((2, 3)) if self.output == "mean" else x


class Block(nn.Module):
    """Three stages beside a 1 × 1 shortcut. The last activation comes before a `bare` shortcut
    joins them, and after any other."""

    def __init__(
        self,
        channels: int,
        width: int,
        norm: Callable[[int], nn.Module],
        activate: Callable[[Tensor], Tensor],
        shrink: Callable[[Tensor], Tensor],
        bias: bool,
        bare: bool,
    ) -> None:
        super().__init__()
        self.activate, self.shrink = activate, shrink
        for stage in (1, 2, 3):
            conv = nn.Conv2d(channels if stage == 1 else width, width, 3, padding=1, bias=bias)
            self.add_module(f"conv{stage}", xavier(conv))
            self.add_module(f"norm{stage}", norm(width))
        self.shortcut = xavier(nn.Conv2d(channels, width, 1, bias=False))
        self.shortcut_norm = None if bare else norm(width)

    def forward(self, input: Tensor) -> Tensor:
        x = input
        for stage in (1, 2, 3):
            x = self.get_submodule(f"norm{stage}")(self.get_submodule(f"conv{stage}")(x))
            x = self.activate(x) if stage < 3 or self.shortcut_norm is None else x
        if self.shortcut_norm is None:
            return self.shrink(x + self.shortcut(input))
        return self.shrink(self.activate(x + self.shortcut_norm(self.shortcut(input))))

"""Rewrites any module's layers, while they are traced, into forms that compile well.

Each handler returns the layer's true output, and notes how it was made, so that a later layer
can start from further back. The compiler then drops whatever went unused.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.utils import _pair

from fewbench.contracts.context import Context
from fewbench.engine.channelwise import channel_mean, max_pool, spread
from fewbench.engine.convolution import Geometry, convolve
from fewbench.engine.layers import Layers

_IN_PLACE = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|truediv|div|floordiv|mod|pow)__")
PIVOT_NUDGE = 1e-6
"""Keeps a pivot from compiling to a view of its source, which the backward graph writes over."""


@dataclass(frozen=True)
class Origin:
    """How a tensor was made: `finish(source)`, monotone within each channel."""

    source: Tensor
    finish: Callable[[Tensor], Tensor]
    slope: Tensor | None = None
    """Negative for the channels in which `finish` falls."""
    linear: bool = False
    """Whether `finish` is just `slope * source + finish(0)`."""


class FusedLayers(Layers):
    eager = False

    def __init__(self, context: Context, **options: Any) -> None:
        super().__init__(context, **options)
        self._origins: dict[int, tuple[Tensor, Origin]] = {}
        self.handlers |= {
            functional.conv2d: self.conv2d,
            Tensor.mul: self.multiply,
            Tensor.__mul__: self.multiply,
            functional.max_pool2d: self.max_pool2d,
            functional.relu: self.leaky_relu_of(0.0),
            functional.leaky_relu: self.leaky_relu,
            torch.relu: self.leaky_relu_of(0.0),
            Tensor.relu: self.leaky_relu_of(0.0),
        }

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = kwargs or {}
        writes = "out" in options or options.get("inplace")
        if func not in self.handlers and (writes or _IN_PLACE.fullmatch(func.__name__)):
            self._origins.clear()  # through a view, it may change any tensor
        return super().__torch_function__(func, types, args, kwargs)

    def _made(self, origin: Origin) -> Tensor:
        output = origin.finish(origin.source)
        self._origins[id(output)] = (output, origin)  # held, so that its id stays its own
        return output

    def _origin(self, tensor: Tensor) -> Origin:
        noted = self._origins.get(id(tensor))
        return noted[1] if noted else Origin(tensor, lambda source: source)

    def spread(self, vector: Tensor, like: Tensor) -> Tensor:
        return spread(vector, like) if like.ndim == 4 else super().spread(vector, like)

    def convolve(
        self,
        input: Tensor,
        weight: Tensor,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        if isinstance(padding, str) or input.ndim != 4:
            return super().convolve(input, weight, stride, padding, dilation, groups)
        sizes = tuple(input.shape), tuple(weight.shape)
        geometry = Geometry(*sizes, _pair(stride), _pair(padding), _pair(dilation), groups)
        return convolve(input, weight, geometry)

    def add_bias(self, output: Tensor, bias: Tensor) -> Tensor:
        if output.ndim != 4:
            return super().add_bias(output, bias)
        return self._made(Origin(output, lambda x: x + spread(bias, x), linear=True))

    def normalize_batch(
        self, input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        if input.ndim != 4:
            return super().normalize_batch(input, weight, bias, eps)
        # The statistics of a linear function follow from its source's, so it is never applied.
        origin = self._origin(input)
        origin = origin if origin.linear else Origin(input, lambda source: source)
        source, gain = origin.source, origin.slope
        # Both moments come from one pass. Measuring from a typical value keeps them accurate.
        pivot = source[0, :, input.shape[2] // 2].detach().mean(1) + PIVOT_NUDGE
        offsets = source[: self.rows] - spread(pivot, source[: self.rows])
        mean_offset = channel_mean(offsets)
        variance = channel_mean(offsets.square()) - mean_offset * mean_offset
        mean = pivot + mean_offset
        if gain is not None:
            variance, weight = gain * gain * variance, gain if weight is None else gain * weight
        output = self.normalize(source, mean, variance, weight, bias, eps)
        return output, origin.finish(mean.view(1, -1, 1, 1)).flatten(), variance

    def multiply(self, input: Tensor, other: Any) -> Tensor:
        shapes = [(input.shape[1], 1, 1), (1, input.shape[1], 1, 1)] if input.ndim == 4 else []
        if id(input) not in self._origins or getattr(other, "shape", None) not in shapes:
            return input * other
        before, gain = self._origin(input), other.flatten()
        slope = gain if before.slope is None else gain * before.slope
        return self._made(
            replace(before, finish=lambda x: before.finish(x) * spread(gain, x), slope=slope)
        )

    def normalize(
        self,
        input: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
    ) -> Tensor:
        finish = partial(
            super().normalize, mean=mean, variance=variance, weight=weight, bias=bias, eps=eps
        )
        return self._made(Origin(input, finish, slope=weight))

    def leaky_relu_of(self, negative_slope: float) -> Callable[..., Tensor]:
        return lambda input, inplace=False: self.leaky_relu(input, negative_slope, inplace)

    def leaky_relu(
        self, input: Tensor, negative_slope: float = 0.01, inplace: bool = False
    ) -> Tensor:
        def activate(tensor: Tensor) -> Tensor:
            # A factor, which every derivative shares, in place of a boolean mask for each.
            return tensor * torch.where(tensor > 0, 1, tensor.new_full((), negative_slope))

        before = self._origin(input)
        after = replace(before, finish=lambda x: activate(before.finish(x)), linear=False)
        if not inplace and negative_slope >= 0:
            return self._made(after)
        output = functional.leaky_relu(input, negative_slope, inplace)
        self._origins.clear()
        if negative_slope >= 0 and before.source is not input:
            self._origins[id(output)] = (output, after)
        return output

    def max_pool2d(
        self,
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor:
        window = (_pair(kernel_size), _pair(stride or kernel_size), _pair(padding), _pair(dilation))
        if window != ((2, 2), (2, 2), (0, 0), (1, 1)) or input.ndim != 4 or return_indices:
            native: Any = functional.max_pool2d
            return native(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)
        # Monotone layers commute with pooling, and after it they see a quarter of the pixels.
        origin = self._origin(input)
        pooled = max_pool(origin.source, origin.slope, ceil_mode)
        return self._made(replace(origin, source=pooled))

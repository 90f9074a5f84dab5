from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Layer = TypeVar("Layer", nn.Conv2d, nn.Linear)


class BatchNorm(nn.Module):
    """Batch norm whose scale may be left out, as TensorFlow's is by default."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, *, scale: bool, eps: float) -> None:
        super().__init__()
        self.num_features, self.eps = channels, eps
        self.weight = nn.Parameter(torch.ones(channels)) if scale else None
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, input: Tensor) -> Tensor:
        return batch_norm(self, input, self.weight, self.bias)


def batch_norm(norm: Any, input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """A pass through `norm`, with this scale and shift."""
    averages = (norm.running_mean, norm.running_var)
    return functional.batch_norm(input, *averages, weight, bias, norm.training, eps=norm.eps)


def xavier(layer: Layer) -> Layer:  # noqa: UP047  # a rewrite would make stored cells stale
    nn.init.xavier_uniform_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def is_batch_norm(module: nn.Module) -> bool:
    return isinstance(module, BatchNorm | nn.BatchNorm2d)

"""For wrappers that change the scale and shift of a backbone's batch norms."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from fewbench_backbones.layers import batch_norm, is_batch_norm

Modulation = Callable[[Any, Any, Any], tuple[Tensor, Tensor]]
"""From a norm, and its scale and shift so far (None where it lacks one), to new ones."""


def batch_norms(backbone: nn.Module) -> dict[str, Any]:
    norms = {name: module for name, module in backbone.named_modules() if is_batch_norm(module)}
    if not norms:
        raise ValueError("the backbone has no batch norm")
    return norms


def modulate(norm: Any, modulation: Modulation) -> None:
    """Apply `modulation` in every pass, after those of earlier wrappers."""
    norm.modulations = [*getattr(norm, "modulations", []), modulation]
    norm.forward = partial(_normalize, norm)


def _normalize(norm: Any, input: Tensor) -> Tensor:
    weight, bias = norm.weight, norm.bias
    for modulation in norm.modulations:
        weight, bias = modulation(norm, weight, bias)
    return batch_norm(norm, input, weight, bias)

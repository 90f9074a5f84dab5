from typing import Any

import torch
from torch import Tensor, nn

from fewbench import Network, Setup
from fewbench_backbones.modulation import batch_norms, modulate


def film(setup: Setup, network: Network) -> Network:
    """Turn the output h of each batch norm, other than a shortcut's, into (1 + γ)h + β.

    γ is `film_scale` and β is `film_shift`. Both stay 0 unless a rule supplies them.
    """
    for name, norm in batch_norms(network.backbone).items():
        if "shortcut" not in name:
            norm.film_scale = nn.Parameter(torch.zeros(norm.num_features), requires_grad=False)
            norm.film_shift = nn.Parameter(torch.zeros(norm.num_features), requires_grad=False)
            modulate(norm, _fold_in)
    return network


def _fold_in(norm: Any, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """As part of the norm's own scale and shift, it costs no pass over the activations."""
    gain = 1 + norm.film_scale
    return (
        gain if weight is None else gain * weight,
        norm.film_shift if bias is None else gain * bias + norm.film_shift,
    )

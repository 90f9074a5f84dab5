import torch
from torch import Tensor, nn

from fewbench import Network, Setup, current_context
from fewbench_backbones.modulation import batch_norms, modulate


def per_step_norm(setup: Setup, network: Network) -> Network:
    """Give each batch norm a scale and a shift for each inner step.

    The queries are scored with the pair of the step that made the base-learner.
    """
    for norm in batch_norms(network.backbone).values():
        ones = torch.ones(max(setup.steps, 1), norm.num_features)
        norm.weight, norm.bias = nn.Parameter(ones), nn.Parameter(torch.zeros_like(ones))
        modulate(norm, _this_steps_pair)
    return network


def _this_steps_pair(norm: nn.Module, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    context = current_context()
    return context.at_step(weight), context.at_step(bias)

from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from fewbench import Network, Setup


def fixed_length(setup: Setup, network: Network, *, length: PositiveFloat = 1.0) -> Network:
    """Give every image's features one length, so that a rule's options suit any backbone."""

    def rescale(backbone: nn.Module, inputs: object, features: Tensor) -> Tensor:
        return length * functional.normalize(features.flatten(1)).view_as(features)

    network.backbone.register_forward_hook(rescale)
    return network

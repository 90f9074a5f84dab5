from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewbench import Setup
from fewbench_backbones.conv4 import Conv4
from fewbench_backbones.layers import xavier


class DenseConv4(Conv4):
    """Meta-SGD's Omniglot network: Conv-4 with pooling, then one fully connected layer."""

    def __init__(
        self, setup: Setup, *, filters: PositiveInt = 64, features: PositiveInt = 32
    ) -> None:
        super().__init__(setup, filters=filters)
        side = setup.image_size // 16
        if not side:
            raise ValueError("it needs images of at least 16 px")
        self.dense = xavier(nn.Linear(filters * side**2, features))

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.dense(super().forward(x).flatten(1)))

import re
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewbench import PretrainedOn, Setup


class TimmBackbone(nn.Module):
    """Any of timm's networks, with its published weights and its own preprocessing."""

    moments: Tensor

    def __init__(
        self,
        setup: Setup,
        *,
        model: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        size: int | None = None,
    ) -> None:
        """`size` is the side of the network's input, if not that of its training."""
        super().__init__()
        self.network = _create(model, pretrained)
        given: Any = self.network.pretrained_cfg
        self.size = size or given["input_size"][-1]
        self.enlarged = int(self.size / given["crop_pct"])
        self.interpolation = given["interpolation"]
        self.register_buffer(
            "moments", torch.tensor([given["mean"], given["std"]])[..., None, None]
        )
        self.pretrained_on = _training_data(given) if pretrained else None

    def forward(self, images: Tensor) -> Tensor:
        resized = functional.interpolate(
            images, self.enlarged, mode=self.interpolation, antialias=True
        )
        start = round((self.enlarged - self.size) / 2)
        cropped = resized[..., start : start + self.size, start : start + self.size].clamp(0, 1)
        mean, deviation = self.moments
        return self.network((cropped - mean) / deviation)  # grey spreads over the three channels


def _create(model: str, pretrained: bool) -> nn.Module:
    if not find_spec("timm"):
        raise ValueError("it needs timm: install fewbench with its extra, `.[timm]`")
    import timm  # which takes seconds, so not for every command

    # Not a folder or a hub's path: a stored cell knows its weights by this name alone.
    if not timm.is_model(model) or ":" in model:
        raise ValueError(f"timm has no model '{model}'; `timm.list_pretrained()` lists them")
    try:
        return timm.create_model(model, pretrained=pretrained, num_classes=0)
    except Exception as error:  # a wrong tag, or any of the hub client's failures
        raise ValueError(f"cannot load {model}: {str(error).splitlines()[0]}") from error


def _training_data(given: dict[str, Any]) -> PretrainedOn:
    """timm records it only in the weights' tag, such as `a1_in1k` or `laion2b_ft_in12k_in1k`."""
    from timm.data import ImageNetInfo

    tag = given.get("tag", "")
    sizes = re.findall(r"(?<![a-z0-9])in(1|12|21|22)k(?![a-z0-9])", tag)
    if not sizes:
        return PretrainedOn(f"the data of timm's tag {tag}")
    largest = max(map(int, sizes))
    subsets = [ImageNetInfo(f"imagenet-{size}k") for size in set(sizes)]
    classes = {
        name
        for subset in subsets
        for label in subset.label_names()
        for name in (label, *subset.label_name_to_description(label).split(", "))
    }
    return PretrainedOn(f"ImageNet-{largest}k (tag {tag})", classes)

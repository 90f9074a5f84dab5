"""Backbones that come trained, and methods that need no other training."""

from collections.abc import Callable

from torch import nn

from fewbench import Method, Network, Rule, hookimpl
from fewbench_pretrained.length import fixed_length
from fewbench_pretrained.logistic import LogisticRegression
from fewbench_pretrained.timm_backbone import TimmBackbone

# Lengths, penalties and scales were chosen on validation classes: see docs/methods/pretrained.md.
PROTOTYPES = Method(
    title="Nearest class mean",
    recipe={
        "backbone": "timm",
        "wrappers": [{"name": "fixed-length", "length": 4.0}],
        "head": None,
        "rule": "prototypes",
        "frozen": ["*"],
        "statistics": "running",
        "train": {"iterations": 0, "statistics": "running"},
    },
)
RIDGE = Method(
    title="Ridge regression",
    extends="pretrained-prototypes",
    recipe={"rule": {"name": "ridge", "penalty": 0.2, "scale": 10.0}},
)
LOGISTIC = Method(
    title="Logistic regression",
    extends="pretrained-prototypes",
    recipe={"rule": "logistic", "steps": 50},
)


@hookimpl
def fewbench_backbones() -> dict[str, Callable[..., nn.Module]]:
    return {"timm": TimmBackbone}


@hookimpl
def fewbench_wrappers() -> dict[str, Callable[..., Network]]:
    return {"fixed-length": fixed_length}


@hookimpl
def fewbench_rules() -> dict[str, Callable[..., Rule]]:
    return {"logistic": LogisticRegression}


@hookimpl
def fewbench_methods() -> dict[str, Method]:
    return {
        "pretrained-prototypes": PROTOTYPES,
        "pretrained-ridge": RIDGE,
        "pretrained-logistic": LOGISTIC,
    }

"""Methods that train a backbone by plain classification, and meta-learn nothing."""

from collections.abc import Callable

from fewbench import Method, Network, Rule, Update, Variant, hookimpl
from fewbench_metric.recipes import CONV4
from fewbench_transfer.center_crop import center_crop
from fewbench_transfer.cosine import cosine_head
from fewbench_transfer.fine_tuning import NewHead
from fewbench_transfer.momentum import Momentum
from fewbench_transfer.simpleshot import CenteredPrototypes

BASELINE = Method(
    title="Baseline",
    recipe={
        "backbone": CONV4,
        "pretrain": {
            "iterations": 960_000,  # 400 epochs of miniImageNet
            "batch": 16,
            "wrappers": ["fan-out-init", "imagenet-normalization"],
            "augmentations": ["resized-crop", "color-jitter", "flip"],
        },
        "wrappers": ["imagenet-normalization", "center-crop"],
        "rule": {"name": "new-head", "batch": 4},
        "updates": [
            {"name": "momentum", "momentum": 0.9, "dampening": 0.9, "weight_decay": 1e-3},
            {"name": "sgd", "lr": 0.01},
        ],
        "adapted": ["head.*"],
        "steps": 100,
        "statistics": "running",
        "train": {"iterations": 0},
    },
    variants=[
        Variant(
            dataset="omniglot*",
            recipe={
                "pretrain": {
                    "iterations": 25_700,
                    "wrappers": ["fan-out-init", "center-crop"],
                    "augmentations": [],
                }
            },
        )
    ],
)

BASELINE_PLUS_PLUS = Method(
    title="Baseline++",
    extends="baseline",
    recipe={
        "pretrain": {"wrappers": ["fan-out-init", "imagenet-normalization", "cosine-head"]},
        "wrappers": ["imagenet-normalization", "center-crop", "cosine-head"],
    },
    variants=[
        Variant(
            dataset="omniglot*",
            # A softmax over so many classes needs a wider range of logits.
            recipe={
                "pretrain": {
                    "wrappers": [
                        "fan-out-init",
                        "center-crop",
                        {"name": "cosine-head", "scale": 10},
                    ]
                }
            },
        )
    ],
)

SIMPLESHOT = Method(
    title="SimpleShot",
    recipe={
        "backbone": CONV4,
        "pretrain": {
            "iterations": 13_500,  # 90 epochs of miniImageNet
            "batch": 256,
            "optimizer": "sgd",
            "lr": 0.1,
            "momentum": 0.9,
            "weight_decay": 1e-4,
            "schedule": {"shape": "steps", "steps": [[45 / 90, 0.1], [67 / 90, 0.01]]},
            "wrappers": ["imagenet-normalization"],
            "augmentations": ["resized-crop", "flip"],
        },
        "wrappers": ["imagenet-normalization", {"name": "center-crop", "enlarge": 256 / 224}],
        "head": None,
        "rule": "centered-prototypes",
        "frozen": ["*"],
        "statistics": "running",
        # These episodes only measure the mean feature, on about one epoch's worth of queries.
        "train": {
            "iterations": 500,
            "meta_batch": 1,
            "ways": 20,
            "shots": 1,
            "queries": 4,
            "statistics": "running",
        },
    },
    variants=[
        Variant(dataset="omniglot*", recipe={"pretrain": {"augmentations": []}, "wrappers": []})
    ],
)


@hookimpl
def fewbench_wrappers() -> dict[str, Callable[..., Network]]:
    return {"cosine-head": cosine_head, "center-crop": center_crop}


@hookimpl
def fewbench_rules() -> dict[str, Callable[..., Rule]]:
    return {"new-head": NewHead, "centered-prototypes": CenteredPrototypes}


@hookimpl
def fewbench_updates() -> dict[str, Callable[..., Update]]:
    return {"momentum": Momentum}


@hookimpl
def fewbench_methods() -> dict[str, Method]:
    return {"baseline": BASELINE, "baseline++": BASELINE_PLUS_PLUS, "simpleshot": SIMPLESHOT}

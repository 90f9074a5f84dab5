"""Methods that learn where and how far MAML adapts, with the settings of their releases.

MT-net (Lee and Choi 2018), L2F (Baik, Hong and Lee 2020) and ALFA (Baik, Choi, Choi, Kim and
Lee 2020).
"""

from collections.abc import Callable

from fewbench import Method, Network, Rule, Update, Variant, hookimpl
from fewbench_conditioned.alfa import GeneratedRates
from fewbench_conditioned.l2f import AttenuatedGradient
from fewbench_conditioned.mt_net import Masks, transformations

MT_NET = Method(
    title="MT-net",
    extends="maml",
    recipe={"wrappers": ["transformations"], "updates": ["masks", "sgd"], "test_steps": 10},
    variants=[Variant(dataset="omniglot*", recipe={"steps": 1, "train": {"iterations": 40_000}})],
)

# The releases of L2F and ALFA share their networks.
TORCH_NORM = {"norm_scale": True, "norm_eps": 1e-5}
CONV4 = {"name": "conv4", "filters": 48, "leak": 0.01, **TORCH_NORM}
ON_RESNET12 = {
    "backbone": {
        "name": "resnet12",
        "downsample": "pool-same",
        "halving": 3,
        "shortcut": "normalized",
        "leak": 0.0,
        "bias": False,
        **TORCH_NORM,
    },
    "adapted": ["block*.conv*.weight", "block*.shortcut.weight", "head.weight", "head.bias"],
    "frozen": [],
}

L2F = Method(
    title="L2F",
    recipe={
        "backbone": CONV4,
        "wrappers": ["imagenet-normalization"],
        "rule": "attenuated-gradient",
        "updates": [{"name": "first-order", "until": 11 / 60}, {"name": "sgd", "lr": 0.01}],
        "adapted": ["conv*.weight", "head.weight", "head.bias"],
        "frozen": ["conv*.bias"],  # at zero, as the release has none
        "steps": 5,
        "train": {"iterations": 30_000, "meta_batch": 2, "keep": 3},
    },
    variants=[
        Variant(shots=1, recipe={"train": {"meta_batch": 4}}),
        # The release clips the sum over the meta-batch at 10.
        Variant(dataset="*imagenet*", recipe={"train": {"clip": 10 / 2}}),
        Variant(dataset="*imagenet*", shots=1, recipe={"train": {"clip": 10 / 4}}),
    ],
)

L2F_RESNET12 = Method(
    title="L2F, ResNet-12",
    extends="l2f",
    recipe={**ON_RESNET12, "train": {"meta_batch": 1}},
    variants=[Variant(dataset="*imagenet*", recipe={"train": {"clip": 10}})],
)

ALFA = Method(
    title="ALFA",
    recipe={
        "backbone": CONV4,
        "wrappers": ["imagenet-normalization"],
        "rule": "gradient",
        "updates": ["generated-rates"],
        "adapted": ["conv*.weight", "conv*.bias", "head.weight", "head.bias"],
        "steps": 5,
        "train": {"iterations": 50_000, "meta_batch": 2, "keep": 5},
    },
    variants=[Variant(shots=1, recipe={"train": {"meta_batch": 4}})],
)

ALFA_RESNET12 = Method(title="ALFA, ResNet-12", extends="alfa", recipe=ON_RESNET12)


@hookimpl
def fewbench_wrappers() -> dict[str, Callable[..., Network]]:
    return {"transformations": transformations}


@hookimpl
def fewbench_rules() -> dict[str, Callable[..., Rule]]:
    return {"attenuated-gradient": AttenuatedGradient}


@hookimpl
def fewbench_updates() -> dict[str, Callable[..., Update]]:
    return {"masks": Masks, "generated-rates": GeneratedRates}


@hookimpl
def fewbench_methods() -> dict[str, Method]:
    return {
        "mt-net": MT_NET,
        "l2f": L2F,
        "l2f-resnet12": L2F_RESNET12,
        "alfa": ALFA,
        "alfa-resnet12": ALFA_RESNET12,
    }

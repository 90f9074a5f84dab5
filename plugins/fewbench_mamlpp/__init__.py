"""MAML++ (Antoniou, Edwards and Storkey 2019), as its release stood in November 2018."""

from collections.abc import Callable

from fewbench import Combiner, Method, Network, Update, Variant, hookimpl
from fewbench_mamlpp.multi_step import MultiStep
from fewbench_mamlpp.norm import per_step_norm
from fewbench_mamlpp.updates import FirstOrder, LearnedRates

MAMLPP = Method(
    title="MAML++",
    recipe={
        "backbone": {"name": "conv4", "filters": 48, "norm_eps": 1e-5, "leak": 0.01},
        "wrappers": ["imagenet-normalization", "per-step-norm"],
        "rule": "gradient",
        "updates": [{"name": "first-order", "until": 0.11}, "learned-rates"],
        "combiner": "multi-step",
        "adapted": ["conv*.weight", "conv*.bias", "head.weight", "head.bias"],
        "steps": 5,
        # Off Omniglot, the release's cosine ends at the rate where it starts.
        "train": {"iterations": 50_000, "meta_batch": 2, "clip": 10, "keep": 3},
    },
    variants=[
        Variant(shots=1, recipe={"train": {"meta_batch": 4}}),
        Variant(
            dataset="omniglot*",
            recipe={
                "backbone": {"filters": 64},
                "updates": {"learned-rates": {"lr": 0.1}},
                "combiner": {"epochs": 10},
                "train": {
                    "meta_batch": 8,
                    "clip": None,
                    "schedule": {"shape": "cosine", "floor": 0.01},
                },
            },
        ),
    ],
)


@hookimpl
def fewbench_wrappers() -> dict[str, Callable[..., Network]]:
    return {"per-step-norm": per_step_norm}


@hookimpl
def fewbench_updates() -> dict[str, Callable[..., Update]]:
    return {"first-order": FirstOrder, "learned-rates": LearnedRates}


@hookimpl
def fewbench_combiners() -> dict[str, Callable[..., Combiner]]:
    return {"multi-step": MultiStep}


@hookimpl
def fewbench_methods() -> dict[str, Method]:
    return {"maml++": MAMLPP}

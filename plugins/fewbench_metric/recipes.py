"""Each method's published settings. docs/methods/metric.md gives their sources."""

from typing import Any

from fewbench import Method, Variant

CONV4 = {"name": "conv4", "filters": 64, "norm_scale": True, "norm_eps": 1e-5, "init": "torch"}

PROTONET = Method(
    title="Prototypical Networks",
    recipe={
        "backbone": CONV4,
        "head": None,
        "rule": "prototypes",
        "statistics": "running",
        "train": {
            "iterations": 20_000,
            "meta_batch": 1,
            "ways": 20,
            "statistics": "episode",
            "schedule": {"shape": "halving", "periods": 10},
        },
    },
    variants=[
        Variant(shots=1, recipe={"train": {"ways": 30}}),
        Variant(dataset="omniglot*", recipe={"train": {"ways": 60, "queries": 5}}),
    ],
)

MATCHINGNET = Method(
    title="Matching Networks",
    recipe={
        "backbone": CONV4 | {"norm_eps": 1e-3, "dropout": 0.1},
        "head": None,
        "rule": "full-context-matching",
        "statistics": "running",
        "train": {
            "iterations": 75_000,
            "meta_batch": 1,
            "lr": 1e-4,
            "clip_norm": 0.25,
            "norm_groups": [["rule.support_*"], ["rule.reader.*"]],
        },
    },
    variants=[
        Variant(
            dataset="omniglot*",
            recipe={
                "rule": "matching",
                "train": {"queries": 15, "clip_norm": None, "norm_groups": [["*"]]},
            },
        )
    ],
)

RELATIONNET = Method(
    title="Relation Network",
    recipe={
        "backbone": CONV4 | {"halving": 2, "unpadded": 2},
        "head": None,
        "wrappers": ["fan-out-init"],
        "rule": "relation",
        "combiner": "squared-error",
        "train": {
            "iterations": 500_000,
            "meta_batch": 1,
            "schedule": {"shape": "halving", "periods": 5},
            "clip_norm": 0.5,
            "norm_groups": [["*", "!rule.*"], ["rule.*"]],
        },
    },
    variants=[
        Variant(shots=1, recipe={"train": {"queries": 15}}),
        Variant(shots=5, recipe={"train": {"queries": 10}}),
        Variant(
            dataset="omniglot*",
            recipe={"train": {"iterations": 1_000_000, "schedule": {"periods": 10}}},
        ),
        *(
            Variant({"train": {"queries": queries}}, "omniglot*", ways, shots)
            for ways, shots, queries in [(5, 1, 19), (5, 5, 15), (20, 1, 10), (20, 5, 5)]
        ),
    ],
)


def _tadam_length(iterations: int) -> dict[str, Any]:
    """The rate falls tenfold at half way, and twice more, 2,500 iterations apart."""
    steps = [[0.5 + drop * 2_500 / iterations, f] for drop, f in enumerate([0.1, 0.01, 0.001])]
    return {"iterations": iterations, "schedule": {"shape": "steps", "steps": steps}}


TADAM = Method(
    title="TADAM",
    recipe={
        "backbone": {
            "name": "resnet12",
            "downsample": "pool-same",
            "halving": 3,
            "shortcut": "normalized",
            "activation": "swish",
            "bias": False,
            "norm_scale": True,
        },
        "head": None,
        "wrappers": [{"name": "fan-out-init", "gain": 0.2}, "film"],
        "rule": "conditioned-prototypes",
        "adapted": ["*.film_*"],
        "extensions": ["co-training"],
        "statistics": "running",
        "train": {
            **_tadam_length(30_000),
            "meta_batch": 2,
            "queries": 6,
            "optimizer": "sgd",
            "lr": 0.1,
            "momentum": 0.9,
            "weight_decay": 5e-4,
            "decayed": ["*.weight", "!*norm*", "!rule.classifier.*"],
            "clip_norm": 1.0,
            "norm_groups": None,
        },
    },
    variants=[
        Variant(shots=1, recipe={"rule": {"scale": 1.0}, "train": {"meta_batch": 5, "queries": 2}}),
        Variant(
            shots=10, recipe={"rule": {"scale": 10.0}, "train": {"meta_batch": 1, "queries": 13}}
        ),
        Variant(dataset="fc100", recipe={"rule": {"scale": 5.0}, "train": _tadam_length(10_000)}),
        Variant(dataset="fc100", shots=1, recipe={"rule": {"scale": 2.0}}),
    ],
)

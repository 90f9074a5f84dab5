"""The recipes. docs/methods/gradient.md gives each setting's source."""

from fewbench import Method, Variant

FOMAML = Method(
    title="First-order MAML", extends="maml", recipe={"updates": ["first-order", "sgd"]}
)

ANIL = Method(
    title="ANIL",
    extends="maml",
    recipe={"adapted": ["head.weight", "head.bias"], "train": {"iterations": 30_000}},
)

META_SGD = Method(
    title="Meta-SGD",
    extends="maml",
    recipe={"updates": ["weight-rates"], "adapted": ["*"], "steps": 1, "test_steps": 1},
    variants=[
        Variant(
            dataset="omniglot*",
            recipe={
                "backbone": "conv4-dense",
                "head": "xavier",
                "updates": {"weight-rates": {"lr": 0.1}},
                "train": {"shots": 1},
            },
        ),
        *(
            Variant(dataset=dataset, shots=5, recipe={"train": {"meta_batch": 2}})
            for dataset in ("miniimagenet", "fc100")
        ),
    ],
)

IMAML = Method(
    title="iMAML",
    recipe={
        "backbone": {"name": "conv4", "norm_scale": True, "norm_eps": 1e-5},
        "wrappers": ["scaled-xavier"],
        "rule": {
            "name": "implicit-gradient",
            "strength": 0.5,
            "proximal": "once",
            "damping": 1.0,
            "strength_damping": 10.0,
        },
        "updates": [{"name": "sgd", "lr": 0.05}],
        "adapted": ["*"],
        "steps": 10,
        "train": {"iterations": 60_000, "meta_batch": 4, "eps": 1e-3},
    },
    variants=[
        Variant(
            dataset="omniglot*",
            recipe={
                "backbone": {"filters": 64, "downsample": "stride"},
                "rule": {"strength": 2.0},
                "updates": {"sgd": {"lr": 0.1}},
                "steps": 16,
                "train": {"iterations": 20_000, "meta_batch": 32},
            },
        ),
        Variant(dataset="omniglot*", ways=20, recipe={"steps": 25}),
    ],
)

BILEVEL = Method(
    title="Bilevel",
    recipe={
        "backbone": {
            "name": "resnet12",
            "widths": [64, 96, 128, 256],
            "downsample": "pool-same",
            "bias": False,
        },
        "wrappers": ["wide-projection", "zero-head"],
        "rule": "gradient",
        "updates": ["shared-rate"],
        "adapted": ["head.weight", "head.bias"],
        "frozen": ["*shortcut*", "*norm*"],  # the release leaves these out of its hyperparameters
        "steps": 5,
        "train": {
            "iterations": 50_000,
            "meta_batch": 2,
            "schedule": {"shape": "linear", "floor": 2 / 3},  # for 1 / (1 + iteration / 100,000)
        },
    },
    variants=[
        Variant(shots=1, recipe={"train": {"meta_batch": 4}}),
        Variant(
            dataset="omniglot*",
            recipe={
                "backbone": {"name": "conv4", "filters": 64, "downsample": "stride"},
                "wrappers": ["zero-head"],
                "frozen": [],
                "train": {"meta_batch": 32, "queries": 15},
            },
        ),
        Variant(dataset="omniglot*", ways=20, recipe={"train": {"meta_batch": 16}}),
    ],
)

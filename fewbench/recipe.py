"""What a method's recipe may say. docs/suites.md describes each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fewbench.validation import Schema

Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
Rate = Annotated[float, Field(ge=0)]

Reduction = Literal["mean", "sum", "per-shot"]
"""How a loss is reduced over examples. `per-shot` is the sum divided by the shots."""

Statistics = Literal["queries", "episode", "support", "running"]
"""Where batch norm takes the statistics for the queries."""

Precision = Literal["float32", "tf32", "bfloat16"]
"""Of convolutions. Weights, statistics and the optimiser are always float32."""


class PartChoice(BaseModel):
    """A registered part, and its options."""

    model_config = ConfigDict(extra="allow", strict=True, frozen=True)

    name: str

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


class Schedule(Schema):
    """How the outer rates fall. It spans the run, so it scales with the budget."""

    shape: Literal["constant", "linear", "cosine", "halving", "steps"] = "constant"
    periods: Positive = 1
    floor: Annotated[float, Field(ge=0, le=1)] = 0.0
    steps: list[Annotated[list[Rate], Field(min_length=2, max_length=2)]] = []
    """Pairs: a fraction of the run, and the factor on the rate from there on."""


def _without_nulls(rates: Any) -> Any:
    """Mappings merge, so null is how a row drops an entry of its method's."""
    return {k: v for k, v in rates.items() if v is not None} if isinstance(rates, dict) else rates


class Optimization(Schema):
    optimizer: Literal["adam", "sgd"] = "adam"
    lr: Rate = 1e-3
    schedule: Schedule = Schedule()
    eps: Annotated[float, Field(gt=0)] = 1e-8
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    nesterov: bool = False
    weight_decay: Rate = 0.0
    decayed: list[str] = ["*"]
    clip: Annotated[float, Field(gt=0)] | None = None
    clip_norm: Annotated[float, Field(gt=0)] | None = None
    norm_groups: list[list[str]] | None = [["*"]]
    """None makes each tensor a group."""

    @model_validator(mode="after")
    def _momentum_is_sgds(self) -> Self:
        if (self.momentum and self.optimizer != "sgd") or (self.nesterov and not self.momentum):
            raise ValueError("`momentum` is for `optimizer: sgd`, and `nesterov` needs it")
        return self


class Training(Optimization):
    iterations: Count = 60_000
    meta_batch: Positive = 4
    ways: Annotated[int, Field(ge=2)] | None = None
    shots: Positive | None = None
    queries: Positive | None = None
    statistics: Statistics = "queries"
    reduction: Reduction = "mean"
    lrs: Annotated[dict[str, Rate], BeforeValidator(_without_nulls)] = {}
    keep: Positive = 1


class Pretraining(Optimization):
    """Plain classification of all the training classes, by the backbone and a head."""

    iterations: Positive = 10_000
    batch: Annotated[int, Field(ge=2)] = 64
    wrappers: list[PartChoice] = []
    augmentations: list[PartChoice] = []
    frozen: list[str] = []


class Inheritance(Schema):
    """Parameters that start from another row's trained values."""

    row: str
    names: Annotated[list[str], Field(min_length=1)]


class Recipe(Schema):
    backbone: PartChoice
    head: Literal["xavier", "normal"] | None = "xavier"
    wrappers: list[PartChoice] = []
    rule: PartChoice | None
    updates: list[PartChoice] = []
    combiner: PartChoice | None = None
    augmentations: list[PartChoice] = []
    extensions: list[PartChoice] = []
    steps: Count = 0
    test_steps: Count | None = None
    adapted: list[str] = []
    frozen: list[str] = []
    statistics: Statistics = "queries"
    test_statistics: Statistics | None = None
    image_size: Annotated[int, Field(gt=0, le=1024)] | None = None
    precision: Precision = "float32"
    pretrain: Pretraining | None = None
    inherit: Inheritance | None = None
    train: Training = Training()

    def parts(self) -> list[tuple[str, PartChoice]]:
        """Every part that the recipe names, with its kind."""
        single = [(key, getattr(self, key)) for key in SINGLE_PARTS if getattr(self, key)]
        return single + [
            (kind, part) for key, kind in CHAINS.items() for part in getattr(self, key)
        ]

    def value_at(self, dotted: str) -> Any:
        """What `--set` would change under that key, or None."""
        value: Any = self.model_dump()
        for key in dotted.split("."):
            if isinstance(value, list):
                value = {part["name"]: part for part in value if isinstance(part, dict)}
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def trains(self) -> bool:
        """Whether its weights depend on the dataset."""
        return bool(self.train.iterations or self.pretrain or self.inherit)

    @property
    def backbone_name(self) -> str:
        """A backbone that loads many networks goes by its `model` option."""
        return str(self.backbone.options.get("model", self.backbone.name))

    @property
    def tested_statistics(self) -> Statistics:
        return self.test_statistics or self.statistics

    @property
    def tested_steps(self) -> int:
        return self.steps if self.test_steps is None else self.test_steps

    @property
    def inductive_statistics(self) -> Statistics:
        """Those under which an answer does not depend on the other queries."""
        return "support" if self.transductive else self.tested_statistics

    @property
    def transductive(self) -> bool:
        return self.tested_statistics in ("queries", "episode")


SINGLE_PARTS = ("backbone", "rule", "combiner")
CHAINS = {
    "wrappers": "wrapper",
    "updates": "update",
    "augmentations": "augmentation",
    "extensions": "extension",
}

"""What a suite file may say. docs/suites.md describes each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fewbench.recipe import Count, Positive
from fewbench.validation import Schema

MAX_SEEDS = 100
MAX_EPISODES = 1_000_000

Text = Annotated[str, BeforeValidator(lambda x: str(x) if type(x) in (int, float) else x)]
EpisodeCount = Annotated[int, Field(ge=2, le=MAX_EPISODES)]
Changes = Annotated[dict[str, Any], BeforeValidator(lambda x: {} if x is None else x)]


class Column(Schema):
    ways: Annotated[int, Field(ge=2)]
    shots: Positive
    queries: Positive = 15
    dataset: Text | None = None
    classes: Literal["test", "all"] = "test"
    title: Text | None = None
    recipe: Changes = {}


class Row(Schema):
    """A row's own keys. Its others are changes to the recipe."""

    method: Text | None = None
    title: Text | None = None
    columns: dict[str, Changes] = {}


class Budget(Schema):
    iterations: Count | None = None
    pretrain_iterations: Positive | None = None
    episodes: EpisodeCount = 600
    validation_episodes: EpisodeCount = 600
    validate_every: Positive = 500
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)] = 1
    recipe: Changes = {}
    backbones: dict[str, Changes] = {}
    """Options, for the rows that have that backbone."""


class TableRow(Schema):
    row: Text | None = None
    """None for a row that is published only."""
    title: Text | None = None
    backbone: Text | None = None
    published: dict[str, Text] = {}
    note: Text | None = None


def entry_by_name(entry: Any) -> Any:
    return {"row": entry} if isinstance(entry, str) else entry


class Table(Schema):
    title: Text
    source: Text | None = None
    columns: list[Text] | None = None
    rows: list[Annotated[TableRow, BeforeValidator(entry_by_name)]]
    show: Literal["accuracy", "time", "parameters"] = "accuracy"
    count: list[str] = ["*"]
    """Patterns: the parameters that `show: parameters` counts."""
    ranked: bool = True
    note: Text | None = None


class Figure(Schema):
    title: Text
    rows: Annotated[list[Text], Field(min_length=1)]
    columns: list[Text] | None = None
    curves: str | None = None
    against: str | None = None
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @model_validator(mode="after")
    def _plots_one_thing(self) -> Self:
        if (self.curves is None) == (self.against is None):
            raise ValueError("a figure needs either `curves` or `against`")
        return self


def rows_by_name(rows: Any) -> Any:
    if isinstance(rows, list) and all(isinstance(row, str) for row in rows):
        return {row: {} for row in rows}
    return rows


class Kept(Schema):
    """Globs on what a suite takes over from the one that it extends."""

    rows: list[Text] = ["*"]
    columns: list[Text] = ["*"]


class Suite(Schema):
    extends: Text | None = None
    keep: Kept = Kept()
    title: Text | None = None
    dataset: Text | None = None
    episode_seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    columns: Annotated[dict[str, Column], Field(min_length=1)]
    rows: Annotated[dict[str, Changes], BeforeValidator(rows_by_name), Field(min_length=1)]
    budgets: Annotated[dict[str, Budget], Field(min_length=1)] = {"paper": Budget()}
    tables: list[Table] = []
    figures: list[Figure] = []

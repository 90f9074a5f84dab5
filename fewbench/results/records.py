"""A record: all that is kept of one measured cell. docs/results.md describes the format."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from fewbench.recipe import Recipe

VALIDATION_CURVE = "validation accuracy"


class Curve(BaseModel):
    iterations: list[int] = []
    values: list[float] = []

    def add(self, iteration: int, value: float) -> None:
        self.iterations.append(iteration)
        self.values.append(float(f"{value:.5g}"))


class Trial(BaseModel):
    """One candidate of a search."""

    choice: dict[str, Any]
    validation_accuracy: float | None
    """None if it diverged."""


def best_trial(trials: list[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.validation_accuracy or 0)


class Timings(BaseModel):
    seconds_per_iteration: float | None = None
    """The steady rate: a median, with sampling and the optimiser, without validation."""
    preparation_seconds: float = 0.0
    """Compiling, and checking the compiled code."""
    pretraining_seconds: float = 0.0
    training_seconds: float = 0.0
    validation_seconds: float = 0.0
    test_seconds: float = 0.0


class OutsideData(BaseModel):
    """What a pretrained backbone saw before it came here."""

    name: str
    test_classes: int
    shared_classes: int | None
    """Test classes that it holds too, going by their names. None if its classes are unknown."""


class BudgetUsed(BaseModel):
    """What the options cannot tell: whether a recipe had its own iterations, or everyone's."""

    model_config = ConfigDict(frozen=True)

    name: str
    iterations: int | None
    """None if each recipe has its own."""
    overrides: tuple[str, ...] = ()
    """Those that change training, as they were typed."""


class FirstSeed(BaseModel):
    """The hashes of the same cell with seed 0, and so what its seeds have in common."""

    model_config = ConfigDict(frozen=True)

    identity: str
    key: str


class Record(BaseModel):
    format: Literal[1] = 1
    cell: str
    title: str
    status: Literal["done", "diverged", "failed"]
    message: str = ""
    identity: str
    key: str
    model: str
    first_seed: FirstSeed | None = None
    budget: BudgetUsed | None = None
    options: dict[str, Any]
    fingerprint: str
    transductive: bool
    parameters: int
    outside_data: OutsideData | None = None
    correct: list[int] = []
    correct_alone: list[int] = []
    """For an ensemble, the counts of its best checkpoint."""
    search: list[Trial] = []
    validation_accuracy: float | None = None
    selected: list[int] = []
    curves: dict[str, Curve] = {}
    timings: Timings = Timings()
    compiled: bool = False
    machine: str | None = None
    """The random mark of the installation that ran it."""
    device: str
    threads: int
    versions: dict[str, str]
    finished: datetime

    @property
    def queries(self) -> int:
        """In each episode."""
        return self.options["ways"] * self.options["queries"]

    @property
    def seed(self) -> int:
        return self.options["seed"]

    @property
    def recipe(self) -> Recipe:
        """After a search, the winner's."""
        return Recipe.model_validate(self.options["recipe"])

    @property
    def episode_list(self) -> dict[str, Any]:
        """All that decides the test episodes. A longer test goes further down the same list."""
        given = {k: self.options[k] for k in ("ways", "shots", "queries", "episode_seed")}
        return {
            "dataset": self.options["dataset"],
            "fingerprint": self.fingerprint,
            "classes": "all" if self.options.get("all_classes") else "test",
            **given,
        }

"""A record: all that is kept of one measured cell. docs/results.md describes the format."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel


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


class Record(BaseModel):
    format: Literal[1] = 1
    cell: str
    title: str
    status: Literal["done", "diverged", "failed"]
    message: str = ""
    identity: str
    key: str
    model: str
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
    device: str
    threads: int
    versions: dict[str, str]
    finished: datetime

    @property
    def queries(self) -> int:
        """In each episode."""
        return self.options["ways"] * self.options["queries"]

"""Reads stored files, which may come from anyone, and says what is wrong with a bad one."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fewbench.errors import FewbenchError
from fewbench.recipe import Count, Recipe
from fewbench.results.records import Record

MAX_FILE_BYTES = 50_000_000
MAX_NUMBER = 10**15
"""Of seconds, iterations or anything else that is added up or plotted."""

Size = Annotated[int, Field(gt=0, le=10**6)]


class Damaged(FewbenchError):
    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class _Options(BaseModel):
    """Those that results rely on."""

    model_config = ConfigDict(strict=True, defer_build=True)

    dataset: str
    ways: Size
    shots: Size
    queries: Size
    recipe: Recipe
    seed: Count
    episode_seed: Count
    validation_episodes: Count
    validate_every: Count
    episodes: Count


def read[Stored: BaseModel](schema: type[Stored], file: Path) -> Stored:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise _damaged(file, f"it has more than {MAX_FILE_BYTES:,} bytes")
    try:
        return schema.model_validate_json(file.read_bytes())
    except ValidationError as invalid:
        raise _damaged(file, _first_fault(invalid)) from invalid


def read_record(file: Path) -> Record:
    record = read(Record, file)
    try:
        options = _Options.model_validate(record.options)
    except ValidationError as invalid:
        raise _damaged(file, _first_fault(invalid, "options")) from invalid
    if cause := next(_inconsistencies(record, options), None):
        raise _damaged(file, cause)
    return record


def _inconsistencies(record: Record, options: _Options) -> Iterator[str]:
    tested = options.episodes if record.status == "done" else 0
    if tested == 1:
        yield "options.episodes: one episode has no interval"
    for name, counts in (("correct", record.correct), ("correct_alone", record.correct_alone)):
        if len(counts) != tested and (counts or name == "correct"):
            yield f"{name}: {len(counts):,} counts for {tested:,} test episodes"
        if counts and not 0 <= min(counts) <= max(counts) <= record.queries:
            yield f"{name}: an episode has 0 to {record.queries} right answers"
    if record.transductive != options.recipe.transductive:
        yield "transductive: the recipe says otherwise"
    for name, curve in record.curves.items():
        whole = len(curve.iterations) == len(curve.values) and all(map(math.isfinite, curve.values))
        if not whole or max(map(abs, curve.iterations), default=0) > MAX_NUMBER:
            yield f"curves.{name}: expected one finite value for each iteration"
    for name, number in (*record.timings, ("parameters", record.parameters)):
        if not 0 <= (number or 0) <= MAX_NUMBER:
            yield f"{name}: it cannot be {number}"
    if record.finished.tzinfo is None:
        yield "finished: it has no time zone"


def _first_fault(invalid: ValidationError, *within: str) -> str:
    error = invalid.errors()[0]
    place = ".".join(map(str, [*within, *error["loc"]]))
    return f"{place}: {error['msg']}" if place else error["msg"]


def _damaged(file: Path, cause: str) -> Damaged:
    return Damaged(
        f"{file}: damaged, or from a newer fewbench ({cause}); restore it or move it away", cause
    )

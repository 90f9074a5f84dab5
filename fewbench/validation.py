"""Checks users' data against a schema, and says where in their file a fault lies."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from fewbench.errors import FewbenchError, unknown

KeyPath = Sequence[str | int]


class Invalid(FewbenchError):
    def __init__(self, message: str, path: KeyPath = (), value: Any = None) -> None:
        super().__init__(message)
        self.path, self.value = path, value


class Placed(str):
    """A key or a word that remembers where it was written, through every merge."""

    place: str

    def __new__(cls, text: str, place: str = "") -> Self:
        placed = super().__new__(cls, text)
        placed.place = place
        return placed


class Schema(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                context = {"key": key, "message": unknown("key", key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "{message}", context)
        return data


def validate[SchemaT: BaseModel](
    schema: type[SchemaT], data: Any, place: str, prefix: KeyPath = ()
) -> SchemaT:
    """`place` is for faults in data that does not know its own; `prefix` leads to `data`."""
    try:
        return schema.model_validate(data)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    path, cause = list(error["loc"]), error["msg"].removeprefix("Value error, ")
    where = place_of(data, path, place)
    if error["type"] == "unknown_key":
        where = getattr(error["ctx"]["key"], "place", where)
    elif error["type"] == "missing":
        cause = f"the key '{path.pop()}' is missing"
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"expected keys with values, not {_shown(error['input'])}"
    elif error["type"] != "value_error":
        cause = f"{cause.replace('Input should be', 'expected')}, not {_shown(error['input'])}"
    dotted = ".".join(map(str, [*prefix, *path]))
    message = f"{where}: {dotted}: {cause}" if dotted else f"{where}: {cause}"
    raise Invalid(message, [*prefix, *path], error["input"])


def place_of(data: Any, path: KeyPath, default: str) -> str:
    """The place of the deepest key or word along `path` that has one."""
    place = default
    for step in path:
        if isinstance(data, dict) and step in data:
            place = getattr(next(key for key in data if key == step), "place", place)
        elif not (isinstance(data, list) and isinstance(step, int)):
            break
        data = data[step]
        place = getattr(data, "place", place)
    return place


def _shown(value: object) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."

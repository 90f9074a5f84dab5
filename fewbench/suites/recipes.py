"""Resolves a method, and the changes laid over it, into one complete and checked recipe."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from pydantic import create_model

from fewbench.contracts.methods import Method
from fewbench.data.episodes import Shape
from fewbench.errors import FewbenchError, blamed_on, unknown
from fewbench.recipe import CHAINS, SINGLE_PARTS, Recipe
from fewbench.registry import Registry
from fewbench.suites.search import Choice, candidates
from fewbench.validation import Schema, place_of, validate

Layer = Mapping[str, Any]


def method_layers(name: str, dataset: str, shape: Shape, registry: Registry) -> Iterator[Layer]:
    method: Method = registry.get("method", name)
    if method.extends:
        yield from method_layers(method.extends, dataset, shape, registry)
    yield method.recipe
    for variant in method.variants:
        fits = variant.ways in (None, shape.ways) and variant.shots in (None, shape.shots)
        if fits and fnmatchcase(dataset, variant.dataset):
            yield variant.recipe


def resolve(layers: Iterable[Layer], registry: Registry, place: str) -> list[tuple[Choice, Recipe]]:
    """More than one recipe comes of a search."""
    complete = partial(_complete_recipe, registry=registry, place=place)
    return candidates(merge_layers(layers, place), complete, place)


def merge_layers(layers: Iterable[Layer], place: str) -> dict[str, Any]:
    """Later over earlier."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            old = merged.pop(key, None)
            if key in SINGLE_PARTS:
                merged[key] = _merge_part(old, value)
            elif key in CHAINS:
                merged[key] = _merge_chain(old, value, place_of(layer, [key], place))
            elif key == "pretrain" and isinstance(value, Mapping):  # it has chains of its own
                merged[key] = merge_layers([old if isinstance(old, Mapping) else {}, value], place)
            else:
                merged[key] = merge(old, value)
    return merged


def _complete_recipe(merged: dict[str, Any], registry: Registry, place: str) -> Recipe:
    validate(Recipe, merged, place)
    return validate(Recipe, _complete_parts(merged, registry, place), place)


def _complete_parts(
    merged: dict[str, Any], registry: Registry, place: str, *path: str
) -> dict[str, Any]:
    """Give every option of every part its value."""
    merged = merged.copy()
    for key in filter(merged.get, SINGLE_PARTS):
        merged[key] = _complete(key, merged[key], registry, place_of(merged, [key], place), key)
    for key in filter(merged.get, CHAINS):
        where = place_of(merged, [key], place)
        merged[key] = [_complete(CHAINS[key], p, registry, where, *path, key) for p in merged[key]]
        names = [part["name"] for part in merged[key]]
        if twice := [name for name in names if names.count(name) > 1]:
            raise FewbenchError(f"{where}: {key}: '{twice[0]}' is listed twice")
    if merged.get("pretrain"):
        merged["pretrain"] = _complete_parts(merged["pretrain"], registry, place, "pretrain")
    return merged


def merge(old: Any, new: Any) -> Any:
    """Mappings merge by key, and the newer key is kept for its place; all else is replaced."""
    if not isinstance(new, Mapping):
        return new
    merged = dict(old) if isinstance(old, Mapping) else {}
    for key, value in new.items():
        value = merge(merged.get(key), value)
        merged = {key if other == key else other: kept for other, kept in merged.items()}
        merged[key] = value
    return merged


def _merge_part(old: Any, new: Any) -> Any:
    """A part keeps its options, unless a different part takes its place."""
    new = {"name": new} if isinstance(new, str) else new
    if isinstance(old, dict) and isinstance(new, Mapping):
        return merge(old if new.get("name", old.get("name")) == old.get("name") else {}, new)
    return merge(None, new)


def _merge_chain(old: Any, new: Any, place: str) -> Any:
    """A list says which parts there are; a mapping changes the options of those named."""
    parts = {p.get("name"): p for p in old if isinstance(p, dict)} if isinstance(old, list) else {}
    if isinstance(new, list):
        named = [_merge_part(None, part) for part in new]
        return [
            _merge_part(parts.get(str(part.get("name"))), part) if isinstance(part, dict) else part
            for part in named
        ]
    if not isinstance(new, Mapping):
        return new
    for name in new:
        if name not in parts:
            where = place_of(new, [name], place)
            raise FewbenchError(f"{where}: {unknown('part of this row', name, map(str, parts))}")
    return list(merge(parts, new).values())


def _complete(
    kind: str, part: dict[str, Any], registry: Registry, place: str, *path: str
) -> dict[str, Any]:
    name = part["name"]
    with blamed_on(place_of(part, ["name"], place)):
        factory = registry.get(kind, name)
    given = {option: value for option, value in part.items() if option != "name"}
    options = validate(
        _options_of(factory), given, place, [*path, name] if path[-1] in CHAINS else path
    )
    added = registry.revision(kind, name).added
    idle = {option for option, value in added.items() if getattr(options, option) == value}
    return {"name": str(name), **options.model_dump(mode="json", exclude=idle)}


@cache
def _options_of(factory: Callable[..., Any]) -> type[Schema]:
    fields: dict[str, Any] = {
        name: (
            Any if parameter.annotation is parameter.empty else parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for name, parameter in inspect.signature(factory, eval_str=True).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    return create_model("Options", __base__=Schema, **fields)

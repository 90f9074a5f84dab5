"""Resolves one row, in one column, into a cell."""

from dataclasses import replace
from typing import Any

from fewbench.data.episodes import Shape
from fewbench.errors import unknown
from fewbench.recipe import Recipe
from fewbench.registry import Registry
from fewbench.suites.cell import Cell
from fewbench.suites.recipes import Layer, merge_layers, method_layers, resolve
from fewbench.suites.schema import Row
from fewbench.suites.source import Source
from fewbench.validation import validate


class RowResolver:
    def __init__(self, source: Source, registry: Registry) -> None:
        self._source, self._registry = source, registry

    def cell(
        self, row: str, column: str, *, budgeted: bool = True, heirs: tuple[str, ...] = ()
    ) -> Cell:
        """With seed 0. `heirs` are the rows that are waiting to inherit from this one."""
        source, budget = self._source, self._source.budget
        given = source.suite.columns[column]
        dataset = given.dataset or source.suite.dataset
        if dataset is None:
            raise source.fault(["columns", column], "name a `dataset`, here or for the suite")
        shape, place = Shape(given.ways, given.shots, given.queries), source.place("rows", row)
        title, layers = self._row_layers(row, column, dataset, shape)
        layers += source.layers("columns", column, "recipe")
        all_classes = given.classes == "all"
        if budgeted:
            layers += self._budget_layers(merge_layers([*layers, *source.settings], place))
        candidates = [
            Cell(
                row=str(row),
                column=str(column),
                title=title,
                dataset=str(dataset),
                shape=shape,
                recipe=recipe,
                seed=0,
                episode_seed=source.suite.episode_seed,
                validation_episodes=0 if all_classes else budget.validation_episodes,
                validate_every=budget.validate_every,
                episodes=0 if source.overrides.validate_only else budget.episodes,
                code=self._registry.recipe_code(recipe),
                row_place=place,
                column_place=source.place("columns", column),
                all_classes=all_classes,
                choice=choice,
            )
            for choice, recipe in resolve([*layers, *source.settings], self._registry, place)
        ]
        if all_classes:
            self._check_nothing_is_learned(candidates)
        first, *others = (replace(c, sources=self._sources(c, heirs)) for c in candidates)
        return replace(first, choice={}, search=(first, *others) if others else ())

    def _check_nothing_is_learned(self, candidates: list[Cell]) -> None:
        cell = candidates[0]
        for fault, cause in (
            (cell.recipe.trains, f"{cell.row} would train on the classes that it is tested on"),
            (len(candidates) > 1, f"{cell.row} has no other classes to search its options on"),
            (not cell.episodes, "there are no validation episodes for --validate-only"),
        ):
            if fault:
                path = ["columns", cell.column, "classes"]
                raise self._source.fault(path, f"with `classes: all`, {cause}")

    def _sources(self, cell: Cell, heirs: tuple[str, ...]) -> tuple[Cell, ...]:
        source, recipe, sources = self._source, cell.recipe, []
        if recipe.pretrain:
            sources.append(cell.pretraining(recipe.pretrain, self._registry.recipe_code))
        if recipe.inherit:
            parent, path = recipe.inherit.row, ("rows", cell.row, "inherit", "row")
            source.check_known("row", parent, source.suite.rows, *path)
            if parent in (heirs := (*heirs, cell.row)):
                raise source.fault(
                    path, f"rows inherit in a circle: {' → '.join([*heirs, parent])}"
                )
            trained = self.cell(parent, cell.column, heirs=heirs)
            if trained.search:
                raise source.fault(path, f"cannot inherit from {parent}, which searches options")
            sources.append(replace(trained, episodes=0))
        return tuple(sources)

    def _budget_layers(self, recipe: Layer) -> list[Layer]:
        """A budget shortens the stages that a recipe has, and adds none."""
        source, budget = self._source, self._source.budget
        train, pretrained = recipe.get("train"), isinstance(recipe.get("pretrain"), dict)
        own = train.get("iterations") if isinstance(train, dict) else None
        # A recipe that freezes everything only measures something, and needs no longer for it.
        most = own if isinstance(own, int) and (not own or recipe.get("frozen") == ["*"]) else None
        layers = source.layers("budgets", source.budget_name, "recipe")
        for backbone, options in budget.backbones.items():
            path = ("budgets", source.budget_name, "backbones", backbone)
            source.check_known("backbone", backbone, self._registry.entries["backbone"], *path)
            if isinstance(given := recipe.get("backbone"), dict) and given.get("name") == backbone:
                layers.append({"backbone": options})
        if budget.iterations is not None and (most is None or budget.iterations < most):
            layers.append({"train": {"iterations": budget.iterations}})
        if budget.pretrain_iterations is not None and pretrained:
            layers.append({"pretrain": {"iterations": budget.pretrain_iterations}})
        return layers

    def _row_layers(
        self, row: str, column: str, dataset: str, shape: Shape
    ) -> tuple[str, list[Layer]]:
        source = self._source
        given: dict[str, Any] = source.raw["rows"][row] or {}
        written = source.layers("rows", row)
        for key in given:
            known = [*Row.model_fields, *Recipe.model_fields]
            source.check_known("key", key, known, "rows", row, key)
        own = validate(
            Row, {k: v for k, v in given.items() if k in Row.model_fields}, str(source.path)
        )
        for name in own.columns:
            source.check_known("column", name, source.suite.columns, "rows", row, "columns", name)
        changes: list[Layer] = [
            {key: value for key, value in layer.items() if key not in Row.model_fields}
            for layer in written
        ]
        changes += source.layers("rows", row, "columns", column)
        methods = self._registry.entries["method"]
        if own.method is None and row not in methods and any("rule" in layer for layer in written):
            return own.title or str(row), changes
        name = own.method or row
        if name not in methods:
            cause = f"{unknown('method', name, methods)} (One from a file needs its --plugin.)"
            raise source.fault(["rows", row, "method"], cause)
        title = own.title or (methods[name].value.title if name == row else str(row))
        return title, [*method_layers(name, dataset, shape, self._registry), *changes]

"""Resolves one row, in one column, into a cell."""

from dataclasses import replace
from typing import Any

from fewbench.data.episodes import Shape
from fewbench.errors import blamed_on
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
        title, layers = self._method(row, dataset, shape)
        for generation in source.lineage():
            own = source.written(generation, "rows", row)
            layers += [
                {key: value for key, value in own.items() if key not in Row.model_fields},
                own.get("columns", {}).get(column) or {},
                source.written(generation, "columns", column).get("recipe") or {},
            ]
            if budgeted:
                layers += self._budget_changes(generation, layers, place)
        if budgeted:
            layers += self._budget_lengths(merge_layers([*layers, *source.settings], place))
        all_classes = given.classes == "all"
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

    def _budget_changes(self, generation: Source, layers: list[Layer], place: str) -> list[Layer]:
        source = self._source
        budget = source.written(generation, "budgets", source.budget_name)
        changes = [budget.get("recipe") or {}]
        for backbone, options in budget.get("backbones", {}).items():
            path = ("budgets", source.budget_name, "backbones", backbone)
            generation.check_known("backbone", backbone, self._registry.entries["backbone"], *path)
            given = merge_layers([*layers, *changes], place).get("backbone")
            if isinstance(given, dict) and given.get("name") == backbone:
                changes.append({"backbone": options or {}})
        return changes

    def _budget_lengths(self, recipe: Layer) -> list[Layer]:
        """A budget shortens the stages that a recipe has, and adds none."""
        budget = self._source.budget
        train, pretrained = recipe.get("train"), isinstance(recipe.get("pretrain"), dict)
        own = train.get("iterations") if isinstance(train, dict) else None
        # A recipe that freezes everything only measures something, and needs no longer for it.
        most = own if isinstance(own, int) and (not own or recipe.get("frozen") == ["*"]) else None
        layers: list[Layer] = []
        if budget.iterations is not None and (most is None or budget.iterations < most):
            layers.append({"train": {"iterations": budget.iterations}})
        if budget.pretrain_iterations is not None and pretrained:
            layers.append({"pretrain": {"iterations": budget.pretrain_iterations}})
        return layers

    def _method(self, row: str, dataset: str, shape: Shape) -> tuple[str, list[Layer]]:
        """The row's title, and the recipe that it starts from."""
        source = self._source
        given: dict[str, Any] = source.raw["rows"][row] or {}
        for key in given:
            known = [*Row.model_fields, *Recipe.model_fields]
            source.check_known("key", key, known, "rows", row, key)
        own = validate(
            Row, {k: v for k, v in given.items() if k in Row.model_fields}, str(source.path)
        )
        for name in own.columns:
            source.check_known("column", name, source.suite.columns, "rows", row, "columns", name)
        written = [source.written(generation, "rows", row) for generation in source.lineage()]
        has_rule = any("rule" in changes for changes in written)
        if own.method is None and has_rule and row not in self._registry.entries["method"]:
            return own.title or str(row), []
        name = own.method or row
        with blamed_on(source.place("rows", row, "method")):
            method = self._registry.get("method", name)
        title = own.title or (method.title if name == row else str(row))
        return title, list(method_layers(name, dataset, shape, self._registry))

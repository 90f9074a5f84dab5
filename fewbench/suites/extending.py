"""Lays a suite over the one that it extends.

Recipe changes are not merged here: only with a row's method beneath them do they have a meaning.
`Source.written` finds them in each file.
"""

from collections.abc import Iterator
from typing import Any

from fewbench.patterns import matching
from fewbench.suites.recipes import merge
from fewbench.suites.schema import Kept, entry_by_name, rows_by_name
from fewbench.validation import place_of, validate

Raw = dict[str, Any]
_PROTOCOL = ("ways", "shots", "queries", "dataset", "classes", "recipe")


def dropped(parent: Raw, child: Raw, place: str) -> dict[str, set[str]]:
    """The rows and the columns that `child` does not keep."""
    names = {}
    for kind, globs in validate(Kept, child.get("keep", {}), place, ["keep"]):
        globs = ["*", *globs] if globs and globs[0].startswith("!") else globs
        key = f"{place_of(child, ['keep', kind], place)}: keep.{kind}"
        names[kind] = parent[kind].keys() - matching(globs, parent[kind], key, kind[:-1])
    return names


def extend(parent: Raw, child: Raw, left_out: dict[str, set[str]]) -> Any:
    rows, columns = (_without(parent[kind], *left_out[kind]) for kind in ("rows", "columns"))
    child = child | {key: rows_by_name(value) for key, value in child.items() if key == "rows"}
    base = _only(parent, "dataset", "episode_seed") | {
        "rows": {name: _only(row, "method", "title") for name, row in rows.items()},
        "columns": {name: _without(column, "recipe") for name, column in columns.items()},
        "budgets": {
            name: _without(budget, "recipe", "backbones")
            for name, budget in parent.get("budgets", {"paper": {}}).items()
        },
    }
    if not all(_is_nested(child.get(kind, {})) for kind in ("rows", "columns")):
        return base | child  # for the schema to name the fault
    child = child | {"rows": {name: row or {} for name, row in child.get("rows", {}).items()}}
    suite = merge(base, child)
    changed_rows = {name for name, row in child["rows"].items() if _without(row, "title")}
    changed_rows |= left_out["rows"]
    same_columns = [name for name in columns if _is_unchanged(name, base, suite)]
    for name in columns.keys() - same_columns:
        suite["columns"][name] = _without(suite["columns"][name] or {}, "title") | _only(
            child.get("columns", {}).get(name), "title"
        )
    inherited = {
        "tables": list(_tables(parent, suite, changed_rows, same_columns)),
        "figures": [f for figure in parent.get("figures", ()) if (f := _trimmed(figure, suite))],
    }
    return {key: value for key, value in inherited.items() if key not in child} | suite


def _is_unchanged(column: str, base: Raw, suite: Raw) -> bool:
    before, after = (
        _only(raw, "dataset") | _only(raw["columns"][column], *_PROTOCOL) for raw in (base, suite)
    )
    return before == after


def _tables(
    parent: Raw, suite: Raw, changed_rows: set[str], same_columns: list[str]
) -> Iterator[Raw]:
    """New rows and columns join the accuracy tables. A published figure stays only beside the
    row and the episodes that it was published for."""
    new = {
        kind: [name for name in suite[kind] if name not in parent[kind]]
        for kind in ("rows", "columns")
    }
    for table in parent.get("tables", ()):
        entries = []
        for entry in map(entry_by_name, table["rows"]):
            valid = () if entry.get("row") in changed_rows else same_columns
            published = _only(entry.get("published"), *valid)
            if published or entry.get("row"):
                entries.append(entry | {"published": published})
        table = table | {"rows": entries}
        for kind in ("rows", "columns") if table.get("show", "accuracy") == "accuracy" else ():
            if table.get(kind) is not None:
                table[kind] = [*table[kind], *new[kind]]
        if table := _trimmed(table, suite):
            yield table


def _trimmed(item: Raw, suite: Raw) -> Raw:
    """A table or figure without the rows and columns that were not kept; empty if none is left."""
    names = [entry_by_name(entry).get("row") for entry in item["rows"]]
    rows = [e for e, n in zip(item["rows"], names, strict=True) if n is None or n in suite["rows"]]
    columns = [name for name in item.get("columns") or suite["columns"] if name in suite["columns"]]
    if not (columns and suite["rows"].keys() & names):
        return {}
    return item | {"rows": rows} | ({"columns": columns} if item.get("columns") else {})


def _is_nested(entries: Any) -> bool:
    return isinstance(entries, dict) and all(isinstance(e, dict | None) for e in entries.values())


def _only(mapping: Raw | None, *keys: str) -> Raw:
    return {key: value for key, value in (mapping or {}).items() if key in keys}


def _without(mapping: Raw, *unwanted: str) -> Raw:
    return {key: value for key, value in mapping.items() if key not in unwanted}

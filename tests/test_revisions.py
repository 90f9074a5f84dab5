"""Stored cells stay current from release to release, and from Python to Python."""

import ast
import importlib
import sys
from unittest.mock import patch

import pytest

from fewbench import FewbenchError, hashing
from fewbench.revisions import REVISIONS
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import Overrides, find_suite
from support import REGISTRY

RELEASED_KEYS = {  # as commit c973778 computes them
    "quickstart": {
        "maml": "fe21817bb9725c0a",
        "fbm-maml": "1fa435c7fd8c89ea",
        "lcc": "31e06453932cb206",
        "protonet": "0ecadc6c72c248a2",
    },
    "fc100": {
        "imaml": "0ee5e29659238f0c",
        "fbm-mtl": "34c25df2cd0d0e8b",
        "lcc++": "4c980de62a4c8171",
    },
    "omniglot": {"mt-net": "530863e40bf14e90", "meta-sgd": "f6d29767c7b4c0c5"},
}


def key(suite, row, *settings):
    experiment = Experiment(find_suite(suite), Overrides(settings=settings, rows=[row]), REGISTRY)
    return experiment.cells[row, "5w1s"][0].key("data")


@pytest.mark.parametrize("suite", RELEASED_KEYS)
def test_released_cells_keep_their_keys(suite):
    assert {row: key(suite, row) for row in RELEASED_KEYS[suite]} == RELEASED_KEYS[suite]


def test_a_newer_option_counts_once_it_is_used():
    plain = key("fc100", "mtl")
    assert key("fc100", "mtl", "backbone.downsample=pool") == plain
    assert key("fc100", "mtl", "backbone.halving=3") != plain


def test_no_revision_is_left_over():
    parts = [(k, name) for k in REGISTRY.entries for name in REGISTRY.entries[k]]
    used = [REGISTRY.revision(*part) for part in parts if part[0] not in ("method", "dataset")]
    assert all(revision in used for revision in REVISIONS.values())


def test_a_string_inside_an_f_string_is_hashed_without_its_quotes():
    [statement] = hashing._bindings(b"""x = f"a {', '.join(y)!r:>{n}}" """)["x"]
    assert ast.unparse(statement) == "x = ('a ', (', '.join(y), 114, f'>{n}'))"


def test_a_module_that_was_edited_after_it_was_loaded_is_not_hashed(tmp_path, monkeypatch):
    (file := tmp_path / "edited.py").write_text("def part(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited")
    hashing.note_loaded({"edited"})
    file.write_text("def part(): return 20")
    with pytest.raises(FewbenchError, match="has changed since Python loaded it"):
        hashing.code_digest(module.part, None, {"edited"})
    assert hashing.code_digest(importlib.reload(module).part, None, {"edited"})


def test_a_library_is_no_part_of_a_plugins_code_wherever_it_is_installed(tmp_path, monkeypatch):
    def hash_with(library, helper):
        (folder := tmp_path / f"{library}-{helper}" / "library-1.dist-info").mkdir(parents=True)
        (folder / "RECORD").write_text("library.py,,\n")
        for name, source in {
            "library": f"A = {library}",
            "helper": f"B = {helper}",
            "mine": "from library import A\nfrom helper import B\ndef part(): return A + B",
        }.items():
            (folder.parent / f"{name}.py").write_text(source)
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(folder.parent)
        return hashing.code_digest(importlib.import_module("mine").part, None, {"mine"})

    with patch.dict(sys.modules):
        assert hash_with(1, 1) == hash_with(2, 1) != hash_with(1, 2)

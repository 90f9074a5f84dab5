"""The example package, as an installed plugin and as a lone file."""

import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import torch

import fewbench
from fewbench.registry import Registry
from support import ROOT, make_batch, make_model, make_runner

PACKAGE = ROOT / "examples/fewbench-protomaml"
FILE = PACKAGE / "fewbench_protomaml.py"
ADDED = {"add": "proto-maml", "budget": "smoke", "set": "backbone.filters=4"}


@pytest.fixture
def installed(project, monkeypatch):
    """As pip leaves it, by the package's own pyproject.toml."""
    given = tomllib.loads((PACKAGE / "pyproject.toml").read_text())
    site = project / "site-packages"
    (info := site / "fewbench_protomaml-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {given['project']['name']}\nVersion: 1\n")
    [(name, module)] = given["project"]["entry-points"]["fewbench"].items()
    (info / "entry_points.txt").write_text(f"[fewbench]\n{name} = {module}\n")
    for listed in given["tool"]["setuptools"]["py-modules"]:
        shutil.copy(PACKAGE / f"{listed}.py", site)
    monkeypatch.syspath_prepend(site)
    yield site / FILE.name
    sys.modules.pop(module, None)


def statuses(frame):
    return dict(zip(frame["row"], frame["status"], strict=True))


def test_before_any_step_it_answers_as_the_nearest_class_mean():
    registry, batch = Registry(FILE), make_batch()
    nearest = {"rule": "prototypes", "updates": [], "adapted": []}
    found, expected = (
        make_runner(make_model("proto-maml", {"steps": 0}, changes, registry=registry), False)
        for changes in ({}, nearest)
    )
    torch.testing.assert_close(found.answer(batch).softmax(2), expected.answer(batch).softmax(2))


def test_the_package_and_its_file_share_cells_until_the_file_is_edited(installed, command):
    assert "Proto-MAML" in command("list").out
    done = {"maml": "done", "proto-maml": "done"}
    assert statuses(fewbench.run("suite.yaml", **ADDED)) == done
    for file in (FILE, installed):
        assert statuses(fewbench.report(plugins=file)) == done
    Path(FILE.name).write_text(FILE.read_text().replace("2 * means", "3 * means"))
    assert statuses(fewbench.report(plugins=FILE.name)) == done | {"proto-maml": "stale"}
    noted = command("list", "--plugin", FILE.name).err
    assert "takes the place of the installed plugin fewbench_protomaml" in noted
    assert statuses(fewbench.report()) == done


def test_every_plugin_says_that_it_is_typed():
    packages = [file.parent for file in ROOT.glob("plugins/*/__init__.py")]
    assert [p.name for p in [ROOT / "fewbench", *packages] if not (p / "py.typed").exists()] == []

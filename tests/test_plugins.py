import importlib
from pathlib import Path

import pytest
import torch
from torch import nn

import fewbench
from fewbench.engine.layers import Layers
from fewbench.hashing import code_digest
from fewbench.registry import Registry
from support import make_batch, make_model, make_runner, read_records, relative_error

PLUGIN = """
import torch
from fewbench import Method, Update, hookimpl

RATE = 0.1
UNUSED = 1

class Scale(Update):
    def forward(self, direction, state, weights, context):
        return {name: RATE * value for name, value in direction.items()}, state

@hookimpl
def fewbench_updates():
    return {"scale": Scale}

@hookimpl
def fewbench_methods():
    recipe = {"backbone": {"filters": 4}, "updates": ["scale"], "steps": 1, "test_steps": 1}
    return {"mine": Method("Mine", recipe, extends="maml")}
"""
WITH_MINE = ("suite.yaml", "--plugin", "mine.py", "--add", "mine")


def write_plugin(old="", new=""):
    Path("mine.py").write_text(PLUGIN.replace(old, new))


def test_a_plugin_is_listed_and_ranked_beside_the_shipped_methods(command):
    write_plugin()
    assert "Mine" in command("list", "--plugin", "mine.py").out
    assert command("run", *WITH_MINE).code == 0
    assert {record["title"] for record in read_records()} == {"MAML", "Mine"}


def test_two_plugins_that_claim_one_name_are_both_named(command):
    write_plugin('"mine"', '"maml"')
    result = command("list", "--plugin", "mine.py")
    assert result.code == 1
    assert "fewbench_maml and mine.py both register the method 'maml'" in result.err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import torch", "import absent_module", "No module named 'absent_module'"),
        ("fewbench_updates", "fewbench_update", "unknown hook 'fewbench_update'"),
        ('{"scale": Scale}', "1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_broken_installed_plugin_is_named_and_stops_no_other(
    command, monkeypatch, project, old, new, cause
):
    module = f"broken{len(cause)}"
    Path(f"{module}.py").write_text(PLUGIN.replace(old, new))
    Path("broken-1.dist-info").mkdir()
    Path("broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    Path("broken-1.dist-info/entry_points.txt").write_text(f"[fewbench]\nbroken = {module}\n")
    monkeypatch.syspath_prepend(project)
    result = command("run", "suite.yaml")
    assert result.code == 0
    assert f"plugin {module} failed to load" in result.err
    assert cause in result.err


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("RATE = 0.1", "RATE = 0.25", "stale"),
        ("RATE * value", "RATE * value * 2", "stale"),
        ("UNUSED = 1", "UNUSED = 22", "done"),
        ("(Update):", '(\n    Update  # a comment\n):\n    """And a docstring."""', "done"),
    ],
)
def test_only_the_code_that_a_cell_uses_makes_it_stale(command, old, new, status):
    write_plugin()
    command("run", *WITH_MINE, "--budget", "smoke")
    write_plugin(old, new)
    frame = fewbench.report(plugins=["mine.py"])
    assert dict(zip(frame["row"], frame["status"], strict=True)) == {"maml": "done", "mine": status}
    assert ("stale" in frame.attrs["markdown"]) == (status == "stale")
    again = command("run", *WITH_MINE, "--budget", "smoke")
    assert f"{int(status == 'stale')} of 2 cells to run" in again.err
    assert "stale" not in again.out


def test_code_in_an_imported_module_counts_too(project, monkeypatch):
    monkeypatch.syspath_prepend(project)
    digests = set()
    for name, rate in (("rates_a", 0.1), ("rates_b", 0.2), ("rates_c", 0.1)):
        Path(f"{name}.py").write_text(f"BASE = {rate}\nRATE = 2 * BASE\n")
        write_plugin("RATE = 0.1", f"from {name} import RATE")
        registry = Registry(["mine.py"])
        digests.add(registry.code("update", "scale"))
    assert len(digests) == 2


@pytest.mark.parametrize(
    "factor", ["RATE / (1 + float(value.detach().abs().max()))", "RATE * torch.rand(())"]
)
def test_code_that_cannot_be_traced_runs_eagerly_and_repeatably(command, factor):
    write_plugin("RATE * value", f"{factor} * value")
    counts = []
    for _ in range(2):
        result = command("run", *WITH_MINE, "--only", "mine", "--compile", "--rerun")
        assert result.code == 0
        assert "runs eagerly" in result.err
        [record] = read_records()
        assert not record["compiled"]
        counts.append((record["correct"], record["curves"]))
    assert counts[0] == counts[1]


def test_a_compiled_step_that_differs_from_the_eager_one_is_not_used(command, traced_only):
    write_plugin("RATE * value", "(RATE if type(weights[name]) is torch.Tensor else 1.0) * value")
    result = command(
        "run", *WITH_MINE, "--only", "mine", "--compile", "--set", "train.meta_batch=1"
    )
    assert "cannot be compiled: its result differs from the plain one" in result.err
    assert not read_records()[0]["compiled"]


def test_without_a_compiler_a_cell_runs_eagerly(command, monkeypatch, project):
    monkeypatch.setenv("CXX", str(project / "absent-compiler"))
    result = command("run", "suite.yaml", "--compile", "--set", "backbone.filters=3")
    assert result.code == 0
    assert result.err.count("runs eagerly, as it cannot be compiled") == 1


def test_a_failed_cell_is_reported_and_the_others_go_on(command):
    write_plugin(
        "        return {name", "        assert context.progress != 1 / 6\n        return {name"
    )
    Path("suite.yaml").write_text(Path("suite.yaml").read_text().replace("rows:", "rows:\n  mine:"))
    result = command("run", *WITH_MINE)
    assert result.code == 1
    assert {r["title"]: r["status"] for r in read_records()} == {"MAML": "done", "Mine": "failed"}
    assert "failed" in result.out


STOCK_BACKBONE = """
from torch import nn
from fewbench import hookimpl

class Residual(nn.Sequential):
    def forward(self, x):
        y = super().forward(x)
        y += x
        return y

def stock(setup):
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2),
        Residual(nn.Conv2d(4, 4, 3, padding="same", groups=2), nn.BatchNorm2d(4), nn.LeakyReLU()),
        nn.GroupNorm(2, 4), nn.LayerNorm([8, 8]), nn.InstanceNorm2d(4, affine=True),
        nn.MaxPool2d(2), nn.Dropout(0.3), nn.MaxPool2d(3, 2), nn.Flatten(), nn.BatchNorm1d(4),
    )

@hookimpl
def fewbench_backbones():
    return {"stock": stock}
"""


def test_a_backbone_of_stock_layers_gets_the_tuned_path(project, traced_only):
    Path("stock.py").write_text(STOCK_BACKBONE)
    changes = {"backbone": "stock", "adapted": ["*"], "steps": 2}
    model, batch = make_model("maml", changes, registry=Registry(["stock.py"])), make_batch()
    eager = make_runner(model).learn(batch, 0.0)
    traced = make_runner(model, chunk=2, compiled=True).learn(batch, 0.0)
    batched = make_runner(model, chunk=2).learn(batch, 0.0)
    assert relative_error(traced.gradients, eager.gradients) < 1e-9
    assert relative_error(batched.gradients, eager.gradients) < 1e-9
    assert relative_error(traced.remembered, eager.remembered) < 1e-9
    assert make_runner(model).learn(batch | {"key": batch["key"] + 9}, 0.0).loss != eager.loss


@pytest.mark.parametrize(
    "norm", [nn.GroupNorm(2, 4), nn.LayerNorm([3, 3]), nn.InstanceNorm2d(4, affine=True)]
)
def test_the_engines_norms_are_torchs(norm):
    torch.manual_seed(0)
    images = torch.randn(2, 4, 3, 3)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    with Layers(context=None):
        found = norm(images)
    torch.testing.assert_close(found, norm(images))


@pytest.mark.parametrize(
    "registered",
    [
        "(lambda rate: lambda setup: Scale(setup))(RATE_2)",
        "functools.partial(lambda function, rate, setup: Scale(setup), lambda: 0, RATE_2)",
        "Starred",
    ],
)
def test_values_that_a_part_holds_count_as_its_code(project, monkeypatch, registered):
    monkeypatch.syspath_prepend(project)
    digests = []
    for number, rate in enumerate([0.1, 0.25, 0.1]):
        module = f"values_{len(registered)}_{number}"
        Path(f"{module}.py").write_text(f"RATE_2 = {rate}\n")
        preamble = f"import functools\nfrom {module} import *\nclass Starred: rate = RATE_2\n"
        Path("mine.py").write_text(preamble + PLUGIN.replace(": Scale}", f": {registered}}}"))
        digests.append(Registry("mine.py").code("update", "scale"))
    assert digests[0] == digests[2] != digests[1]


def test_a_plugin_that_raises_at_once_stops_no_other_cell(command):
    write_plugin("RATE * value", "state['absent']")
    assert "failed: KeyError: 'absent'" in command("run", *WITH_MINE).err
    assert {r["title"]: r["status"] for r in read_records()} == {"MAML": "done", "Mine": "failed"}


GENERATED = """
import numpy as np
from PIL import Image
from fewbench import Dataset, Sample, hookimpl

def generate():
    for number in range(45):
        pixels = np.random.default_rng(number).integers(256, size=(16, 16), dtype=np.uint8)
        yield Sample("abcdefghi"[number % 9], str(number), lambda p=pixels: Image.fromarray(p))

@hookimpl
def fewbench_datasets():
    splits = {"train": "abc", "val": "def", "test": "ghi"}
    return {"made": Dataset("Made", {k: list(v) for k, v in splits.items()}, 16, generate=generate)}
"""


@pytest.mark.parametrize(
    ("old", "new"), [("rng(number)", "rng(number + 100)"), (", 16, g", ", 160 // 8, g")]
)
def test_a_changed_dataset_makes_its_cells_stale(project, old, new):
    options = {"set": "dataset=made", "budget": "smoke", "plugins": "made.py"}
    Path("made.py").write_text(GENERATED)
    fewbench.run("suite.yaml", **options)
    Path("made.py").write_text(GENERATED.replace(old, new))
    assert list(fewbench.report("suite.yaml", **options)["status"]) == ["stale"]
    assert list(fewbench.run("suite.yaml", **options)["status"]) == ["done"]
    assert len({record["fingerprint"] for record in read_records()}) == 2


def test_a_part_may_refer_to_an_empty_module(project, monkeypatch):
    Path("blank.py").touch()
    Path("holder.py").write_text("import blank\n\ndef part(setup):\n    return blank\n")
    monkeypatch.syspath_prepend(project)
    part = importlib.import_module("holder").part
    before = code_digest(part, None, ())
    Path("blank.py").write_text("RATE = 2\n")
    importlib.reload(importlib.import_module("blank"))
    assert code_digest(part, None, ()) != before


def test_a_file_that_fails_to_load_is_told_its_line(command):
    write_plugin("UNUSED = 1", "UNUSED = 1 / 0")
    assert "`UNUSED = 1 / 0` at mine.py:6" in command("list", "--plugin", "mine.py").err


def test_files_are_told_apart_by_their_paths_and_not_by_their_names(project):
    write_plugin()
    alone = Registry("mine.py").code("update", "scale")
    Path("other").mkdir()
    Path("other/mine.py").write_text("class Scale: ...\n")
    registry = Registry(["mine.py", "other/../mine.py", "other/mine.py"])
    assert registry.code("update", "scale") == alone

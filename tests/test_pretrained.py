"""Backbones that come trained, and the methods that need no other training."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import fewbench
from fewbench import FewbenchError, PretrainedOn, Setup
from fewbench.data.store import Store
from fewbench.engine import model
from fewbench.engine.weights import read_tensors
from fewbench_pretrained.timm_backbone import TimmBackbone, _training_data
from support import REGISTRY, make_batch, make_model, make_runner, read_records, write_classes

PLUGIN = """
import torch
from torch import nn
from fewbench import PretrainedOn, hookimpl

class Given(nn.Sequential):
    pretrained_on = PretrainedOn("Shapes", ["Class 01", "class02", "other"])

    def __init__(self, setup, *, seed: int = 0):
        torch.manual_seed(seed)
        super().__init__(nn.AdaptiveAvgPool2d(4), nn.Conv2d(3, 9, 2), nn.BatchNorm2d(9))

@hookimpl
def fewbench_backbones():
    return {"given": Given}
"""
OPTIONS = {"plugins": "given.py", "set": "backbone=given", "episodes": 20}


@pytest.fixture
def embedded(project, monkeypatch):
    """The number of images in each pass that computes features."""
    from fewbench.engine.features import FeatureBank

    Path("given.py").write_text(PLUGIN)
    monkeypatch.setenv("FEWBENCH_CACHE", str(project / "cache"))
    counts, add = [], FeatureBank.prepare

    def counted(bank, views):
        counts.append(len(np.unique(views[bank._rows[views] < 0])))
        add(bank, views)

    monkeypatch.setattr(FeatureBank, "prepare", counted)
    return counts


def test_ten_classes_are_ranked_with_one_command_and_each_image_is_embedded_once(embedded):
    write_classes(Path("photos"), [f"class{n:02}" for n in range(10)], count=10)
    frame = fewbench.run("pretrained", images="photos", **OPTIONS)
    assert list(frame["status"]) == ["done"] * 6
    assert frame["accuracy"].min() > 60
    assert sum(embedded) == 100
    for record in read_records():
        assert record["outside_data"] == {"name": "Shapes", "test_classes": 10, "shared_classes": 2}
    assert "Shapes" in frame.attrs["markdown"]
    for file in Path("results/models").glob("*/weights.safetensors"):
        assert all(name.startswith("rule.") for name in read_tensors(file)[0])
    other = OPTIONS | {"set": ["backbone=given", "backbone.seed=1"]}
    fewbench.run("pretrained", images="photos", only="*ridge/5w5s", **other)
    assert sum(embedded) == 200


def test_cached_features_change_no_result_even_in_training(embedded, monkeypatch):
    row = {"method": "pretrained-ridge", "backbone": "given", "frozen": ["*", "!rule.*"]}
    row |= {"train": {"iterations": 1}}
    Path("mine.yaml").write_text(f"extends: suite.yaml\nkeep: {{rows: []}}\nrows: {{r: {row}}}")
    fewbench.run("mine.yaml", plugins="given.py", results="cached")
    next(Path("cache/features").glob("*/*")).write_text("damaged")
    fewbench.run("mine.yaml", plugins="given.py", results="again")
    assert sum(embedded) > 0
    monkeypatch.setattr(model.Model, "embeds_alone", lambda *_: False)
    embedded.clear()
    fewbench.run("mine.yaml", plugins="given.py", results="plain")
    assert not embedded
    [cached], [again], [plain] = map(read_records, ("cached", "again", "plain"))
    assert cached["correct"] == again["correct"] == plain["correct"]
    scales = [record["curves"]["solver/scale"]["values"] for record in (cached, plain)]
    assert scales[0] == pytest.approx(scales[1])
    assert scales[0][0] != scales[0][-1]


def test_a_pretrained_method_predicts_without_a_suite(embedded):
    write_classes(Path("examples"), "abcdefg", count=4)
    frame = fewbench.predict(
        "pretrained-logistic",
        "examples",
        support="examples",
        plugins="given.py",
        set="backbone=given",
    )
    assert list(frame["label"]) == [Path(path).parent.name for path in frame["path"]]
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"add": "maml"}, "maml would train on the classes that it is tested on"),
        ({"set": "rule.penalty=[1, 2]", "only": "*ridge"}, "no other classes to search"),
        ({"validate_only": True}, "no validation episodes"),
    ],
)
def test_nothing_is_learned_or_chosen_on_classes_that_are_tested(project, options, message):
    with pytest.raises(FewbenchError, match=message):
        fewbench.run("pretrained", **options)


def test_logistic_regression_agrees_with_scikit_learn():
    made, batch = make_model("pretrained-logistic", {"steps": 300}), make_batch(episodes=1)
    random = torch.Generator().manual_seed(0)
    features = {
        n: torch.randn(1, k, 8, generator=random).double()
        for n, k in (("support", 6), ("queries", 12))
    }
    batch["labels"] = torch.tensor([[0, 1, 1, 1, 2, 2]])
    found = make_runner(made, training=False).answer(batch | features)[0].softmax(-1)
    reference = LogisticRegression(
        alpha=made.rule.penalty,
        fit_intercept=False,
        class_weight="balanced",
        tol=1e-10,
        max_iter=999,
    )
    reference.fit(features["support"][0], batch["labels"][0])
    np.testing.assert_allclose(found, reference.predict_proba(features["queries"][0]), atol=1e-4)


def test_a_timm_backbone_preprocesses_as_timm_does():
    import timm

    backbone = TimmBackbone(Setup(3, 256, 5, 1, 0), model="test_resnet", pretrained=False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(backbone.network))
    pixels = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    image = Image.fromarray(pixels).resize((256, 256))
    backbone.network = torch.nn.Identity()
    found = backbone(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255)[0]
    torch.testing.assert_close(found, transform(image), atol=0.02, rtol=0)


def test_imagenet_holds_all_of_miniimagenet_and_some_of_cifar():
    def shared(tag, dataset):
        return _training_data({"tag": tag}).shared(REGISTRY.get("dataset", dataset).splits["test"])

    assert shared("a1_in1k", "miniimagenet") == 20
    assert 0 < shared("a1_in1k", "fc100") < shared("augreg_in21k_ft_in1k", "fc100") <= 20
    assert shared("lvd142m", "miniimagenet") is None
    assert PretrainedOn("", ["indigo bunting"]).shared(["014.Indigo_Bunting", "crow"]) == 1


def test_an_unknown_model_is_the_suites_fault(project):
    with pytest.raises(FewbenchError, match="timm has no model 'resnet19'"):
        fewbench.run("pretrained", set=["dataset=tiny", "backbone.model=resnet19"])


def test_the_suites_own_dataset_does_not_limit_the_images_of_another(embedded):
    write_classes(Path("photos/train"), "abc", count=10)
    write_classes(Path("photos/test"), "def", count=10)
    Path("photos/test/d/more").mkdir()
    Path("photos/test/d/d_0.png").rename("photos/test/d/more/moved.png")
    shutil.copy("photos/train/a/a_0.png", "photos/train/a/a_0 (copy).png")
    frame = fewbench.run("pretrained", images="photos", only="*/5w1s", **OPTIONS)
    [name] = set(frame["dataset"])
    assert Store(Path("store", name)).index.classes["test"] == dict.fromkeys("abcdef", 10)
    assert len(fewbench.compare("pretrained:*/5w1s", images="photos", **OPTIONS)) == 3
    cell = "pretrained:pretrained-ridge/5w1s"
    assert fewbench.evaluate(cell, dataset=name, **OPTIONS).accuracy == frame["accuracy"][1]
    options = {"support": "photos/test", "plugins": "given.py", "set": "backbone=given"}
    by_cell, by_method = (
        fewbench.predict(m, "photos", **options) for m in (cell, "pretrained-ridge")
    )
    assert by_cell.equals(by_method)
    assert set(by_cell["label"]) == set("def")

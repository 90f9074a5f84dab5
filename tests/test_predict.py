"""Using a trained cell: on new images, on another dataset, and with other shots."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fewbench
from fewbench.data.examples import find_examples
from fewbench.data.store import Store
from fewbench.engine.predicting import Predictor
from support import METHODS, make_batch, make_model, make_runner, perturb, write_classes

CELL = "suite.yaml:maml/3w1s"


def predictor(model, labels, transductive=False):
    support = list(make_batch(seed=5)["queries"][0, : len(labels)].numpy())
    return Predictor(model, [{}], support, labels, torch.device("cpu"), transductive)


def probabilities(predictor, images):
    return torch.cat(list(predictor.probabilities(iter(images.numpy()))))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_answers_each_image_alone_from_unequal_classes(method):
    model = perturb(make_model(method, {"steps": 1, "test_steps": 1}), 0.01)
    images = make_batch()["queries"][0, :3]
    for labels in ([0, 1, 1, 1, 2, 2], [0, 0, 1]):
        made = predictor(model, labels)
        together = made._answer(made._inputs(list(images.numpy())))
        assert together.shape == (3, labels[-1] + 1)
        assert not together[0].equal(together[1])
    torch.testing.assert_close(probabilities(made, images[2:]), together[2:])


def test_a_transductive_row_takes_its_statistics_from_the_support_set_unless_asked():
    model, batch = perturb(make_model("maml", {"test_steps": 5})), make_batch(episodes=1)
    support, labels = list(batch["support"][0].numpy()), batch["labels"][0].tolist()
    for transductive, statistics in ((False, "support"), (True, "queries")):
        made = Predictor(model, [{}], support, labels, torch.device("cpu"), transductive)
        expected = make_runner(model, False, statistics=statistics).answer(batch)[0].softmax(-1)
        torch.testing.assert_close(probabilities(made, batch["queries"][0]), expected)


def test_a_rule_that_mixes_queries_gets_them_one_at_a_time():
    model, images = make_model("protonet"), make_batch()["queries"][0]
    score = model.rule.score
    model.rule.score = lambda learner, task, queries: score(
        learner, task, queries + 1e4 * queries.mean(0)
    )
    made = predictor(model, [0, 1, 2])
    torch.testing.assert_close(probabilities(made, images)[4:6], probabilities(made, images[4:6]))


def test_predict_agrees_with_evaluate_on_the_same_episode(command):
    fewbench.run("suite.yaml")
    options = {"only": "maml/3w1s", "inductive": True, "episodes": 3}
    evaluation = fewbench.evaluate("suite.yaml", **options, save_episodes="episodes.json")
    store, correct = Store(Path("store/tiny")), []
    pixels = {name: np.array(store.images[row]) for name, row in store.rows.items()}
    for number, episode in enumerate(json.loads(Path("episodes.json").read_text())):
        for part in ("support", "query"):
            for label, names in zip(("=1+1", "b,é", "c"), episode[part], strict=True):
                (folder := Path(f"{part}{number}", label)).mkdir(parents=True)
                for name in names:
                    Image.fromarray(pixels[name]).save(folder / Path(name).name)
        printed = command("predict", CELL, "--support", f"support{number}", f"query{number}").out
        lines = list(csv.DictReader(printed.splitlines()))
        assert {line["label"] for line in lines} <= {"'=1+1", "b,é", "c"}
        correct.append(sum(Path(x["path"]).parent.name == x["label"].lstrip("'") for x in lines))
    assert correct == evaluation.correct
    frame = fewbench.predict(CELL, "query0", support="support0", top=9)
    assert np.allclose(frame.groupby("path")["probability"].sum(), [1] * 9)


def test_predict_names_what_is_wrong(command):
    write_classes(Path("four"), "abcd", count=1)
    write_classes(Path("one"), "a", count=1)
    write_classes(Path("two"), "ab", count=1)
    Path("broken.png").write_text("not an image")
    assert "has no trained model" in command("predict", CELL, "--support", "two", "one").err
    fewbench.run("suite.yaml")
    for model, support, images, message in [
        (CELL, "four", "one", "trained for 3 classes, but --support holds 4"),
        (CELL, "one", "one", "one: expected examples of two classes or more"),
        (CELL, "two/a", "one", "into their classes' folders: a_0.png"),
        (CELL, "two", "absent", "absent: there is no such file"),
        (CELL, "two", "results", "results: found no images"),
        (CELL, "two", "broken.png", "broken.png: cannot read the image"),
        ("maml", "two", "one", "maml must be trained first"),
    ]:
        result = command("predict", model, "--support", support, images)
        assert (result.code, result.out) == (1, "")
        assert message in result.err


def test_evaluate_on_other_shots_is_the_test_of_such_a_column(project):
    fewbench.run("suite.yaml")
    [weights] = Path("results/models").glob("*/weights.safetensors")
    found = fewbench.evaluate("suite.yaml", shots=4)
    expected = fewbench.evaluate("suite.yaml", weights=weights, set="columns.3w1s.shots=4")
    assert found.correct == expected.correct != fewbench.evaluate("suite.yaml").correct


def test_evaluate_on_another_dataset_leaves_out_the_classes_that_were_trained_on(command):
    fewbench.run("suite.yaml")
    seen = Store(Path("store/tiny")).splits["train"].names[0]
    for split, labels in (("train", "a"), ("val", "b"), ("test", [seen, "x", "y", "z"])):
        write_classes(Path("other", split), labels, size=24)
    fewbench.import_data("other", "other")

    def classes(*options):
        words = ("evaluate", "suite.yaml", "--dataset", "other", "--save-episodes", "e.json")
        assert command(*words, *options).code == 0
        episodes = json.loads(Path("e.json").read_text())
        return {Path(name).parent.name for e in episodes for [name] in e["support"]}

    assert classes("--seen-classes") == {seen, "x", "y", "z"}
    assert classes() == {"x", "y", "z"}
    again = fewbench.evaluate("suite.yaml", dataset="other", episode_file="e.json")
    assert again.correct == fewbench.evaluate("suite.yaml", dataset="other").correct


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_and_colour_images_suit_either_model(channels):
    model = make_model("maml", {"steps": 0}, channels=channels)
    runner, batch = make_runner(model, False), make_batch(episodes=1)

    def answer(mode, then):
        def convert(images):
            converted = [Image.fromarray(i.numpy()).convert(mode).convert(then) for i in images[0]]
            return torch.tensor(np.stack([np.atleast_3d(image) for image in converted]))[None]

        return runner.answer(
            batch | {name: convert(batch[name]) for name in ("support", "queries")}
        )

    colour = "RGB" if channels == 1 else "L"  # a colour model cannot be given back what is lost
    torch.testing.assert_close(answer(colour, "RGB"), answer("L", "L"), atol=0.05, rtol=0)


def test_examples_come_from_nested_folders_or_a_csv_file(project):
    write_classes(Path("examples"), ["train/2023", "train/2024", "tram"], count=1)
    classes = find_examples(Path("examples"))
    assert {label: len(files) for label, files in classes.items()} == {"train": 2, "tram": 1}
    lines = [f"{file};{label}" for label, files in classes.items() for file in files]
    Path("labels.csv").write_text("\n".join(["path;label", *lines]))
    assert find_examples(Path("labels.csv")) == classes
    Path("examples/empty").mkdir()
    with pytest.raises(fewbench.FewbenchError, match="empty: found no images"):
        find_examples(Path("examples"))


def test_a_head_that_was_never_trained_takes_any_number_of_classes(project):
    row = {"backbone": {"filters": 8}, "steps": 5, "pretrain": {"iterations": 2}}
    Path("mine.yaml").write_text(f"extends: suite.yaml\nrows: {{baseline++: {row}}}")
    fewbench.run("mine.yaml", only="baseline++")
    write_classes(Path("six"), "abcdef", count=1)
    frame = fewbench.predict("mine.yaml:baseline++/3w1s", "six/a", support="six", top=9)
    assert sorted(frame["label"]) == list("abcdef")

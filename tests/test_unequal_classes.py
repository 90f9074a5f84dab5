"""Support sets as users bring them: classes of any size, and fewer of them than a head has."""

import pytest
import torch

from fewbench.data.episodes import Shape
from support import METHODS, make_batch, make_model, make_runner, perturb

BATCH = make_batch(episodes=1)
"""Three classes of two examples."""


def answer(model, rows, ways=3, statistics="running"):
    support = {name: BATCH[name][:, rows] for name in ("support", "labels")}
    shots = round(len(rows) / len(support["labels"].unique()))
    runner = make_runner(model, False, statistics=statistics, shape=Shape(ways, shots, 1))
    return runner.answer(BATCH | support)[0]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_tells_two_unequal_classes_apart(method):
    model = perturb(make_model(method, {"steps": 2}), 0.01)
    ways = 3 if model.recipe.head else 2
    logits = answer(model, [0, 2, 3], ways, model.recipe.inductive_statistics)
    assert logits.isfinite().all()
    assert (logits[:, 0] != logits[:, 1]).any()


@pytest.mark.parametrize(
    ("method", "dataset"),
    [
        ("protonet", "any"),
        ("matchingnet", "omniglot"),
        ("relationnet", "any"),
        ("tadam", "any"),
        ("r2-d2", "fc100"),
        ("maml", "any"),
        ("imaml", "any"),
        ("bilevel", "any"),
        ("l2f", "any"),
    ],
)
def test_a_class_gains_nothing_by_repeating_its_examples(method, dataset):
    check_repeats_change_nothing(perturb(make_model(method, dataset=dataset)))


def test_nor_does_it_in_a_new_head_that_takes_whole_batches():
    check_repeats_change_nothing(make_model("baseline", {"rule": {"batch": 12}, "steps": 3}))


def check_repeats_change_nothing(model):
    plain = answer(model, [0, 1, 2, 3, 4, 5])
    assert plain.std(1).min() > 1e-6
    repeated = answer(model, [0, 1, 2, 3, *[4, 5] * 4])
    torch.testing.assert_close(repeated.softmax(1), plain.softmax(1), rtol=1e-9, atol=1e-10)

"""MetaOptNet, its prototype baseline and R2-D2 against scikit-learn and plain transcriptions."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight
from torch import nn
from torch.nn import functional

import peers
from fewbench import Context, FewbenchError, Task
from fewbench.data.episodes import Shape
from fewbench_solvers.dropblock import drop_squares
from support import SHAPE, make_batch, make_model, make_runner, perturb


def make_context(training=False, progress=1.0, key=7):
    progress = torch.tensor(progress, dtype=torch.float64)
    return Context(training, torch.tensor(0), progress, torch.tensor(key))


def make_features(ways, shots, size, scale):
    """Positive and overlapping, as a ResNet's are, with the classes interleaved."""
    random = torch.Generator().manual_seed(0)
    labels = torch.arange(ways).repeat(shots + 2)
    centres = torch.randn(ways, size, generator=random, dtype=torch.float64)
    noise = torch.randn(len(labels), size, generator=random, dtype=torch.float64)
    features = scale * (1 + 0.5 * centres[labels] + noise).relu()
    return features[: ways * shots], labels[: ways * shots], features[ways * shots :]


def scores(rule, support, labels, queries, context=None, steps=0):
    ways = int(labels.max()) + 1
    task = Task(
        support=support,
        labels=labels,
        ways=ways,
        shots=len(labels) // ways,
        weights={},
        context=context or make_context(),
        embed=lambda features, weights=None: features,
        logits=None,
        apply=None,
    )
    learner = rule.start(task)
    for _ in range(steps):
        learner = rule.step(learner, task)
    return rule.score(learner, task, queries)


def crammer_singer(support, labels, cost):
    options = {"multi_class": "crammer_singer", "fit_intercept": False, "random_state": 0}
    svm = LinearSVC(C=cost, tol=1e-8, class_weight="balanced", **options)
    return torch.tensor(svm.fit(support, labels).coef_.T)


@pytest.mark.parametrize(
    ("ways", "shots", "size", "scale"),
    [(5, 1, 64, 1.0), (5, 8, 100, 0.5), (5, 15, 16, 0.5), (20, 2, 64, 0.3), (3, 5, 64, 0.01)],
)
def test_the_svm_equals_liblinear(ways, shots, size, scale):
    model = perturb(make_model("metaoptnet-svm"))
    support, labels, queries = make_features(ways, shots, size, scale)
    # Adding the identity to the kernel is giving each support example a feature of its own.
    weights = crammer_singer(torch.cat([support, torch.eye(len(support))], 1), labels, 0.1)
    found = scores(model.rule, support, labels, queries, steps=model.recipe.steps)
    expected = model.rule.scale * queries @ weights[:size]
    assert (found - expected).norm() < 1e-6 * expected.norm()


def test_the_svm_takes_its_cost_and_jitter_and_stays_at_the_optimum():
    rule = make_model("metaoptnet-svm", {"rule": {"cost": 0.5, "jitter": 1e-8}}).rule
    support, labels, queries = make_features(4, 5, 30, 0.3)
    found = scores(rule, support, labels, queries, steps=60)
    expected = queries @ crammer_singer(support, labels, 0.5)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("scale", [0.5, 3.0])
def test_the_svms_gradient_equals_finite_differences_of_liblinear(scale):
    rule = make_model("metaoptnet-svm").rule
    support, labels, queries = make_features(4, 6, 20, scale)
    answers = torch.arange(4).repeat(2)
    direction = torch.randn(support.shape, generator=torch.Generator().manual_seed(1)).double()

    def loss(distance):
        moved = torch.cat([support + distance * direction, torch.eye(len(support))], 1)
        return functional.cross_entropy(queries @ crammer_singer(moved, labels, 0.1)[:20], answers)

    leaf = support.clone().requires_grad_()
    logits = scores(rule, leaf, labels, queries, make_context(training=True), steps=15)
    functional.cross_entropy(logits, answers).backward()
    slope = float(loss(1e-3) - loss(-1e-3)) / 2e-3  # wide, as liblinear stops at its tolerance
    assert float((leaf.grad * direction).sum()) == pytest.approx(slope, rel=1e-3)


def test_the_svm_keeps_its_accuracy_on_float32_features_with_a_large_mean():
    rule, context = make_model("metaoptnet-svm").rule, make_context(training=True)
    support, labels, queries = make_features(5, 15, 2560, 1.0)
    gradients = []
    for dtype in (torch.float64, torch.float32):
        leaf = (support + 10).to(dtype).requires_grad_()
        logits = scores(rule.to(dtype), leaf, labels, (queries + 10).to(dtype), context, steps=15)
        functional.cross_entropy(logits, torch.arange(5).repeat(2)).backward()
        gradients.append(leaf.grad)
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


def ridge_scores(support, labels, queries, penalty):
    def with_ones(features):
        return np.c_[features, np.ones(len(features))]

    ridge = Ridge(alpha=penalty * len(labels), fit_intercept=False)
    weights = compute_sample_weight("balanced", labels.numpy())
    ridge.fit(with_ones(support), functional.one_hot(labels), weights)
    return torch.tensor(ridge.predict(with_ones(queries)))


@pytest.mark.parametrize(("shots", "size"), [(1, 64), (5, 8)])
def test_r2_d2_equals_scikit_learns_ridge(shots, size):
    rule = make_model("r2-d2", dataset="fc100").rule
    support, labels, queries = make_features(5, shots, size, 3.0)
    expected = 10 * ridge_scores(support, labels, queries, 50)
    torch.testing.assert_close(scores(rule, support, labels, queries), expected)


@pytest.mark.parametrize("scale", [0.05, 0.5])  # at the first, the SVM's costs bind
def test_unequal_classes_are_weighted_as_by_scikit_learn(scale):
    support, labels, queries = make_features(3, 7, 32, scale)
    rows = [0, 1, 4, *range(2, 21, 3)]
    support, labels = support[rows], labels[rows]
    assert labels.bincount().tolist() == [1, 2, 7]

    found = scores(make_model("metaoptnet-svm").rule, support, labels, queries, steps=15)
    weights = crammer_singer(torch.cat([support, torch.eye(len(support))], 1), labels, 0.1)
    torch.testing.assert_close(found, queries @ weights[:32], rtol=0, atol=1e-6)
    found = scores(make_model("r2-d2", dataset="fc100").rule, support, labels, queries)
    torch.testing.assert_close(found, 10 * ridge_scores(support, labels, queries, 50))


def test_r2_d2_trains_on_any_number_of_shots_up_to_the_episodes():
    rule = make_model("r2-d2", dataset="fc100").rule
    support, labels, queries = make_features(3, 4, 16, 3.0)
    expected = [10 * ridge_scores(support[:n], labels[:n], queries, 50) for n in (3, 6, 9, 12)]
    counts = torch.zeros(4)
    for key in range(200):
        found = scores(rule, support, labels, queries, make_context(training=True, key=key))
        counts += torch.tensor([found.allclose(candidate) for candidate in expected])
    assert counts.sum() == 200
    assert counts.min() > 30


def test_r2_d2_learns_its_penalty_only_when_thawed():
    assert "rule.log_penalty_gain" not in make_model("r2-d2").learnable()
    outcome = make_runner(make_model("r2-d2", {"frozen": []})).learn(make_batch(), 0.0)
    assert outcome.gradients["rule.log_penalty_gain"] != 0


@pytest.mark.parametrize(
    ("method", "widths", "size", "features"),
    [
        ("r2-d2", [96, 192, 384, 512], 28, 3584),
        ("r2-d2", [96, 192, 384, 512], 32, 8064),
        ("r2-d2", [96, 192, 384, 512], 84, 72_576),
        ("metaoptnet-svm", [4, 5, 6, 640], 84, 16_000),
    ],
)
def test_features_are_as_many_as_in_the_releases(method, widths, size, features):
    model = make_model(method, {"backbone": {"widths": widths}}, size=size)
    assert np.prod(model.setup.features) == features


def test_the_prototype_baseline_equals_a_plain_resnet_and_mean_square_distances():
    model, batch = perturb(make_model("protonet-resnet12", size=32)), make_batch(1, size=32)
    tensors = model.snapshot()

    def stage(x, conv, norm):
        x = functional.conv2d(x, tensors[f"{conv}.weight"], padding="same")
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(tensors[f"{norm}.{name}"] for name in names))

    def embed(x):
        x = (x - tensors["input_moments"][0]) / tensors["input_moments"][1]
        for block in ("block1", "block2", "block3", "block4"):
            y = nn.LeakyReLU(0.1)(stage(x, f"{block}.conv1", f"{block}.norm1"))
            y = nn.LeakyReLU(0.1)(stage(y, f"{block}.conv2", f"{block}.norm2"))
            y = stage(y, f"{block}.conv3", f"{block}.norm3")
            y += stage(x, f"{block}.shortcut", f"{block}.shortcut_norm")
            x = nn.MaxPool2d(2)(nn.LeakyReLU(0.1)(y))
        return x.flatten(1)

    [(support, _, queries, _)] = peers.episodes_of(batch, torch.float64)
    prototypes = embed(support).view(SHAPE.ways, SHAPE.shots, -1).mean(1)
    expected = -tensors["rule.scale"] * (embed(queries)[:, None] - prototypes).square().mean(2)
    torch.testing.assert_close(make_runner(model, training=False).answer(batch)[0], expected)


def test_metaoptnet_starts_from_kaimings_variance_by_fan_out():
    model = make_model("metaoptnet-svm", {"backbone": {"widths": [8, 128]}})
    deviation = model.snapshot()["block2.conv1.weight"].std()
    assert float(deviation) == pytest.approx((2 / (9 * 128)) ** 0.5, rel=0.03)


def test_label_smoothing_shares_its_amount_among_the_wrong_classes():
    combiner = make_model("metaoptnet-svm", dataset="miniimagenet").combiner
    logits, labels = torch.linspace(-3, 9, 20).sin().view(4, 5), torch.tensor([4, 0, 2, 2])
    targets = torch.where(functional.one_hot(labels, 5) == 1, 0.9, 0.1 / 4)
    found = combiner.loss(logits[None], labels, make_context())
    torch.testing.assert_close(found, functional.cross_entropy(logits, targets))


def dropped(progress):
    with make_context(training=True, progress=progress).active():
        return drop_squares(torch.ones(40, 100, 10, 10).double(), 0.1, 5, 0.5, "test")


@pytest.mark.parametrize(("progress", "rate"), [(0.0, 0.0), (0.25, 0.05), (0.5, 0.1), (1.0, 0.1)])
def test_dropblock_drops_whole_squares_at_a_rising_rate_and_keeps_the_mean(progress, rate):
    maps = dropped(progress)
    holes = (maps == 0).double()
    # Squares overlap, which takes up to a tenth off the rate.
    assert float(holes.mean()) == pytest.approx(0.95 * rate, rel=0.1)
    assert float(maps.mean()) == pytest.approx(1)
    corners = (functional.avg_pool2d(holes, 5, stride=1) > 0.99).double()
    covered = functional.conv_transpose2d(
        corners.view(-1, 1, 6, 6), torch.ones(1, 1, 5, 5).double()
    )
    assert (covered > 0).view_as(holes).equal(holes > 0)


def test_dropblock_draws_apart_for_the_support_set_and_the_queries():
    model, holes = make_model("metaoptnet-svm", dataset="fc100", size=32), []
    model.backbone.block3.register_forward_hook(lambda _, __, maps: holes.append(maps == 0))
    shape = Shape(ways=3, shots=4, queries=4)
    make_runner(model, shape=shape).learn(make_batch(1, 32, shape), 1.0)
    support, queries = holes
    assert 0 < (support & queries).sum() < support.sum() / 2


@pytest.mark.parametrize(("progress", "dropping"), [(0.0, [1, 2]), (1.0, [1, 2, 3, 4])])
def test_dropout_starts_at_once_and_dropblock_later(progress, dropping):
    model, found = make_model("metaoptnet-svm", dataset="fc100", size=32), set()
    for number, block in enumerate(model.backbone.children(), 1):
        block.register_forward_hook(
            lambda _, __, maps, number=number: found.add(number) if (maps == 0).any() else None
        )
    shape = Shape(ways=3, shots=4, queries=4)
    make_runner(model, shape=shape).learn(make_batch(1, 32, shape), progress)
    assert sorted(found) == dropping


@pytest.mark.parametrize(
    ("change", "message"), [({"steps": 0}, "needs `steps`"), ({"backbone": "conv4"}, "resnet12")]
)
def test_a_recipe_that_cannot_work_is_refused(change, message):
    with pytest.raises(FewbenchError, match=message):
        make_model("metaoptnet-svm", change)

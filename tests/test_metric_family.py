"""Matching Networks, Relation Network and TADAM against plain transcriptions of their sources."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import peers
from fewbench import Context, FewbenchError
from fewbench.engine.plan import Plan
from fewbench.engine.runner import Runner
from fewbench.engine.stages import Phase
from support import SHAPE, make_batch, make_model, make_runner, perturb, relative_error


def leaves(model):
    learnable = model.learnable()
    return {name: t.requires_grad_(name in learnable) for name, t in model.snapshot().items()}


def one_episode(size):
    batch = make_batch(episodes=1, size=size)
    return batch, *peers.episodes_of(batch, torch.float64)[0]


def check_training(runner, batch, loss, w):
    outcome = runner.learn(batch, 0.0)
    wanted = {name: tensor for name, tensor in w.items() if tensor.requires_grad}
    gradients = torch.autograd.grad(loss, list(wanted.values()), materialize_grads=True)
    assert float(outcome.loss) == pytest.approx(loss.item(), rel=1e-10)
    assert relative_error(outcome.gradients, dict(zip(wanted, gradients, strict=True))) < 1e-8
    return outcome


def norm(x, w, name, eps, running=False):
    averages = (w[f"{name}.running_mean"], w[f"{name}.running_var"]) if running else (None, None)
    affine = (w[f"{name}.weight"], w[f"{name}.bias"])
    return functional.batch_norm(x, *averages, *affine, training=not running, eps=eps)


def linear(x, w, name):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def conv_blocks(x, w, layout, prefix="", eps=1e-5, running=False):
    for block, (padding, pools) in enumerate(layout, 1):
        conv = f"{prefix}conv{block}"
        x = functional.conv2d(x, w[f"{conv}.weight"], w[f"{conv}.bias"], padding=padding)
        x = norm(x, w, f"{prefix}norm{block}", eps, running).relu()
        x = functional.max_pool2d(x, 2) if pools else x
    return x


def full_context(support, queries, w):
    """With torch's own LSTMs."""
    width = support.shape[1]
    own = {}
    for suffix, name in (("l0", "support_forwards"), ("l0_reverse", "support_backwards")):
        own[f"weight_ih_{suffix}"] = w[f"rule.{name}.input.weight"]
        own[f"bias_ih_{suffix}"] = w[f"rule.{name}.input.bias"]
        own[f"weight_hh_{suffix}"] = w[f"rule.{name}.recurrent.weight"]
        own[f"bias_hh_{suffix}"] = support.new_zeros(4 * width)
    lstm = nn.LSTM(width, width, bidirectional=True).double()
    both, _ = torch.func.functional_call(lstm, own, support)
    g = support + both[:, :width] + both[:, width:]

    for_h, for_r = w["rule.reader.recurrent.weight"].chunk(2, 1)
    own = {"weight_ih": torch.cat([w["rule.reader.input.weight"], for_r], 1), "weight_hh": for_h}
    own |= {"bias_ih": w["rule.reader.input.bias"], "bias_hh": support.new_zeros(4 * width)}
    reader, embedded = nn.LSTMCell(2 * width, width), []
    for f in queries:
        h, c, r = torch.zeros_like(f), torch.zeros_like(f), g.mean(0)
        for _ in range(3):
            h, c = torch.func.functional_call(reader, own, (torch.cat([f, r]), (h, c)))
            h = h + f
            r = ((g @ h).softmax(0)[:, None] * g).sum(0)
        embedded.append(h)
    return g, torch.stack(embedded)


@pytest.mark.parametrize("dataset", ["omniglot", "miniimagenet"])
def test_matching_networks_sum_attention_by_class(dataset):
    model = perturb(make_model("matchingnet", {"backbone": {"dropout": 0}}, dataset=dataset))
    (batch, support, labels, queries, answers), w = one_episode(16), leaves(model)

    def log_probabilities(running):
        g, f = (
            conv_blocks(images, w, [(1, True)] * 4, eps=1e-3, running=running).flatten(1)
            for images in (support, queries)
        )
        g, f = (g, f) if dataset == "omniglot" else full_context(g, f, w)
        kernel = functional.cosine_similarity(f[:, None], g[None], dim=2).exp()
        votes = torch.stack([kernel[:, labels == way].sum(1) for way in range(SHAPE.ways)], 1)
        return (votes / kernel.sum(1, keepdim=True)).log()

    loss = functional.nll_loss(log_probabilities(False), answers)
    check_training(make_runner(model), batch, loss, w)
    torch.testing.assert_close(make_runner(model, False).answer(batch)[0], log_probabilities(True))


def test_conv4_drops_out_in_training_only():
    batch = make_batch(episodes=1)
    plain, dropping = (make_model("matchingnet", {"backbone": {"dropout": p}}) for p in (0, 0.1))
    assert make_runner(plain).learn(batch, 0).loss != make_runner(dropping).learn(batch, 0).loss
    assert make_runner(plain, False).answer(batch).equal(make_runner(dropping, False).answer(batch))


@pytest.mark.parametrize(
    ("options", "side"),
    [
        ({"halving": 2, "unpadded": 2}, 19),
        ({"halving": 3, "downsample": "stride"}, 11),
        ({"halving": 2, "unpadded": 3, "downsample": "stride"}, 18),
    ],
)
def test_conv4_halves_and_pads_the_blocks_asked_for(options, side):
    assert make_model("protonet", {"backbone": options}, size=84).setup.features == (6, side, side)


def relation_pairs(support, queries, w, running=False):
    layout = [(0, True), (0, True), (1, False), (1, False)]
    support, queries = (conv_blocks(x, w, layout, running=running) for x in (support, queries))
    classes = support.unflatten(0, (SHAPE.ways, SHAPE.shots)).sum(1)
    return torch.stack([torch.cat([summed, query]) for query in queries for summed in classes])


def relations(pairs, w, padding, running=False):
    x = conv_blocks(pairs, w, [(padding, True)] * 2, "rule.comparator.", running=running)
    x = linear(x.flatten(1), w, "rule.comparator.linear1").relu()
    return linear(x, w, "rule.comparator.linear2").sigmoid().view(-1, SHAPE.ways)


@pytest.mark.parametrize(("size", "padding", "inputs"), [(28, 1, 6), (84, 0, 6 * 3 * 3)])
def test_relation_network_regresses_the_scores_of_concatenated_maps(size, padding, inputs):
    model = perturb(make_model("relationnet", size=size))
    assert model.rule.comparator.linear1.in_features == inputs
    (batch, support, _, queries, answers), w = one_episode(size), leaves(model)
    expected = relations(relation_pairs(support, queries, w), w, padding)
    loss = functional.mse_loss(expected, functional.one_hot(answers).double())
    check_training(make_runner(model), batch, loss, w)
    torch.testing.assert_close(make_runner(model, False).answer(batch)[0].sigmoid(), expected)


def test_a_rules_own_batch_norm_follows_the_recipes_statistics():
    model = perturb(make_model("relationnet", size=28))
    (batch, support, _, queries, _), runner = one_episode(28), make_runner(model)
    runner.load_remembered(runner.learn(batch, 0.0))
    w = model.snapshot()
    mean = model.rule.comparator.conv1(relation_pairs(support, queries, w)).mean((0, 2, 3))
    torch.testing.assert_close(w["rule.comparator.norm1.running_mean"], 0.1 * mean)

    found = make_runner(model, False, statistics="running").answer(batch)[0].sigmoid()
    expected = relations(relation_pairs(support, queries, w, running=True), w, 1, running=True)
    torch.testing.assert_close(found, expected)
    inductive = make_runner(model, False, statistics="support")
    few = batch | {"queries": batch["queries"][:, :2]}
    torch.testing.assert_close(inductive.answer(few), inductive.answer(batch)[:, :2])


def swish(x):
    return x * x.sigmoid()


def tadam_features(x, w, film=None, running=False):
    for block in range(4):
        at = f"block{block + 1}."
        shortcut = functional.conv2d(x, w[at + "shortcut.weight"])
        shortcut = norm(shortcut, w, at + "shortcut_norm", 1e-3, running)
        for stage in range(3):
            x = functional.conv2d(x, w[f"{at}conv{stage + 1}.weight"], padding=1)
            x = norm(x, w, f"{at}norm{stage + 1}", 1e-3, running)
            if film:
                gamma, beta = film[2 * (3 * block + stage) :][:2]
                x = (1 + gamma[:, None, None]) * x + beta[:, None, None]
            x = swish(x if stage < 2 else x + shortcut)
        x = functional.max_pool2d(x, 2) if block < 3 else x
    return x.mean((2, 3))


def test_tadam_embeds_again_under_the_film_that_the_mean_prototype_predicts():
    model = perturb(make_model("tadam"))
    (batch, support, _, queries, answers), w = one_episode(16), leaves(model)

    def logits(running):
        task, film = tadam_features(support, w, None, running).mean(0), []
        for number, multiplier in enumerate(w["rule.multipliers"]):
            h = swish(linear(task, w, f"rule.predictors.{number}.linear1"))
            h = swish(h + linear(h, w, f"rule.predictors.{number}.linear2"))
            film.append(multiplier * (h + linear(h, w, f"rule.predictors.{number}.linear3")))
        centres = tadam_features(support, w, film, running).view(SHAPE.ways, SHAPE.shots, -1)
        return -7.5 * torch.cdist(tadam_features(queries, w, film, running), centres.mean(1))

    penalty = 0.01 * w["rule.multipliers"].square().sum() / 2
    loss = functional.cross_entropy(logits(False), answers) + penalty
    check_training(make_runner(model), batch, loss, w)
    torch.testing.assert_close(make_runner(model, False).answer(batch)[0], logits(True))


@pytest.mark.parametrize("wrappers", [["film", "per-step-norm"], ["per-step-norm", "film"]])
def test_film_and_per_step_norm_both_act_in_either_order(wrappers):
    norm = perturb(make_model("maml", {"wrappers": wrappers})).backbone.norm1
    norm.film_scale += 0.5
    norm.film_shift += 2
    x = torch.linspace(-1, 1, 2 * 6 * 9).double().view(2, 6, 3, 3).sin()
    with Context(True, torch.tensor(3), torch.tensor(0.0), torch.tensor(0)).active():
        found = norm.train()(x)
    stepped = functional.batch_norm(x, None, None, norm.weight[3], norm.bias[3], True, eps=1e-3)
    torch.testing.assert_close(found, 1.5 * stepped + 2)


def test_tadams_auxiliary_task_classifies_unconditioned_features():
    model = perturb(make_model("tadam"))
    (batch, _, _, images, _), w = one_episode(16), leaves(model)
    classes = torch.arange(len(images)) % model.setup.classes
    loss = functional.cross_entropy(
        linear(tadam_features(images, w), w, "rule.classifier"), classes
    )
    phase = Phase(True, model.setup.classes, 1, 0, "queries", classifying=True)
    runner = Runner(model, phase, Plan(1, False))
    check_training(runner, batch | {"answers": classes[None]}, loss, w)


@pytest.mark.parametrize(("progress", "chance"), [(0.04, 0.9), (0.05, 0.81), (0.99, 0.9**20)])
def test_co_training_grows_rarer(progress, chance):
    [extension], random = make_model("tadam").extensions, np.random.default_rng(0)
    sizes = [extension.many_shot_images(progress, random) for _ in range(5000)]
    assert set(sizes) == {0, 64}
    assert np.mean(sizes) / 64 == pytest.approx(chance, abs=0.02)


def test_fan_out_init_has_the_variance_asked_for():
    model = make_model("tadam", {"backbone": {"widths": [4, 5, 32, 128]}})
    assert model.snapshot()["block4.conv1.weight"].var() == pytest.approx(0.2 / 9 / 128, rel=0.05)


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("relationnet", {"backbone": {"output": "mean"}}, "must give feature maps"),
        ("tadam", {"adapted": []}, "must name vectors"),
        ("tadam", {"adapted": ["*.conv1.weight"]}, "must name vectors"),
    ],
)
def test_parts_that_do_not_fit_say_so(method, change, message):
    with pytest.raises(FewbenchError, match=message):
        make_model(method, change)

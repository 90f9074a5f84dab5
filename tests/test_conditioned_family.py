"""MT-net, L2F and ALFA against plain transcriptions, in their scores and their meta-gradients."""

import pytest
import torch
from torch.nn import functional

import peers
from fewbench import Context, FewbenchError
from support import make_batch, make_model, make_runner, perturb, relative_error

STEPS = 3
CHANGES = {"steps": STEPS, "train": {"reduction": "mean"}}
CONVOLUTIONS = ["conv1", "conv2", "conv3", "conv4"]
MEAN = torch.tensor([0.485, 0.456, 0.406]).double().view(3, 1, 1)
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).double().view(3, 1, 1)


def context_of(key, training=True):
    return Context(training, torch.tensor(0), torch.tensor(0.5).double(), torch.as_tensor(key))


def conv(w, name, x):
    kernel = w[f"{name}.weight"]
    return functional.conv2d(x, kernel, w.get(f"{name}.bias"), padding=kernel.shape[-1] // 2)


def norm(w, name, x, eps=1e-5):
    return functional.batch_norm(
        x, None, None, w.get(f"{name}.weight"), w[f"{name}.bias"], True, eps=eps
    )


def linear(w, name, x):
    return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])


def two_layers(w, name, x):
    return linear(w, f"{name}.2", linear(w, f"{name}.0", x).relu())


def conv4(w, images):
    x = (images - MEAN) / DEVIATION
    for n in range(1, 5):
        x = functional.leaky_relu(norm(w, f"norm{n}", conv(w, f"conv{n}", x)))
        x = functional.max_pool2d(x, 2)
    return linear(w, "head", x.flatten(1))


def resnet12(w, images):
    x = (images - MEAN) / DEVIATION
    for block in ("block1", "block2", "block3", "block4"):
        shortcut = norm(w, f"{block}.shortcut_norm", conv(w, f"{block}.shortcut", x))
        for n in (1, 2, 3):
            x = norm(w, f"{block}.norm{n}", conv(w, f"{block}.conv{n}", x))
            x = (x + shortcut if n == 3 else x).relu()
        x = x if block == "block4" else functional.max_pool2d(x, 2)
    return linear(w, "head", x.mean((2, 3)))


def transformed_conv4(w, x):
    for n in range(1, 5):
        x = functional.conv2d(conv(w, f"conv{n}", x), w[f"conv{n}.transformation"][..., None, None])
        x = functional.max_pool2d(norm(w, f"norm{n}", x, eps=1e-3).relu(), 2)
    return functional.linear(linear(w, "head", x.flatten(1)), w["head.transformation"])


def gradients(loss, w, names, second_order):
    found = torch.autograd.grad(
        loss, [w[name] for name in names], retain_graph=True, create_graph=second_order
    )
    return dict(zip(names, found, strict=True))


def outside_norms(w):
    return [n for n in w if "norm" not in n and not n.startswith(("rule.", "input_moments"))]


def check(model, network, adapt, progress=0.5):
    """`adapt(weights, support_loss, key)` gives the weights that score the queries."""
    batch = make_batch(episodes=1, seed=1)
    [(support, labels, queries, answers)] = peers.episodes_of(batch, torch.float64)
    start = {name: tensor.requires_grad_() for name, tensor in model.snapshot().items()}

    def support_loss(w):
        return functional.cross_entropy(network(w, support), labels)

    logits = network(adapt(dict(start), support_loss, batch["key"][0]), queries)
    torch.testing.assert_close(make_runner(model, training=False).answer(batch)[0], logits)

    loss = functional.cross_entropy(logits, answers)
    expected = gradients(loss, start, list(model.learnable()), second_order=False)
    found = make_runner(model).learn(batch, progress).gradients
    assert relative_error(found, expected) < 1e-9
    own = [name for name in expected if name.startswith("rule.")]
    assert own
    for name in own:  # whose gradients are too small to show in the whole
        assert relative_error({name: found[name]}, {name: expected[name]}) < 1e-7


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_mt_net_adapts_the_drawn_units_under_fixed_transformations(temperature):
    def adapt(w, support_loss, key):
        logits = w["rule.updates.masks.logits"]
        uniform = context_of(key).noise("masks", logits.shape)
        # Two Gumbel draws matter only by their difference, which is logistic.
        noisy = torch.stack([logits + uniform.log(), (1 - uniform).log()], 1)
        soft = (noisy / temperature).softmax(1)
        hard = functional.one_hot(soft.argmax(1), 2)
        assert 0 < hard[:, 0].sum() < len(hard)
        drawn = ((hard - soft).detach() + soft)[:, 0].split([6, 6, 6, 6, 3])
        masks = {}
        for layer, mask in zip([*CONVOLUTIONS, "head"], drawn, strict=True):
            rows = mask[:, None] if layer == "head" else mask[:, None, None, None]
            masks |= {f"{layer}.weight": rows, f"{layer}.bias": mask}
        for _ in range(STEPS):
            # The loss is summed over six images, and divided by two shots.
            for name, g in gradients(3 * support_loss(w), w, list(masks), True).items():
                w[name] = w[name] - 0.01 * masks[name] * g
        return w

    options = {"updates": {"masks": {"temperature": temperature}}}
    check(perturb(make_model("mt-net", CHANGES, options)), transformed_conv4, adapt)


def test_mt_net_with_every_mask_open_starts_as_maml():
    opened = make_model("mt-net", {"updates": {"masks": {"logit": 50.0}}}, dataset="omniglot")
    scores = [
        make_runner(model, training=False).answer(make_batch())
        for model in (opened, make_model("maml", dataset="omniglot"))
    ]
    torch.testing.assert_close(*scores)


def test_a_unit_adapts_with_the_probability_that_its_logit_gives():
    model = make_model("mt-net", {"updates": {"masks": {"logit": 1.0, "temperature": 0.2}}})
    masks = model.rule.updates["masks"]
    draws = torch.cat(
        [mask for key in range(200) for mask in masks.draw(context_of(key, False)).values()]
    ).detach()
    assert set(draws.tolist()) == {0, 1}
    assert float(draws.mean()) == pytest.approx(0.731, abs=0.02)


@pytest.mark.parametrize(
    ("method", "network", "epoch"),
    [("l2f", conv4, 10.9), ("l2f", conv4, 11.1), ("l2f-resnet12", resnet12, 11.1)],
)
def test_l2f_descends_from_an_attenuated_start(method, network, epoch):
    def adapt(w, support_loss, key):
        names = [name for name in outside_norms(w) if name.endswith(("weight", "head.bias"))]
        probe = gradients(support_loss(w), w, names, second_order=False)
        summary = torch.stack([g.mean() for g in probe.values()])
        for name, gamma in zip(names, two_layers(w, "rule.attenuator", summary), strict=True):
            w[name] = gamma.sigmoid() * w[name]
        for _ in range(STEPS):
            for name, g in gradients(support_loss(w), w, names, epoch >= 11).items():
                w[name] = w[name] - 0.01 * g
        return w

    check(perturb(make_model(method, CHANGES)), network, adapt, progress=epoch / 60)


@pytest.mark.parametrize(("method", "network"), [("alfa", conv4), ("alfa-resnet12", resnet12)])
def test_alfa_generates_each_steps_rates_and_decays(method, network):
    link = "rule.updates.generated-rates"

    def adapt(w, support_loss, key):
        names = outside_norms(w)
        for step in range(STEPS):
            g = gradients(support_loss(w), w, names, second_order=True)
            summary = [w[name].mean() for name in names] + [g[n].detach().mean() for n in names]
            generated = two_layers(w, f"{link}.generator", torch.stack(summary))
            for k, name in enumerate(names):
                alpha = generated[k] * w[f"{link}.rates"][step, k]
                beta = 1 - generated[len(names) + k] * w[f"{link}.decays"][step, k]
                w[name] = beta * w[name] - alpha * g[name]
        return w

    check(perturb(make_model(method, CHANGES)), network, adapt)


@pytest.mark.parametrize(
    ("method", "side"), [("l2f-resnet12", 11), ("alfa-resnet12", 11), ("tadam", 11), ("bilevel", 6)]
)
def test_a_resnets_last_map_is_as_large_as_in_its_release(method, side):
    model = make_model(method, {"backbone": {"output": "map"}}, size=84)
    assert model.setup.features == (7, side, side)


@pytest.mark.parametrize("method", ["mt-net", "l2f", "alfa"])
def test_a_recipe_that_adapts_nothing_is_refused(method):
    with pytest.raises(FewbenchError, match="needs `adapted` parameters"):
        make_model(method, {"adapted": []})

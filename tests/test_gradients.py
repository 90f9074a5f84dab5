"""Meta-gradients against a peer and against finite differences; compiled against eager."""

import pytest
import torch

import peers
from fewbench.checks.compiling import training_traces
from fewbench.checks.gradients import gradient_equals_finite_differences
from fewbench.checks.outcomes import Skipped
from fewbench.checks.trial import Trial
from fewbench.engine import compiler, tracing
from fewbench.engine.plan import Plan
from support import (
    METHODS,
    REGISTRY,
    SHAPE,
    make_batch,
    make_model,
    make_runner,
    perturb,
    relative_error,
)

MEAN_LOSS = {"train": {"reduction": "mean"}}
ESTIMATING = {"masks", "attenuated-gradient", "generated-rates"}
"""Parts that detach what their releases detach."""


def peer_gradients(model, batch, peer="higher"):
    recipe = model.recipe
    net = peers.Conv4(model.snapshot(), recipe.backbone.options["downsample"] == "stride")
    method = peers.Method(recipe.steps, recipe.updates[0].options["lr"], SHAPE.ways)
    peers.backward(peer, net, method, peers.episodes_of(batch, torch.float64))
    return {name: tensor.grad for name, tensor in net.named_parameters() if tensor.requires_grad}


@pytest.mark.parametrize("peer", peers.LIBRARIES)
@pytest.mark.parametrize("chunk", [1, 2])
@pytest.mark.parametrize("dataset", ["miniimagenet", "omniglot"])
def test_maml_equals_its_peers(dataset, chunk, peer):
    model = perturb(make_model("maml", MEAN_LOSS, {"steps": 3}, dataset=dataset, size=21))
    batch = make_batch(size=21)
    found = make_runner(model, chunk=chunk).learn(batch, 0.0).gradients
    assert relative_error(found, peer_gradients(model, batch, peer)) < 1e-8


def test_compiled_maml_equals_higher():
    """The whole tuned path, with odd sizes, a negative batch norm scale and tied pooling inputs."""
    model = make_model("maml", MEAN_LOSS, {"backbone": {"norm_scale": True}}, size=21)
    perturb(model).load({"norm2.weight": torch.tensor([1.2, -0.7, 0.4, -1.5, 0.9, 1.0])})
    batch = make_batch(episodes=4, size=21)
    for name in ("support", "queries"):
        batch[name][:, :, :12] = 200
    with compiler.compiling():
        found = make_runner(model, chunk=2, compiled=True, lanes=2).learn(batch, 0.0).gradients
    assert relative_error(found, peer_gradients(model, batch)) < 1e-8


@pytest.mark.parametrize("method", METHODS)
def test_meta_gradient_equals_finite_differences(method):
    model = perturb(make_model(method), 0.01)
    trial = Trial(model, SHAPE, REGISTRY.packages)
    parts = {part.name for _, part in model.recipe.parts()}
    first_order = model.recipe.value_at("updates.first-order.until") == 1
    if model.has_own_gradient or first_order or parts & ESTIMATING or not model.learnable():
        with pytest.raises(Skipped, match=r"of its own|does not claim|no meta-parameter"):
            gradient_equals_finite_differences(trial)
    else:
        gradient_equals_finite_differences(trial, Plan(chunk=2, compiled=False))


def test_the_outer_loss_of_maml_is_summed_and_divided_by_the_shots():
    batch = make_batch()
    mean = make_runner(make_model("maml", MEAN_LOSS)).learn(batch, 0.0).gradients
    scale = SHAPE.ways * SHAPE.queries / SHAPE.shots
    found = make_runner(make_model("maml")).learn(batch, 0.0).gradients
    assert relative_error(found, {name: scale * g for name, g in mean.items()}) < 1e-12


def methods_with_parts_of_their_own():
    """Tracing takes seconds, so a method that only rearranges others' parts is left out."""
    seen = set()
    for method in sorted(METHODS, key=len):
        recipe = make_model(method).recipe
        parts = {(part.name, part.options.get("position")) for _, part in recipe.parts()}
        if not parts <= seen:
            seen |= parts
            yield method


@pytest.mark.parametrize("method", list(methods_with_parts_of_their_own()))
def test_traced_training_equals_eager(method):
    deep = make_model(method).recipe.backbone.name == "resnet12"
    changes = {"steps": 2, "backbone": {"widths": [4, 5]} if deep else {}}
    model = perturb(make_model(method, changes, size=19), 0.01)
    training_traces(Trial(model, SHAPE, REGISTRY.packages))


@pytest.mark.parametrize("statistics", ["queries", "episode", "support", "running"])
def test_traced_testing_equals_eager(statistics, traced_only):
    model, batch = perturb(make_model("maml", {"steps": 1})), make_batch(episodes=3)
    eager = make_runner(model, False, statistics=statistics).answer(batch)
    traced = make_runner(model, False, 2, compiled=True, statistics=statistics).answer(batch)
    torch.testing.assert_close(traced, eager, rtol=1e-9, atol=1e-9)


def test_the_in_process_compiler_that_gpus_use_equals_eager(monkeypatch):
    class Product:
        def __call__(self, shared, own):
            return {"y": torch.func.grad(lambda x: (shared["w"] * x).sin().sum())(own["x"])}

    def in_process(request, device):
        wiring, graphs = request.trace(device)
        return compiler._Program(wiring, [tracing.compile_here(graph) for graph in graphs])

    monkeypatch.setattr(compiler, "_program", in_process)
    w, x = torch.linspace(1, 2, 5, requires_grad=True), torch.linspace(0, 1, 5)
    compiler.Compiled(Product())({"w": w}, {"x": x})["y"].sum().backward()
    torch.testing.assert_close(w.grad, (w * x).cos() - w * x * (w * x).sin())

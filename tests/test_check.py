"""`fewbench check`, against one sound plugin and many ways of breaking it."""

import re
from pathlib import Path

import pytest
import torch

import fewbench
from fewbench.checks import verdicts

SOUND = """\
import random

import torch
from torch import nn

from fewbench import Combiner, Extension, GradientRule, Method, Update, hookimpl

SEEN = {}

class Net(nn.Module):
    def __init__(self, setup):
        super().__init__()
        self.linear, self.norm = nn.Linear(3 * setup.image_size, 4), nn.BatchNorm1d(4)

    def forward(self, images):
        return self.norm(self.linear(images[..., 0].flatten(1))).tanh()

class Descent(GradientRule):
    def score(self, learner, task, queries):
        scores = super().score(learner, task, queries)
        return scores

class Scale(Update):
    def __init__(self, setup):
        super().__init__(setup)
        self.rate = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("total", torch.ones(()))
        self.calls = 0

    def forward(self, direction, state, weights, context):
        rate = self.rate
        return {name: rate * value for name, value in direction.items()}, state

class Last(Combiner):
    def forward(self, scores, context):
        return scores[-1]

class Watch(Extension):
    def observe(self, classes, accuracy):
        self.state["seen"] = classes.tolist()

def dim(setup):
    return lambda images, context: images / 2
"""
PARTS = {
    "backbones": '{"net": Net}',
    "rules": '{"descent": Descent}',
    "updates": '{"scale": Scale}',
    "combiners": '{"my-last": Last}',
    "extensions": '{"watch": Watch}',
    "augmentations": '{"dim": dim}',
    "methods": """{"mine": Method("Mine", dict(
        backbone="net", rule="descent", updates=["scale"], combiner="my-last", extensions=["watch"],
        augmentations=["dim"], adapted=["head.*"], steps=2, test_steps=9,
        statistics="running"))}""",
}
HOOKS = "".join(
    f"\n@hookimpl\ndef fewbench_{kind}():\n    return {parts}\n" for kind, parts in PARTS.items()
)
RATE, SCORES, CALLS = "rate = self.rate\n", "return scores\n", "self.calls = 0"
THEN = "\n        "


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks the plugin after pairs of replacements. Tracing is slow, so it is by request."""
    monkeypatch.chdir(tmp_path)

    def run(*changes, traced=(), **options):
        source = SOUND
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert source.count(old) == 1, old
            source = source.replace(old, new + "\n" * old.endswith("\n"))
        Path("mine.py").write_text(source + HOOKS)
        for name in {"compiled testing", "compiled training"} - set(traced):
            monkeypatch.delitem(verdicts.CHECKS, name, raising=False)
        frame = fewbench.check("mine", plugins="mine.py", **options).set_index("check")
        assert torch.get_default_dtype() == torch.float32
        return frame

    return run


def failures(frame):
    return frame["detail"][frame["outcome"] == "failed"].to_dict()


def line(text):
    lines = Path("mine.py").read_text().splitlines()
    return f"mine.py:{next(n for n, found in enumerate(lines, 1) if text in found)}"


def test_a_sound_plugin_passes_every_check(check):
    """Its linear layer's bias comes before a batch norm, and so has no gradient to speak of."""
    assert set(check(traced=verdicts.CHECKS)["outcome"]) == {"passed"}


@pytest.mark.parametrize(
    "changes",
    [
        # A gate at 0 hides the rate's gradient at the start.
        (CALLS, "self.gate = nn.Parameter(torch.zeros(()))", RATE, "rate = self.gate * self.rate"),
        # The rate matters early in training alone.
        (RATE, "rate = torch.where(context.progress < 0.1, self.rate, 0.5)"),
        # A gradient of exactly 0, rightly.
        (RATE, "rate = 0.5 + 0 * self.rate"),
        # Float32 by name, and as a plain attribute.
        (SCORES, "return scores.float() @ torch.eye(task.ways, dtype=torch.float32)"),
        (CALLS, "self.one = torch.ones(1, 1)", RATE, "rate = (self.one @ self.rate[None])[0]"),
        # It needs larger images than the first that are tried.
        ("images[..., 0]", "images[..., 20]"),
    ],
)
def test_unusual_but_sound_code_raises_no_alarm(check, changes):
    assert set(check(*changes)["outcome"]) == {"passed"}


@pytest.mark.parametrize(
    ("changes", "at", "words"),
    [
        ((SCORES, "return scores.T"), "def score", "the shape (3, 9); expected (9, 3)"),
        ((SCORES, "return scores.log()"), "def score", "NaN"),
        (("rate * value", "value[0]"), "direction, state, w", "direction['head.weight']"),
        (("items()}, state", "items()}"), "direction, state, w", "the pair (direction, state)"),
        (("items()}, state", "items()}, {'n': rate}"), "direction, state, w", "added state['n']"),
        (("scores[-1]", "scores"), "self, scores", "Last.forward"),
        (("images / 2", "images[..., 1:]"), "lambda", "(6, 3, 16, 15); expected (6, 3, 16, 16)"),
        (("classes.tolist()", "classes"), "class Watch", "plain JSON"),
        (
            (RATE, "rate = self.rate[None].expand(2).index_select(0, context.step[None])"),
            "rate = self",
            "Scale.forward",
        ),
    ],
)
def test_a_broken_contract_is_traced_to_its_part(check, changes, at, words):
    detail = failures(check(*changes))["shapes"]
    assert line(at) in detail
    assert words in detail


def test_a_gradient_that_starts_as_nan_is_named(check):
    found = failures(check("tensor(0.5)", "tensor(0.0)", RATE, "rate = self.rate.square().sqrt()"))
    assert "not finite for rule.updates.scale.rate" in found["shapes"]


@pytest.mark.parametrize(
    ("changes", "at", "words"),
    [
        ((RATE, "rate = self.rate.detach()"), "detach", "reaches rule.updates.scale.rate"),
        ((RATE, "rate = self.rate.data"), "rate.data", "reaches rule.updates.scale.rate"),
        ((RATE, "rate = self.rate.round()"), "round", "reaches rule.updates.scale.rate"),
        ((RATE, "rate = 0.5"), "self.rate =", "Does any part use it?"),
        ((CALLS, "self.more = [nn.Linear(1, 1)]"), "self.more", "Scale.more"),
        (
            (SCORES, "return scores\n\n    def meta_gradient(self, *_):\n        return {}"),
            "def meta_gradient",
            "Descent.meta_gradient",
        ),
    ],
)
def test_a_parameter_that_cannot_learn_is_named(check, changes, at, words):
    found = failures(check(*changes))
    assert set(found) <= {"parameters", "gradient"}
    assert line(at) in found["parameters"]
    assert words in found["parameters"]


def test_a_wrong_gradient_fails_unless_its_part_owns_up_to_it(check):
    halved = (RATE, "rate = (self.rate + self.rate.detach()) / 2")
    [(name, detail)] = failures(check(*halved)).items()
    assert name == "gradient"
    assert line("detach") in detail
    claimed, measured = map(float, re.search(r"rate, .* of (\S+), .* has (\S+)\.", detail).groups())
    assert measured == pytest.approx(2 * claimed, rel=1e-4)
    frame = check(*halved, CALLS, "self.exact_gradient = False")
    assert not failures(frame)
    assert frame["outcome"]["gradient"] == "skipped"


def test_a_lost_second_order_term_is_found(check):
    assert list(failures(check("rate * value", "rate * value.detach()"))) == ["gradient"]


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ("self.calls += 1", "Scale.calls"),
        ("self.last = direction", "Scale.last"),
        ("self.total.add_(0.1)", "rule.updates.scale.total changes"),
        ("self.late = nn.Buffer(torch.ones(1))", "rule.updates.scale.late changes"),
        # Kept at the first call, so that no later episode changes it.
        ("SEEN.setdefault('first', direction['head.bias'].detach())", "the global SEEN"),
    ],
)
def test_state_that_outlives_an_episode_is_named(check, new, words):
    detail = failures(check(RATE, f"{new}{THEN}rate = self.rate"))["state"]
    assert line(new) in detail
    assert words in detail


def test_hidden_state_is_found_by_its_effect_and_blamed_for_nothing_else(check):
    found = failures(check(RATE, "rate = self.rate * random.uniform(1, 2)"))
    assert list(found) == ["state"]
    assert "another answer each time" in found["state"]


def test_a_dependence_on_the_order_of_queries_is_found(check):
    smoothed = (SCORES, "return scores + scores.roll(1, 0) + scores.roll(-1, 0)")
    [(name, detail)] = failures(check(*smoothed, set="statistics=queries")).items()
    assert name == "query order"
    assert f"Descent.score ({line('def score')})" in detail


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        (SCORES, "return scores - scores.mean(0)", "Descent.score"),
        ("scores[-1]", "scores[-1] / scores[-1].std()", "Last.forward"),
        ("images[..., 0]", "(images - images.mean())[..., 0]", "the backbone Net"),
    ],
)
def test_a_row_that_only_claims_to_be_inductive_is_found(check, old, new, part):
    assert part in failures(check(old, new))["inductive"]


def test_a_transductive_row_may_look_at_its_other_queries(check):
    assert not failures(check(SCORES, "return scores - scores.mean(0)", set="statistics=queries"))


@pytest.mark.parametrize(
    ("new", "failed", "words"),
    [
        ("self.rate * torch.rand(())", "batching", "torch.rand(())` at mine.py:31"),
        ("self.rate if context.step > 0 else -self.rate", "compiled testing", "at mine.py:31"),
        (
            "self.rate * (1 + (type(context.step) is torch.Tensor))",
            "compiled training",
            "differ by",
        ),
    ],
)
def test_code_that_cannot_take_the_fast_path_is_found(check, new, failed, words):
    [(name, detail)] = failures(check(RATE, f"rate = {new}", traced=[failed])).items()
    assert name == failed
    assert words in detail


def test_a_crash_in_training_hides_no_check_of_testing(check):
    frame = check(
        RATE,
        "rate = 1 / 0 if context.training else self.rate",
        "scores[-1]",
        "scores[-1] / scores.std()",
    )
    found = failures(frame)
    assert f"{line('1 / 0')} in Scale.forward raised ZeroDivisionError" in found["shapes"]
    assert list(found) == ["shapes", "inductive"]
    assert frame["outcome"]["query order"] == "passed"


def test_a_constructor_that_raises_is_named(check):
    [(name, detail)] = failures(check(CALLS, "self.calls = setup.absent")).items()
    assert name == "building"
    assert line("setup.absent") in detail


def test_bad_input_gets_a_message(command):
    assert "did you mean 'maml'?" in command("check", "mamal").err
    assert "--set steps=x: steps: expected" in command("check", "maml", "--set", "steps=x").err

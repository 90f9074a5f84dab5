"""Whether every meta-parameter gets a gradient, and the right one."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice, pairwise
from math import isclose

import torch
from torch import Tensor, nn

from fewbench.blame import definition, mention
from fewbench.checks.outcomes import Fault, Skipped
from fewbench.checks.state import owner_of
from fewbench.checks.trial import EARLY, LATE, PLAIN, Trial, first
from fewbench.contracts.task import Tree, mean_loss_scale
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan
from fewbench.engine.tracing import tree_flatten
from fewbench.errors import some

DISTANCES = (1e-8, 1e-9, 1e-10, 1e-7, 1e-6)
"""Too long a step crosses a ReLU's kink, and too short a one is lost in rounding."""
TOLERANCE = 1e-5
MOST_SUSPECTS = 8


def parameters_reach_the_loss(trial: Trial) -> str:
    model = trial.model
    if strays := list(_unregistered(model)):
        raise Fault(
            f"{some(strays, 3)} needs a gradient, but the optimiser will not see it. Use "
            "`nn.Parameter`, `nn.ParameterList` or `nn.ModuleList`"
        )
    if not model.learnable():
        raise Skipped("it has no meta-parameter")
    reached, moved = _reached_and_moved(trial)
    # A gradient of 0 is right where the loss ignores the parameter, as a bias before batch norm.
    cut = [
        name
        for name in model.learnable()
        if name not in reached or (name not in moved and _changes_the_loss(trial, name))
    ]
    if not cut:
        return f"the loss reaches all {len(model.learnable())} learnable tensors"
    made = mention(*owner_of(model, cut[-1]), in_constructor=True) if len(cut) == 1 else None
    cause = _cuts(trial) or "Does any part use it?"
    if model.has_own_gradient:
        cause = f"{definition(model.rule.meta_gradient)} gives none."
    raise Fault(
        f"no gradient reaches {some(cut)}{f' ({made})' if made else ''}. {cause} "
        "If that is meant, list it under `frozen`"
    )


def gradient_equals_finite_differences(trial: Trial, plan: Plan = PLAIN) -> str:
    model = trial.model
    if model.has_own_gradient:
        raise Skipped(f"{type(model.rule).__name__} has a `meta_gradient` of its own")
    if inexact := [m for m in model.modules() if not getattr(m, "exact_gradient", True)]:
        raise Skipped(f"{type(inexact[0]).__name__} does not claim an `exact_gradient`")
    if not model.learnable():
        raise Skipped("it has no meta-parameter")
    trial.require_repeatable()
    if trial.dtype != torch.float64:
        raise Skipped("it does not run in float64, which finite differences need")
    slopes, names = _Slopes(trial, plan), list(model.learnable())
    if not (difference := slopes.difference(names) or slopes.difference(names)):
        return f"it equals finite differences to {TOLERANCE:g}, along two random directions"
    # The parts' own parameters come last, and are the likeliest.
    suspects = ((name, slopes.own_difference(name)) for name in names[::-1][:MOST_SUSPECTS])
    wrong = [f"for {name}, {how}" for name, how in islice(filter(all, suspects), 2)]
    raise Fault(
        f"{'; '.join(wrong) or f'along a random direction, {difference}'}. "
        f"{_cuts(trial) or 'Look for `torch.no_grad` or a custom backward pass.'} "
        "If the method is first-order on purpose, set `exact_gradient = False` on that part"
    )


class _Slopes:
    """The loss's slope along random directions, by the meta-gradient and by trying it."""

    def __init__(self, trial: Trial, plan: Plan) -> None:
        self._trial, self._runner = trial, trial.trainer(plan)
        self._batch = first(trial.training_batch, plan.chunk)
        self._gradients = self._runner.learn(self._batch, LATE).gradients
        queries, shots = self._batch["answers"].shape[1], trial.training_shape.shots
        self._scale = mean_loss_scale(trial.recipe.train.reduction, queries, shots)
        self._random = torch.Generator().manual_seed(2)

    def difference(self, names: list[str]) -> str | None:
        direction = {name: _noise(self._gradients[name], self._random) for name in names}
        claimed = sum(float((self._gradients[n] * d).sum()) for n, d in direction.items())
        claimed, measured = claimed / self._scale, []
        for distance in DISTANCES:
            ahead, behind = (self._loss(direction, step) for step in (distance, -distance))
            measured.append((ahead - behind) / (2 * distance))
            if isclose(measured[-1], claimed, rel_tol=TOLERANCE, abs_tol=1e-12):
                return None
        for slope, nearest in pairwise(sorted(measured)):
            if slope and isclose(slope, nearest, rel_tol=TOLERANCE):
                return f"autograd gives a slope of {claimed:.6g}, but the loss has {slope:.6g}"
        raise Skipped("its loss is too rough here for finite differences to agree with each other")

    def own_difference(self, name: str) -> str | None:
        try:
            return self.difference([name])
        except Skipped:
            return None

    def _loss(self, direction: Tree, distance: float) -> float:
        start, model = self._trial.start, self._trial.model
        model.load({name: start[name].add(d, alpha=distance) for name, d in direction.items()})
        try:
            return self._runner.loss(self._batch, LATE)
        finally:
            model.load({name: start[name] for name in direction})


def _reached_and_moved(trial: Trial) -> tuple[set[str], set[str]]:
    """The parameters that are connected to some loss, and those with a gradient other than 0."""
    model, reached, moved = trial.model, set[str](), set[str]()
    batch = trial.training_batch
    lessons = [
        lambda: trial.trainer().learn(first(batch), LATE),
        lambda: trial.trainer().learn(batch, EARLY),
        lambda: trial.trainer().learn(batch, 0.5),
        *([trial.classify] if trial.classifies else []),
    ]
    with ExitStack() as hooks:
        for name, tensor in model.learnable().items():
            hooks.enter_context(tensor.register_hook(lambda _, name=name: reached.add(name)))
        for lesson in lessons:
            gradients = lesson().gradients
            reached |= gradients.keys() if model.has_own_gradient else set()
            moved |= {name for name, gradient in gradients.items() if gradient.any()}
            if moved == model.learnable().keys():
                break
    return reached | moved, moved


def _changes_the_loss(trial: Trial, name: str) -> bool:
    runner, batch, start = trial.trainer(), first(trial.training_batch), trial.start[name]
    before = runner.loss(batch, LATE)
    trial.model.load({name: start + _noise(start, torch.Generator().manual_seed(3))})
    after = runner.loss(batch, LATE)
    trial.model.load({name: start})
    return not isclose(before, after, rel_tol=1e-5)


def _unregistered(model: Model) -> Iterator[str]:
    """Parameters that parts keep as plain tensors, or in plain lists."""
    registered = {id(parameter) for parameter in model.parameters()}
    for module in model.modules():
        for name, value in vars(module).items():
            held = [
                tensor
                for leaf in tree_flatten(value)[0]
                for tensor in (leaf.parameters() if isinstance(leaf, nn.Module) else [leaf])
                if isinstance(tensor, Tensor) and tensor.is_leaf and tensor.requires_grad
            ]
            if not registered.issuperset(map(id, held)):
                line = mention(type(module), name, in_constructor=True)
                yield f"{type(module).__name__}.{name}{f' ({line})' if line else ''}"


def _cuts(trial: Trial) -> str:
    return f"Gradients stop at {some(list(trial.log.cuts), 3)}." if trial.log.cuts else ""


def _noise(like: Tensor, random: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=random, dtype=like.dtype)

"""Runs every part as a real run would, and holds what it returns against its contract."""

import inspect
import json
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np
from torch import Tensor

from fewbench.blame import definition
from fewbench.checks.outcomes import Fault
from fewbench.checks.trial import EARLY, LATE, Trial, first
from fewbench.contracts.parts import Extension, Update
from fewbench.contracts.task import Task, Tree
from fewbench.engine.model import Model
from fewbench.engine.optimizer import OuterOptimizer
from fewbench.errors import some

Faults = Iterator[str]


def parts_keep_their_contracts(trial: Trial) -> str:
    """The trial's model stays watched, so it serves no other check."""
    model = trial.model
    _check_backbone(model)
    _watch_parts(model)
    if model.setup.pretraining:
        _check_finite(trial.classify().gradients)
        return "every part returns what its contract says"
    trial.tester().answer(first(trial.batch))
    model.learned_quantities()
    if trial.recipe.train.iterations:
        if not (model.learnable() or list(model.rule.buffers())):
            raise Fault("it has nothing to learn; set train.iterations to 0")
        OuterOptimizer(model)  # for its checks
        for progress in (EARLY, LATE):
            _check_finite(trial.trainer().learn(first(trial.training_batch), progress).gradients)
        for extension in model.extensions:
            _check_extension(extension, trial)
        if trial.classifies:
            _check_finite(trial.classify().gradients)
    return "every part returns what its contract says, and all values are finite"


def _check_backbone(model: Model) -> None:
    features, named = model.probe(5), f"the backbone {definition(model.backbone)}"
    if features.ndim < 2 or len(features) != 5:
        raise Fault(f"{named} gave 5 images {_shown(features)}; expected (5, features, ...)")


def _check_finite(gradients: Tree) -> None:
    if wrong := [name for name, gradient in gradients.items() if not gradient.isfinite().all()]:
        raise Fault(
            f"the first meta-gradient is not finite for {some(wrong[::-1])}. Is there a square "
            "root, a norm or a logarithm of 0?"
        )


def _check_extension(extension: Extension, trial: Trial) -> None:
    ways, classes, random = (
        trial.training_shape.ways,
        trial.model.setup.classes,
        np.random.default_rng(0),
    )
    for iteration in range(1, 101):
        seen = np.stack([random.permutation(classes)[:ways] for _ in range(2)])
        extension.observe(seen, random.random(seen.shape, np.float32))
        for episode in extension.extra_episodes(iteration, random):
            if not set(episode) <= set(range(classes)):
                raise Fault(
                    f"{definition(extension.extra_episodes)} asked for the classes {episode}, "
                    f"where there are 0 to {classes - 1}"
                )
        extension.many_shot_images((iteration - 1) / 100, random)
        try:
            json.dumps(extension.state)
        except TypeError as error:
            cause = f"the `state` of {definition(extension)} must hold plain JSON values"
            raise Fault(f"{cause}: {error}") from error


def _watch_parts(model: Model) -> None:
    """Each contract takes a call's result and its arguments, and yields what is wrong."""

    def prepared(result: Any, images: Tensor, *_: Any) -> Faults:
        if not (isinstance(result, tuple) and len(result) == 2):
            yield f"returned {_shown(result)}; expected the pair (images, labels)"
        yield from _sized(result[0], (len(result[1]), *images.shape[1:]), "an image for each label")

    def started(learner: Any, *_: Any) -> Faults:
        yield from _alike(learner, learner, "learner")

    def stepped(result: Any, learner: Tree, task: Task) -> Faults:
        yield from _alike(result, learner, "learner")

    def scored(scores: Any, learner: Tree, task: Task, queries: Tensor) -> Faults:
        yield from _sized(scores, (len(queries), task.ways), "(queries, ways)")

    def classified(scores: Any, task: Task, inputs: Tensor) -> Faults:
        yield from _sized(scores, (len(inputs), model.setup.classes), "(inputs, setup.classes)")

    def one_number(loss: Any, *_: Any) -> Faults:
        yield from () if isinstance(loss, int | float) else _sized(loss, (), "one number")

    def own_gradient(gradients: Any, *_: Any) -> Faults:
        known = model.tensors()
        if unknown := [name for name in gradients if name not in known]:
            yield f"returned gradients for {some(unknown)}, but the parameters are {some([*known])}"
        yield from _alike(gradients, {name: known[name] for name in gradients}, "gradients")

    def link_started(state: Any, *_: Any) -> Faults:
        yield from _alike(state, state, "state")

    def linked(result: Any, direction: Tree, state: Tree, *_: Any) -> Faults:
        if not (isinstance(result, tuple) and len(result) == 2):
            yield f"returned {_shown(result)}; expected the pair (direction, state)"
        yield from _alike(result[0], direction, "direction")
        yield from _alike(result[1], state, "state")

    def needed(learners: Any, steps: int, *_: Any) -> Faults:
        if not learners or not set(learners) <= set(range(steps + 1)):
            yield f"returned {list(learners)}; expected some of the base-learners 0 to {steps}"

    def combined(answer: Any, scores: Tensor, *_: Any) -> Faults:
        yield from _sized(answer, tuple(scores.shape[1:]), "(queries, ways)")

    def augmented(result: Any, images: Tensor, *_: Any) -> Faults:
        yield from _sized(result, tuple(images.shape), "as it was given")

    rule, combiner = model.rule, model.combiner
    links = [module for module in rule.modules() if isinstance(module, Update)]
    contracts: list[tuple[object, str, Callable[..., Faults]]] = [
        (rule, "prepare", prepared),
        (rule, "start", started),
        (rule, "step", stepped),
        (rule, "score", scored),
        (rule, "classify", classified),
        (rule, "extra_loss", one_number),
        (rule, "meta_gradient", own_gradient),
        (combiner, "needs", needed),
        (combiner, "forward", combined),
        (combiner, "loss", one_number),
        *((link, "start", link_started) for link in links),
        *((link, "forward", linked) for link in links),
    ]
    for part, name, contract in contracts:
        setattr(part, name, _held_to(contract, getattr(part, name)))
    model.augmentations = [_held_to(augmented, augment) for augment in model.augmentations]


def _held_to(contract: Callable[..., Faults], function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function, updated=())
    def watched(*arguments: Any, **named: Any) -> Any:
        given = inspect.signature(function).bind(*arguments, **named).args if named else arguments
        # Copies, since a part may put its results in the trees that it was given.
        given = tuple(_copy(argument) for argument in given)
        result = function(*arguments, **named)
        for fault in contract(result, *given):
            raise Fault(f"{definition(function)} {fault}")
        return result

    return watched


def _copy(tree: Any) -> Any:
    return {key: _copy(item) for key, item in tree.items()} if isinstance(tree, dict) else tree


def _sized(found: Any, shape: tuple[int, ...], meaning: str) -> Faults:
    if not isinstance(found, Tensor) or found.shape != shape:
        yield f"returned {_shown(found)}; expected {shape}: {meaning}"
    elif not found.isfinite().all():
        yield "returned NaN or infinity"


def _alike(found: Any, expected: Any, path: str) -> Faults:
    """A tree of tensors, with the names and shapes of `expected`."""
    if isinstance(expected, list | tuple) and isinstance(found, list | tuple):
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    if isinstance(expected, dict) and isinstance(found, dict):
        for key in expected | found:
            if key not in found:
                yield f"left out {path}[{key!r}]"
            elif key not in expected:
                yield f"added {path}[{key!r}], which `start` or its input did not have"
            else:
                yield from _alike(found[key], expected[key], f"{path}[{key!r}]")
    elif not isinstance(expected, Tensor):
        yield f"returned {_shown(found)} for {path}; expected tensors, in dicts"
    elif not isinstance(found, Tensor) or found.shape != expected.shape:
        yield f"returned {_shown(found)} for {path}; expected {tuple(expected.shape)}"
    elif found.isnan().any():  # a state may well start at infinity
        yield f"returned NaN in {path}"


def _shown(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"the shape {tuple(value.shape)}"
    return "None" if value is None else f"a Python {type(value).__name__}"

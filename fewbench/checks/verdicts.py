"""Runs every check on one recipe. No check's failure stops another."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import torch

from fewbench.blame import explain
from fewbench.checks import compiling, gradients, queries, state
from fewbench.checks.building import SHAPE, Builder, default_dtype
from fewbench.checks.outcomes import Fault, Skipped
from fewbench.checks.shapes import parts_keep_their_contracts
from fewbench.checks.trial import Trial
from fewbench.recipe import Recipe
from fewbench.registry import Registry

# Tracing comes last, since it leaves stand-ins for tensors in a part that keeps any.
CHECKS: dict[str, Callable[[Trial], str]] = {
    "state": state.nothing_leaks,
    "parameters": gradients.parameters_reach_the_loss,
    "gradient": gradients.gradient_equals_finite_differences,
    "query order": queries.order_is_irrelevant,
    "inductive": queries.is_inductive,
    "batching": compiling.episodes_batch,
    "compiled testing": compiling.testing_traces,
    "compiled training": compiling.training_traces,
}
OF_TRAINING = ("parameters", "gradient", "compiled training")


class Verdict(NamedTuple):
    check: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str


def verdicts(recipe: Recipe, registry: Registry, size: int | None) -> Iterator[Verdict]:
    try:
        builder = Builder(recipe, registry, size)
        # Before any episode runs, so that it knows the plugins' globals as they were.
        trial = _most_precise(builder)
    except (Exception, SystemExit) as error:
        yield Verdict("building", "failed", explain(error, registry.packages))
        yield from (Verdict(name, "skipped", "it cannot be built") for name in ("shapes", *CHECKS))
        return
    yield Verdict("building", "passed", _conditions(builder.as_run))
    shapes = _judge("shapes", partial(_shapes, builder), registry)
    yield shapes
    left_out = (
        {} if recipe.train.iterations else dict.fromkeys(OF_TRAINING, "it is not meta-trained")
    )
    if recipe.train.iterations and builder.large:
        left_out["compiled testing"] = "to save time, so large a network is traced in training only"
    for name, check in CHECKS.items():
        if name in left_out:
            yield Verdict(name, "skipped", left_out[name])
            continue
        trial.model.load(trial.start)
        with default_dtype(trial.dtype):
            verdict = _judge(name, partial(check, trial), registry, shapes.outcome == "failed")
        yield verdict


def _most_precise(builder: Builder) -> Trial:
    """Only gradients need float64, which is slow, and which some plugins cannot take."""
    single = builder.perturbed(torch.float32)
    with suppress(Exception), default_dtype(torch.float64):
        if builder.recipe.train.iterations:
            double = builder.perturbed(torch.float64)
            if double.answers.dtype == double.outcome.loss.dtype == torch.float64:
                return double
    return single


def _shapes(builder: Builder) -> str:
    if pretraining := builder.pretraining():
        parts_keep_their_contracts(pretraining)
    return parts_keep_their_contracts(builder.as_run)


def _judge(
    name: str, check: Callable[[], str], registry: Registry, misshapen: bool = False
) -> Verdict:
    try:
        return Verdict(name, "passed", check())
    except Skipped as reason:
        return Verdict(name, "skipped", str(reason))
    except Fault as fault:
        return Verdict(name, "failed", str(fault))
    except (Exception, SystemExit) as error:
        if misshapen:
            return Verdict(name, "skipped", "it stops with an error; mend the shapes first")
        return Verdict(name, "failed", explain(error, registry.packages))


def _conditions(trial: Trial) -> str:
    model = trial.model
    return (
        f"{sum(model.parameter_sizes().values()):,} parameters, for {SHAPE.ways}-way "
        f"{SHAPE.shots}-shot episodes of {model.setup.image_size} px noise; inner steps: "
        f"{trial.recipe.steps} in training, {trial.test_steps} in testing"
    )

"""Finds the fastest plan under which a method's plugins still give their plain eager result."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from fewbench.contracts.task import Tree
from fewbench.engine.compiler import compiling
from fewbench.engine.machine import frugal_memory, use_threads
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan
from fewbench.engine.replay import can_capture
from fewbench.engine.runner import Runner
from fewbench.engine.stages import Phase
from fewbench.errors import FewbenchError, first_line
from fewbench.progress import say

CLOSE_ENOUGH = 1e-3
JITTER = {"float32": 1e-5, "tf32": 2e-3, "bfloat16": 1e-2}
"""Relative. More than each precision's rounding, so that it flips more ReLUs than that can."""

PARTIAL_SUMS = 8
"""On a CPU, torch's batch norm adds up each thread's pixels one by one. Over many blank
backgrounds that drifts by more than the jitter, and more threads show by how much."""


@frugal_memory()
def settle(model: Model, phase: Phase, wanted: Plan, batch: Tree, name: str) -> Runner:
    """A runner under `wanted` or, saying why, under the next plan that agrees on `batch`."""
    plain = Runner(model, phase, wanted.plain())
    batch = {key: tensor[: wanted.chunk] for key, tensor in batch.items()}
    # Unlike the plain plan, an unseeded one can be replayed on a GPU.
    gains = wanted.chunk > 1 or can_capture(batch["key"].device)
    if not (gains or wanted.compiled):
        return plain
    reference = _result(plain, batch)
    try:
        runner = Runner(model, phase, wanted.eager())
        if gains:
            _check(runner, plain, batch, reference)
    except Exception as error:  # whatever a plugin does that vmap cannot follow
        say(f"{name}: runs eagerly, one episode at a time: {first_line(error)}")
        return plain
    if wanted.compiled:
        say(f"{name}: compiling for {'training' if phase.training else 'testing'}")
        try:
            with compiling():
                _check(compiled := Runner(model, phase, wanted), plain, batch, reference)
            runner = compiled
        except Exception as error:  # an untraceable plugin, or no C++ compiler
            say(f"{name}: runs eagerly, as it cannot be compiled: {first_line(error)}")
            return runner if gains else plain
    return runner


def _check(runner: Runner, plain: Runner, batch: Tree, reference: Tensor) -> None:
    error = _distance(_result(runner, batch), reference)
    if error <= CLOSE_ENOUGH or not reference.isfinite().all():
        return
    # Second-order gradients can magnify rounding a great deal, so measure by how much they do.
    if not any(error <= 3 * _distance(r, reference) for r in _rounded_otherwise(plain, batch)):
        raise FewbenchError(
            f"its result differs from the plain one by {error:.1%}. Does a part keep Python "
            "state, or draw random numbers other than by `context.noise`?"
        )


def _result(runner: Runner, batch: Tree) -> Tensor:
    if not runner.phase.training:
        return runner.answer(batch).flatten()
    outcome = runner.learn(batch, progress=0.5)
    return torch.cat([t.flatten() for t in (outcome.loss, *outcome.gradients.values())])


def _rounded_otherwise(runner: Runner, batch: Tree) -> Iterator[Tensor]:
    for seed in range(3):
        yield _jittered(runner, batch, seed)
    yield _summed_in_parts(runner, batch)


def _summed_in_parts(runner: Runner, batch: Tree) -> Tensor:
    threads = torch.get_num_threads()
    plan = replace(runner.plan, threads=PARTIAL_SUMS * threads)
    try:
        return _result(Runner(runner.model, runner.phase, plan), batch)
    finally:
        use_threads(threads)


def _jittered(runner: Runner, batch: Tree, seed: int) -> Tensor:
    exact, random = runner.model.snapshot(), torch.Generator().manual_seed(seed)
    jitter = JITTER[runner.model.recipe.precision]
    runner.model.load(
        {
            name: tensor * (1 + jitter * torch.randn(tensor.shape, generator=random).to(tensor))
            for name, tensor in exact.items()
            if tensor.is_floating_point()
        }
    )
    try:
        return _result(runner, batch)
    finally:
        runner.model.load(exact)


def _distance(result: Tensor, reference: Tensor) -> float:
    return float((result - reference).norm() / reference.norm().clamp(min=1e-30))

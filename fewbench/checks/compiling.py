"""Whether a method can take the fast path: several episodes at once, through traced graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from fewbench.blame import explain
from fewbench.checks.outcomes import Fault
from fewbench.checks.trial import LATE, Trial, agree
from fewbench.contracts.task import Tree
from fewbench.engine import compiler
from fewbench.engine.builder import Request
from fewbench.engine.plan import Plan
from fewbench.errors import some

TRACED = Plan(chunk=2, compiled=True)
TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-2}

_SLOW = 'A run would go on eagerly, and more slowly; see "Code that compiles" in docs/plugins.md'
_FROZEN = (
    f"Tracing freezes Python values: does a part count steps, or test a tensor's type? {_SLOW}"
)


def episodes_batch(trial: Trial) -> str:
    trial.require_repeatable()
    together = trial.tester(Plan(chunk=len(trial.answers), compiled=False))
    if not agree(_fast(trial, lambda: together.answer(trial.batch)), trial.answers):
        raise Fault(f"episodes get other answers under `vmap` than one by one. {_SLOW}")
    return "episodes get the same answers under `vmap` as one by one"


def training_traces(trial: Trial) -> str:
    eager = trial.outcome
    traced = _fast(trial, lambda: trial.trainer(TRACED).learn(trial.training_batch, LATE))
    # As one vector, since a gradient that batch norm cancels is rounding and nothing else.
    found, expected = ({"loss": outcome.loss} | outcome.gradients for outcome in (traced, eager))
    error = relative_error(found, expected)
    if not (error < TOLERANCE[eager.loss.dtype] and traced.right.equal(eager.right)):
        raise Fault(f"traced, its loss and meta-gradient differ by {error:.2%}. {_FROZEN}")
    kept = eager.remembered.items()
    if wrong := [n for n, v in kept if not agree(traced.remembered[n], v)]:
        raise Fault(f"traced, it remembers other values for {some(wrong)}. {_FROZEN}")
    return "traced forward and backward graphs give the eager meta-gradient; no C++ was compiled"


def testing_traces(trial: Trial) -> str:
    trial.require_repeatable()
    if not agree(_fast(trial, lambda: trial.tester(TRACED).answer(trial.batch)), trial.answers):
        raise Fault(f"traced, it gives other answers. {_FROZEN}")
    return "traced graphs give the eager answers; no C++ was compiled"


def relative_error(found: Tree, expected: Tree) -> float:
    """Of two mappings with the same names, as one vector."""
    assert set(found) == set(expected)
    difference = torch.stack([(found[name] - expected[name]).norm() for name in expected])
    return float(difference.norm() / torch.stack([t.norm() for t in expected.values()]).norm())


@contextmanager
def traced_only() -> Iterator[None]:
    """Compiled plans run their traced graphs as they are, without the minute of C++."""

    def program(request: Request, device: torch.device) -> Any:
        wiring, graphs = request.trace(device)
        kernels: Any = [lambda inputs, graph=graph: graph(*inputs) for graph in graphs]
        return compiler._Program(wiring, kernels)

    with patch.object(compiler, "_program", program):
        yield


def _fast[Result](trial: Trial, work: Callable[[], Result]) -> Result:
    """`work` has run eagerly already, so any error is owed to batching or tracing it."""
    try:
        with traced_only():
            return work()
    except Exception as error:
        raise Fault(f"{explain(error, trial.log.packages).rstrip('.')}. {_SLOW}") from error

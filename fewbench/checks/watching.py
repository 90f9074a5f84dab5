"""A runner that notes what the parts do."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fewbench.blame import line_of, package_of
from fewbench.contracts.task import Tree
from fewbench.engine.compiler import Compiled
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan
from fewbench.engine.runner import STAGES, Runner
from fewbench.engine.stages import Phase, Stage

_CUTTING = {
    *(Tensor.detach, Tensor.item, Tensor.__float__, Tensor.tolist, Tensor.numpy),
    *(Tensor.data.__get__, torch.detach, Tensor.round, torch.round, Tensor.sign, torch.sign),  # type: ignore[attr-defined]
}


@dataclass
class Log:
    packages: Collection[str]
    """Those of the plugins."""
    cuts: dict[str, None] = field(default_factory=dict)
    """The plugins' lines that no gradient passes, in the order in which they ran."""
    results: list[tuple[str, Any]] = field(default_factory=list)
    """Of each stage that gave something for each query."""


class WatchedRunner(Runner):
    def __init__(self, model: Model, phase: Phase, plan: Plan, log: Log) -> None:
        super().__init__(model, phase, plan)
        for name in STAGES:
            compiled = plan.compiled and name in model.heavy_stages
            stage = _WatchedStage(name, model, phase, compiled, log)
            self._stages[name] = Compiled(stage) if compiled else stage

    @torch.no_grad()
    def loss(self, batch: Tree, progress: float) -> float:
        """As `learn` finds it, without the backward pass."""
        learnable, self._learnable = self._learnable, {}
        try:
            return float(self.learn(batch, progress).loss)
        finally:
            self._learnable = learnable


@dataclass(frozen=True)
class _WatchedStage(Stage):
    log: Log

    def __call__(self, shared: Tree, own: Tree) -> tuple[Any, Tree]:
        with _Watch(self.log, shared["progress"].dtype):
            result, remembered = super().__call__(shared, own)
        if self.name in ("embed", "score", "answer") and not self.phase.training:
            self.log.results.append(
                (self.name, result["queries"] if self.name == "embed" else result)
            )
        return result, remembered


class _Watch(TorchFunctionMode):
    """Notes where a plugin cuts the gradient, and gives one that asks for float32 the `dtype`."""

    def __init__(self, log: Log, dtype: torch.dtype) -> None:
        super().__init__()
        self._log, self._dtype = log, dtype

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _CUTTING:
            self._note_caller()
        if func is Tensor.float:
            return args[0].to(self._dtype)
        named = {key: self._widened(value) for key, value in (kwargs or {}).items()}
        return func(*map(self._widened, args), **named)

    def _widened(self, argument: Any) -> Any:
        return self._dtype if argument is torch.float32 else argument

    def _note_caller(self) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name in ("_note_caller", "__torch_function__"):
            frame = frame.f_back
        if frame and package_of(frame) in self._log.packages:
            self._log.cuts[line_of(frame.f_code, frame.f_lineno)] = None

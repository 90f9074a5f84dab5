"""Runs the stages over several episodes at once, compiled or eagerly."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fewbench.contracts.task import Tree, mean_loss_scale
from fewbench.engine.compiler import Compiled
from fewbench.engine.machine import is_out_of_memory, use_threads
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan
from fewbench.engine.recomputing import recomputed
from fewbench.engine.replay import Replayed, can_capture
from fewbench.engine.stages import Phase, Stage
from fewbench.engine.tracing import tree_map
from fewbench.errors import FewbenchError
from fewbench.progress import say

STAGES = ("embed", "start", "step", "score", "answer", "loss", "meta_gradient")

CHUNKS_A_LANE = 4


class Outcome(NamedTuple):
    """What training learns from a meta-batch. Tensors are means over it, but for `right`."""

    loss: Tensor
    right: Tensor
    """(episodes, queries): whether each answer was right."""
    gradients: Tree
    remembered: Tree


def full_chunks(count: int, size: int, device: torch.device) -> Tensor:
    """(chunks, size) indices of `count` things, which start again to fill the last chunk.

    With one size, nothing compiles twice, and rounding does not depend on the count.
    """
    return (torch.arange(count + -count % size, device=device) % count).view(-1, size)


class Runner:
    """A batch is a tree of tensors with episodes along the first axis; see `Bank.batch`."""

    def __init__(self, model: Model, phase: Phase, plan: Plan) -> None:
        self.model, self.phase, self.plan = model, phase, plan
        self._tensors = model.tensors()
        self._learnable = model.learnable()
        floats = (tensor for tensor in self._tensors.values() if tensor.is_floating_point())
        self._like = next(floats, torch.empty(0))
        self._steps = [
            torch.tensor(step, device=self._like.device) for step in range(max(phase.steps, 1))
        ]
        self._stages: dict[str, Callable[[Tree, Tree], tuple[Any, Tree]]] = {
            name: Stage(name, model, phase, fused=False) for name in STAGES
        }
        for name in model.heavy_stages if plan.compiled else ():
            self._stages[name] = Compiled(Stage(name, model, phase, fused=True))
        self._lanes = ThreadPoolExecutor(plan.lanes)
        # These plans reseed the generator from Python, which a replay would skip.
        self.replayed = Replayed(can_capture(self._like.device) and not plan.draws)

    @property
    def batch_size(self) -> int:
        """Episodes to answer in one call, at whose end the lanes wait for each other."""
        return self.plan.chunk * self.plan.lanes * (CHUNKS_A_LANE if self.plan.lanes > 1 else 1)

    def answer(self, batch: Tree) -> Tensor:
        """(episodes, queries, ways) logits."""

        def logits(walk: _Walk) -> Tensor:
            return walk.run("answer", scores=walk.adapt())

        return self._within_memory(lambda: self._over_chunks(batch, logits))

    def answer_each(self, batch: Tree, ensemble: Sequence[Tree]) -> Tensor:
        """(members, episodes, queries, ways) logits. A lone member must be loaded already."""
        members = []
        for weights in ensemble:
            if len(ensemble) > 1:
                self.model.load(weights)
            members.append(self.replayed(self.answer, batch, batch["queries"].dtype))
        return torch.stack(members)

    def learn(self, batch: Tree, progress: float) -> Outcome:
        """The meta-gradient of a meta-batch, with one chunk's graph in memory for each lane.

        The batch may hold `progress` as a tensor too, which is then what the parts see.
        """
        return self._within_memory(lambda: self._learn(batch, progress))

    def embed(self, batch: Tree) -> Tensor:
        """(episodes, support and queries, ...) features, from a backbone that does not adapt."""

        def features(walk: _Walk) -> Tensor:
            return torch.cat([walk.support, walk.queries], 1)

        return self._within_memory(lambda: self._over_chunks(batch, features))

    def needs(self, progress: float) -> tuple[int, ...]:
        """All that `progress` decides as a Python value."""
        if self.phase.classifying:
            return (0,)
        return tuple(self.model.combiner.needs(self.phase.steps, self.phase.training, progress))

    def as_tensor(self, number: float) -> Tensor:
        return self._like.new_full((), number)

    def _within_memory[Result](self, work: Callable[[], Result]) -> Result:
        while True:
            try:
                use_threads(self.plan.threads)
                return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self.replayed.capturing:
                    raise
                if (leaner := self.plan.leaner()) is None:
                    raise FewbenchError("one episode does not fit in the memory") from error
            self._lanes.shutdown(cancel_futures=True)
            self.plan, self._lanes = leaner, ThreadPoolExecutor(leaner.lanes)
            self.replayed.enabled = False  # a graph holds its memory for good
            how = "recomputing" if leaner.recompute else f"{leaner.chunk * leaner.lanes} at a time"
            say(f"out of memory: going on with the same episodes, {how}")

    def _each[Result](
        self, work: Callable[[Any], Result], chunks: Sequence[Any]
    ) -> Iterator[Result]:
        def in_lane(chunk: Any) -> Result:
            use_threads(self.plan.threads)
            return work(chunk)

        return self._lanes.map(in_lane, chunks) if self.plan.lanes > 1 else map(work, chunks)

    def _over_chunks(self, batch: Tree, work: Callable[["_Walk"], Tensor]) -> Tensor:
        @torch.no_grad()
        def on_chunk(chunk: Tensor) -> Tensor:
            return work(_Walk(self, {name: t[chunk] for name, t in batch.items()}, progress=1.0))

        count = len(batch["key"])
        chunks = full_chunks(count, self.plan.chunk, self._like.device).unbind()
        return torch.cat(list(self._each(on_chunk, chunks)))[:count]

    def _learn(self, batch: Tree, progress: float) -> Outcome:
        def learn_chunk(start: int) -> Outcome:
            chunk = {n: t[start : start + size] if t.ndim else t for n, t in batch.items()}
            return self._learn_chunk(chunk, progress)

        count = len(batch["key"])
        size = self.plan.chunk if count % self.plan.chunk == 0 else 1
        rights, sums = [], None
        for part in self._each(learn_chunk, range(0, count, size)):
            rights.append(part.right)
            terms = (part.loss, part.gradients, part.remembered)
            sums = terms if sums is None else tree_map(torch.add, sums, terms)
        loss, gradients, remembered = tree_map(lambda total: total / count, sums)
        return Outcome(loss, torch.cat(rights), gradients, remembered)

    @torch.no_grad()
    def load_remembered(self, outcome: Outcome) -> None:
        for name, value in outcome.remembered.items():
            self._tensors[name].copy_(value)

    def _learn_chunk(self, batch: Tree, progress: float) -> Outcome:
        """Sums over the chunk."""
        answers = batch["answers"]
        with torch.set_grad_enabled(not self.model.has_own_gradient):
            walk = _Walk(self, batch, progress)
            scores = walk.adapt()
            loss = walk.run("loss", scores=scores, learner=walk.learner, answers=answers).sum()
        if self.model.has_own_gradient:
            with torch.no_grad():
                each = walk.run(
                    "meta_gradient", learner=walk.learner, queries=walk.queries, answers=answers
                )
            gradients = {name: each[name].sum(0) for name in self._learnable if name in each}
        else:
            reduction = self.model.recipe.train.reduction
            scale = mean_loss_scale(reduction, answers.shape[1], self.phase.shots)
            wanted = list(self._learnable.values())
            found = wanted and torch.autograd.grad(scale * loss, wanted, materialize_grads=True)
            gradients = dict(zip(self._learnable, found, strict=True))
        with torch.no_grad():
            right = walk.run("answer", scores=scores).argmax(-1) == answers
        remembered = {name: value.sum(0) for name, value in walk.remembered.items()}
        return Outcome(loss.detach(), right, gradients, remembered)


class _Walk:
    """One chunk of episodes, taken through adaptation to the scores that the combiner needs."""

    def __init__(self, runner: Runner, batch: Tree, progress: float) -> None:
        self._runner, self._progress = runner, progress
        self._shared = {
            "tensors": runner._tensors,
            "step": runner._steps[0],
            "progress": batch["progress"] if "progress" in batch else runner.as_tensor(progress),
        }
        self._own = {name: batch[name] for name in ("support", "labels", "key")}
        if runner.plan.seeded:
            torch.manual_seed(int(batch["key"]))
        self.remembered: Tree = {}
        self.queries = batch["queries"]
        if not runner.model.adapts_backbone and self.queries.dtype == torch.uint8:
            self._own |= self.run("embed", queries=self.queries)
            self.queries = self._own.pop("queries")
        self.support = self._own["support"]

    def adapt(self) -> Tensor:
        """(episodes, needed base-learners, queries, ways)"""
        runner, phase = self._runner, self._runner.phase
        needed = runner.needs(self._progress)
        self.learner = {} if phase.classifying else self.run("start")
        scores = {}
        for taken in range(phase.steps + 1):
            if taken:
                self._shared["step"] = runner._steps[taken - 1]
                self.learner = self.run("step", learner=self.learner)
            if taken in needed:
                scores[taken] = self.run("score", learner=self.learner, queries=self.queries)
                if (shape := scores[taken].shape[1:]) != (self.queries.shape[1], phase.ways):
                    raise FewbenchError(
                        f"the rule scored {self.queries.shape[1]} queries of {phase.ways} classes "
                        f"with a tensor of shape {tuple(shape)}"
                    )
        return torch.stack([scores[taken] for taken in needed], 1)

    def run(self, stage: str, **own: Any) -> Any:
        function, heavy = self._runner._stages[stage], stage in self._runner.model.heavy_stages
        if self._runner.plan.recompute and heavy and torch.is_grad_enabled():
            function = recomputed(function)
        result, remembered = function(self._shared, self._own | own)
        self.remembered |= remembered
        return result

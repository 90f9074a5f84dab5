"""The one training loop: meta-train, validate, keep the best, checkpoint."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewbench.contracts.parts import Extension
from fewbench.contracts.task import Tree
from fewbench.data.episodes import Episodes
from fewbench.engine.checkpoint import Checkpoint, State
from fewbench.engine.job import Job
from fewbench.engine.machine import describe
from fewbench.engine.optimizer import OuterOptimizer
from fewbench.engine.runner import Runner
from fewbench.engine.testing import count_correct
from fewbench.engine.updating import update
from fewbench.engine.weights import Weights, write_tensors
from fewbench.progress import bar, say
from fewbench.results.records import Curve

CHECKPOINT_FILE = "checkpoint.safetensors"
TRAINED_FILE = "trained.safetensors"
WEIGHTS_FILE = "weights.safetensors"
SECONDS_BETWEEN_CHECKPOINTS = 15.0
SECONDS_BETWEEN_READINGS = 2.0
CURVE_POINTS = 100


class Diverged(Exception):
    pass


class Trainer:
    def __init__(
        self, job: Job, folder: Path, fresh: bool, on_saved: Callable[[Path], None]
    ) -> None:
        self.job, self.folder, self._on_saved = job, folder, on_saved
        self._iterations = job.cell.recipe.train.iterations
        self._optimizer = OuterOptimizer(job.model) if self._iterations else None
        self._unread: list[Tensor] = []
        self._classifier: Runner | None = None
        self.best: dict[int, Weights] = {}
        trained, unfinished = folder / TRAINED_FILE, folder / CHECKPOINT_FILE
        if trained.exists() and not fresh:
            self._restore(Checkpoint.read(trained))
        elif unfinished.exists() and fresh == trained.exists():  # a rerun resumes a rerun alone
            self._restore(Checkpoint.read(unfinished))
        else:
            self.state = State(
                device=describe(job.device),
                threads=job.slot.threads,
                training_plan=job.training_plan(),
                testing_plan=job.testing_plan(),
            )

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.state, self.best = checkpoint.state, checkpoint.best
        self.job.model.load(checkpoint.weights)
        if self._optimizer:
            self._optimizer.load(checkpoint.optimizer)
        for extension, kept in zip(self.job.model.extensions, self.state.extensions, strict=True):
            extension.state = kept
        state, job = self.state, self.job
        if not state.device.endswith(here := describe(job.device)):  # its plans suit another
            state.testing_plan = job.testing_plan()
            if not state.finished:
                state.device, state.threads = f"{state.device}, then {here}", job.slot.threads
                state.training_plan = job.training_plan()
        if not state.finished:
            say(f"{job.cell.name}: resuming at iteration {state.iteration:,}")

    @property
    def selected(self) -> list[Weights]:
        return [self.best[iteration] for _, iteration in self.state.best]

    @cached_property
    def validator(self) -> Runner:
        started = time.perf_counter()
        runner = self.job.runner(self.job.testing(), self.state.testing_plan)
        self.state.testing_plan = runner.plan
        self.state.timings.preparation_seconds += time.perf_counter() - started
        return runner

    def train(self, on_speed: Callable[[float], None] = lambda seconds: None) -> None:
        """`on_speed` is told the seconds an iteration takes, as soon as they are known."""
        if self.state.finished:
            return
        if self.state.iteration == 0:
            self._plot_quantities()
        if self.state.iteration < self._iterations:
            started = time.perf_counter()
            runner = self.job.runner(self.job.training, self.state.training_plan)
            if runner.plan.falls_short_of(self.state.training_plan):  # so would testing
                self.state.testing_plan = runner.plan.eager()
            self.state.training_plan = runner.plan
            self.state.timings.preparation_seconds += time.perf_counter() - started
            self._loop(runner, on_speed)
        self._validate()
        write_tensors(self.folder / WEIGHTS_FILE, self.selected[0])
        self._on_saved(self.folder / WEIGHTS_FILE)
        self.state.finished = True
        self._save()
        (self.folder / CHECKPOINT_FILE).unlink(missing_ok=True)
        self._on_saved(self.folder / CHECKPOINT_FILE)

    def _loop(self, runner: Runner, on_speed: Callable[[float], None]) -> None:
        state, cell = self.state, self.job.cell
        curve_every = max(1, self._iterations // CURVE_POINTS)
        last_reading = last_save = time.perf_counter()
        with bar(f"{cell.name}: training", self._iterations, state.iteration) as progress:
            while state.iteration < self._iterations:
                self._iterate(runner)
                progress.advance()
                last = state.iteration == self._iterations
                logging = last or state.iteration % curve_every == 0
                validating = not last and state.iteration % cell.validate_every == 0
                waited = time.perf_counter() - last_reading > SECONDS_BETWEEN_READINGS
                if not (logging or validating or waited):
                    continue
                self._read(last_reading)
                on_speed(median(state.speeds))
                loss, accuracy = map(fmean, zip(*state.unlogged, strict=True))
                progress.note = f"loss {loss:.3f}, accuracy {accuracy:.1%}"
                if logging:
                    self._plot("training loss", loss)
                    self._plot("training accuracy", accuracy)
                    self._plot_quantities()
                    state.unlogged.clear()
                if validating:
                    self._validate()
                if (
                    last
                    or validating
                    or time.perf_counter() - last_save > SECONDS_BETWEEN_CHECKPOINTS
                ):
                    self._save()
                    last_save = time.perf_counter()
                last_reading = time.perf_counter()

    def _iterate(self, runner: Runner) -> None:
        job, iteration = self.job, self.state.iteration
        batch = job.training_batch(iteration)
        loss, right = self._update(runner, batch)
        self._unread.append(torch.stack([loss, right.to(loss).mean()]))
        for number, extension in enumerate(job.model.extensions):
            if type(extension).observe is not Extension.observe:  # this waits for the device
                episodes = job.training_episodes(iteration)
                extension.observe(*self._by_class(episodes, batch["answers"], right))
            self._extend(runner, extension, number)
        self.state.iteration += 1

    def _extend(self, runner: Runner, extension: Extension, number: int) -> None:
        job, iteration = self.job, self.state.iteration
        stream = f"extra {number} {iteration}"
        random = np.random.default_rng([job.cell.seed, iteration, number])
        if classes := extension.extra_episodes(iteration + 1, random):
            extra, size = job.extra_episodes(stream, classes), job.cell.recipe.train.meta_batch
            for start in range(0, len(extra), size):
                self._update(runner, job.bank.batch(extra[start : start + size]))
        if size := extension.many_shot_images(iteration / self._iterations, random):
            self._classifier = self._classifier or job.classifier(size, runner.plan)
            self._update(self._classifier, job.many_shot_batch(stream, size))

    def _update(self, runner: Runner, batch: Tree) -> tuple[Tensor, Tensor]:
        assert self._optimizer
        return update(runner, self._optimizer, batch, self.state.iteration / self._iterations)

    def _by_class(self, episodes: Episodes, answers: Tensor, right: Tensor) -> tuple[Any, Any]:
        totals = torch.zeros(episodes.turns.shape).scatter_add(
            1, answers.cpu(), right.cpu().float()
        )
        accuracy = (totals / episodes.shape.queries).numpy()
        return self.job.store.splits["train"].positions(episodes.support[..., 0]), accuracy

    def _read(self, since: float) -> None:
        """Fetch the latest losses. On a GPU, this is where the loop waits for the device."""
        readings = torch.stack(self._unread).tolist()
        self._unread.clear()
        state, seconds = self.state, time.perf_counter() - since
        for iteration, (loss, _) in enumerate(readings, state.iteration - len(readings) + 1):
            if not math.isfinite(loss):
                raise Diverged(f"the training loss became {loss} at iteration {iteration:,}")
        state.unlogged += map(tuple, readings)
        state.speeds = [*state.speeds[-CURVE_POINTS:], seconds / len(readings)]
        state.timings.training_seconds += seconds
        state.timings.seconds_per_iteration = median(state.speeds)

    def _validate(self) -> None:
        job, state = self.job, self.state
        if not all(tensor.isfinite().all() for tensor in job.model.tensors().values()):
            raise Diverged(f"the weights were no longer finite at iteration {state.iteration:,}")
        accuracy = self._validation_accuracy() if job.cell.validation_episodes else 0.0
        ranked = sorted([*state.best, (accuracy, state.iteration)], reverse=True)
        state.best = ranked[: job.cell.recipe.train.keep]
        self.best[state.iteration] = job.model.snapshot(without=job.model.given_names)
        self.best = {iteration: self.best[iteration] for _, iteration in state.best}

    def _validation_accuracy(self) -> float:
        job, state, validator = self.job, self.state, self.validator
        started = time.perf_counter()
        episodes = job.fixed_episodes("val", job.cell.validation_episodes)
        counts = count_correct(validator, job.bank, episodes, f"{job.cell.name}: validating")
        accuracy = sum(counts.by_all) / episodes.queries.size
        state.timings.validation_seconds += time.perf_counter() - started
        self._plot("validation accuracy", accuracy)
        say(f"{job.cell.name}: iteration {state.iteration:,}, validation accuracy {accuracy:.2%}")
        return accuracy

    def _plot_quantities(self) -> None:
        for name, value in self.job.model.learned_quantities().items():
            if math.isfinite(value):
                self._plot(name, value)

    def _plot(self, name: str, value: float) -> None:
        self.state.curves.setdefault(name, Curve()).add(self.state.iteration, value)

    def _save(self) -> None:
        model, state = self.job.model, self.state
        state.extensions = [extension.state for extension in model.extensions]
        optimizer = self._optimizer.state() if self._optimizer and not state.finished else {}
        weights = {} if state.finished else model.snapshot(without=model.given_names)
        file = TRAINED_FILE if state.finished else CHECKPOINT_FILE
        Checkpoint(state, weights, optimizer, self.best).write(self.folder / file)
        self._on_saved(self.folder / file)

"""`fewbench predict`"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fewbench.commands.common import (
    PHOTO_SIZE,
    Location,
    frame_of,
    overrides_of,
    paths,
    split_cell_name,
)
from fewbench.commands.trained import one_cell, suits_any_images, trained_job
from fewbench.contracts.datasets import Dataset
from fewbench.contracts.parts import Setup
from fewbench.data.episodes import Shape
from fewbench.data.examples import find_examples, find_files, read_files
from fewbench.engine.assembly import Jobs
from fewbench.engine.machine import Slot, cell_settings, choose_slots
from fewbench.engine.model import Model, build_model
from fewbench.engine.predicting import Predictor
from fewbench.engine.stored import stored_weights
from fewbench.engine.weights import Weights, read_weights
from fewbench.errors import FewbenchError
from fewbench.progress import bar
from fewbench.recipe import Recipe
from fewbench.suites.experiment import Experiment
from fewbench.suites.recipes import method_layers, resolve
from fewbench.suites.source import Overrides, find_suite, parse_setting
from fewbench.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


class _Learner(NamedTuple):
    model: Model
    ensemble: list[Weights]
    dataset: Dataset
    """Says how to prepare images."""


def predict(
    model: str,
    images: Location | Sequence[Location],
    *,
    support: Location,
    top: int = 1,
    transductive: bool = False,
    weights: Location | None = None,
    device: str | None = None,
    results: Location = "results",
    data: Location | None = None,
    plugins: Location | Sequence[Location] = (),
    **overrides: Any,
) -> pd.DataFrame:
    """Label `images` after the examples in `support`: each one's `top` labels, likeliest first.

    `model` is a trained cell, as SUITE:ROW/COLUMN, or a pretrained method.
    """
    if top < 1:
        raise FewbenchError(f"--top: expected at least 1, not {top}")
    classes, files = find_examples(Path(support).expanduser()), find_files(paths(images))
    if not files:
        raise FewbenchError("there are no images to label")
    workspace, [slot] = Workspace(results, data, plugins), choose_slots(device, 1, None)
    file = Path(weights).expanduser() if weights else None
    shape = Shape(len(classes), round(sum(map(len, classes.values())) / len(classes)), 1)
    if ":" in model:
        learner = _of_cell(workspace, model, shape, file, slot, overrides)
    else:
        recipe = _recipe_of(workspace, model, shape, overrides_of((), **overrides))
        learner = _untrained(workspace, model, recipe, shape, file)
    examples = [
        # By content, so that file names cannot change an answer.
        sorted(read_files(members, learner.dataset), key=lambda pixels: pixels.tobytes())
        for members in classes.values()
    ]
    labels = [label for label, members in enumerate(examples) for _ in members]
    ranked, names = [], list(classes)
    with (
        cell_settings(slot, learner.model.recipe.precision),
        closing(read_files(files, learner.dataset)) as pixels,
        bar("labelling", len(files)) as progress,
    ):
        flat = [image for members in examples for image in members]
        predictor = Predictor(
            learner.model, learner.ensemble, flat, labels, slot.device, transductive
        )
        for batch in predictor.probabilities(pixels):
            best = batch.topk(min(top, len(names)))
            ranked += list(zip(best.indices.tolist(), best.values.tolist(), strict=True))
            progress.advance(len(batch))
    lines = [
        (str(path), names[label], probability)
        for path, answer in zip(files, ranked, strict=True)
        for label, probability in zip(*answer, strict=True)
    ]
    return frame_of(lines, columns=["path", "label", "probability"])


def _of_cell(
    workspace: Workspace,
    name: str,
    shape: Shape,
    weights: Path | None,
    slot: Slot,
    overrides: dict[str, Any],
) -> _Learner:
    suite, only = split_cell_name(name)
    experiment = Experiment(find_suite(suite), overrides_of(only, **overrides), workspace.registry)
    cell, ways = one_cell(experiment, [only]), shape.ways
    if suits_any_images(cell, weights):
        return _untrained(workspace, cell.name, cell.recipe, shape, None)
    job = trained_job(workspace, experiment, cell, Jobs(workspace.registry, slot, compiled=False))
    cell, index, model = job.cell, job.store.index, job.model
    ensemble = stored_weights(job, workspace.results.models, weights).ensemble
    if cell.recipe.head and not (cell.recipe.train.iterations or cell.recipe.inherit or weights):
        # Its head was never trained, so it can have any size.
        model = build_model(cell, replace(cell.shape, ways=ways), index, workspace.registry)
        ensemble = [{n: t for n, t in w.items() if n in model.backbone_names} for w in ensemble]
    elif cell.recipe.head and ways > cell.shape.ways:
        raise FewbenchError(
            f"{cell.name} has a head that was trained for {cell.shape.ways} classes, but --support "
            f"holds {ways}; use a cell with more ways, or a method without a head"
        )
    own = Dataset(index.title, {}, index.size, grey=index.channels == 1, crop=index.crop)
    return _Learner(model, ensemble, workspace.catalog.registered(cell.dataset) or own)


def _recipe_of(workspace: Workspace, method: str, shape: Shape, overrides: Overrides) -> Recipe:
    if overrides != Overrides(settings=overrides.settings):
        raise FewbenchError(f"{method} is a method, not a cell, so it takes --set but no budget")
    layers = method_layers(method, "", shape, workspace.registry)
    changes = map(parse_setting, overrides.settings)
    (_, recipe), *others = resolve([*layers, *changes], workspace.registry, method)
    if recipe.trains or others:
        raise FewbenchError(
            f"{method} must be trained first: run it in a suite, and name its cell, "
            f"such as fc100:{method}/5w1s"
        )
    return recipe


def _untrained(
    workspace: Workspace, name: str, recipe: Recipe, shape: Shape, weights: Path | None
) -> _Learner:
    setup = Setup(3, recipe.image_size or PHOTO_SIZE, shape.ways, shape.shots, recipe.steps)
    model = Model(recipe, setup, workspace.registry, seed=0)
    if not (model.pretrained_on or weights):
        raise FewbenchError(f"{name}: its backbone is not pretrained; pass --weights")
    ensemble = [read_weights(weights, model) if weights else {}]
    return _Learner(model, ensemble, Dataset(name, {}, setup.image_size, crop=True))

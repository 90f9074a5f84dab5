"""Times whole commands, each from the start of its process."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

Line = tuple[str, float | None, float]
"""The work, its target and its measure, in seconds."""


def seconds_of(*words: object, **variables: object) -> float:
    command = [sys.executable, "-m", "fewbench", *map(str, words)]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    started = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def measure() -> Iterator[Line]:
    yield "`fewbench --help`", 0.5, min(seconds_of("--help") for _ in range(3))
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        yield from _importing(scratch)
        yield from _running(scratch)
        yield "`report` over 1,000 records", 3, _reporting(scratch)


def _importing(scratch: Path) -> Iterator[Line]:
    from fewbench.data.store import Store

    random = np.random.default_rng(0)
    for label in range(100):
        (folder := scratch / "images" / f"class{label}").mkdir(parents=True)
        for number, coarse in enumerate(random.integers(0, 256, (600, 21, 21, 3), "u1")):
            Image.fromarray(coarse).resize((84, 84)).save(folder / f"{number}.jpg")
    store = ("--data", scratch / "store")
    yield "importing 60,000 images", 30, seconds_of("data", "import", "big", folder.parent, *store)
    started = time.perf_counter()
    Store(scratch / "store" / "big").images[-1].sum()
    yield "opening them", 1, time.perf_counter() - started


def _suite(scratch: Path, rows: object, **budget: int) -> tuple[object, ...]:
    suite = {"dataset": "big", "columns": {"5w1s": {"ways": 5, "shots": 1}}, "rows": rows}
    (scratch / "suite.yaml").write_text(json.dumps(suite | {"budgets": {"paper": budget}}))
    return scratch / "suite.yaml", "--data", scratch / "store", "--results", scratch / "results"


def _running(scratch: Path) -> Iterator[Line]:
    """MAML 5-way 1-shot at 84 px. Inductor's own cache starts empty too."""
    words = _suite(scratch, ["maml"], iterations=100, validation_episodes=20, episodes=100)
    caches = {"FEWBENCH_CACHE": scratch / "cache", "TORCHINDUCTOR_CACHE_DIR": scratch / "inductor"}
    for cache, target in (("cold", 60), ("from the disk cache", 10)):
        whole = seconds_of("run", *words, "--compile", "--rerun", **caches)
        timings = json.loads(next(scratch.glob("results/records/*/*")).read_text())["timings"]
        yield f"compiling and checking one cell, {cache}", target, timings["preparation_seconds"]
    work = sum(timings[f"{stage}_seconds"] for stage in ("training", "validation", "test"))
    yield "a whole `run` of 100 iterations and 120 episodes, from the cache", None, whole
    yield "of that, training, validating and testing", None, work


def _reporting(scratch: Path) -> float:
    from fewbench.results.provenance import with_provenance
    from fewbench.results.records import Record
    from fewbench.suites.experiment import Experiment
    from fewbench.suites.source import Overrides
    from fewbench.workspace import Workspace

    model = Record.model_validate_json(next(scratch.glob("results/records/*/*")).read_bytes())
    rows = {f"row{n}": {"method": "maml", "train": {"lr": (n + 1) / 1e5}} for n in range(200)}
    words = _suite(scratch, rows, seeds=5)
    workspace = Workspace(scratch / "results", scratch / "store", ())
    experiment = Experiment(words[0], Overrides(), workspace.registry)
    for cell in experiment.select(()):
        facts = {"identity": cell.identity, "key": cell.key(model.fingerprint), "title": cell.title}
        facts |= {"options": cell.options, "correct": model.correct * 6}
        workspace.results.add(
            cell, with_provenance(model.model_copy(update=facts), cell, experiment)
        )
    return seconds_of("report", *words)

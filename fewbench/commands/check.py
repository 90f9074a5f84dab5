"""`fewbench check`"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fewbench.commands.common import Location, Words, frame_of, words
from fewbench.progress import bar
from fewbench.recipe import Recipe
from fewbench.registry import Registry
from fewbench.suites.recipes import merge_layers, method_layers, resolve
from fewbench.suites.source import parse_setting

if TYPE_CHECKING:
    import pandas as pd


def check(
    method: str, *, plugins: Location | Sequence[Location] = (), set: Words = ()
) -> pd.DataFrame:
    """Try a method on made-up episodes, and return each `check` with its `outcome` and `detail`.

    `set` changes the recipe, or names the `dataset` whose variant of it to try.
    """
    import torch

    from fewbench.checks.building import SHAPE
    from fewbench.checks.verdicts import CHECKS, verdicts

    registry, place = Registry(plugins), f"method '{method}'"
    settings = [parse_setting(text, [*Recipe.model_fields, "dataset"]) for text in words(set)]
    given = merge_layers([s for s in settings if s.keys() & {"dataset", "image_size"}], place)
    layers = [*method_layers(method, str(given.get("dataset", "")), SHAPE, registry)]
    layers += [setting for setting in settings if "dataset" not in setting]
    _, recipe = resolve(layers, registry, place)[0]
    found = []
    with bar(f"checking {method}", len(CHECKS) + 2) as progress, torch.random.fork_rng(devices=[]):
        for verdict in verdicts(recipe, registry, given.get("image_size")):
            found.append(verdict)
            progress.advance()
    counts = Counter(verdict.outcome for verdict in found)
    summary = ", ".join(
        f"{counts[outcome]} {outcome}" for outcome in ("failed", "passed", "skipped")
    )
    lines = [
        f"- {'**FAILED**' if outcome == 'failed' else outcome} {name}: {detail}.\n"
        for name, outcome, detail in found
    ]
    frame = frame_of(found)
    frame.attrs = {"files": [], "markdown": f"{''.join(lines)}\n{method}: {summary}\n"}
    return frame

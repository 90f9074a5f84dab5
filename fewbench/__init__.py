"""Few-shot learning benchmarks: the papers' tables, measured on your machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Written out, since type checkers read it.
__all__ = [
    "Augmentation",
    "Combiner",
    "Context",
    "Dataset",
    "Download",
    "Extension",
    "FewbenchError",
    "GradientRule",
    "Method",
    "Network",
    "PretrainedOn",
    "Reduction",
    "Rule",
    "Sample",
    "Setup",
    "Task",
    "Tree",
    "Update",
    "Variant",
    "check",
    "compare",
    "current_context",
    "evaluate",
    "hookimpl",
    "import_data",
    "list_data",
    "list_parts",
    "predict",
    "read_pickle",
    "report",
    "run",
    "split_by_hash",
]

# Names load on first use, so that `fewbench --help` does not wait for torch.
if TYPE_CHECKING:
    from fewbench.commands.check import check
    from fewbench.commands.compare import compare
    from fewbench.commands.data import import_data, list_data
    from fewbench.commands.evaluate import evaluate
    from fewbench.commands.parts import list_parts
    from fewbench.commands.predict import predict
    from fewbench.commands.report import report
    from fewbench.commands.run import run
    from fewbench.contracts.context import Context, current_context
    from fewbench.contracts.datasets import Dataset, Download, Sample, split_by_hash
    from fewbench.contracts.gradient import GradientRule
    from fewbench.contracts.hooks import hookimpl
    from fewbench.contracts.methods import Method, Variant
    from fewbench.contracts.parts import (
        Augmentation,
        Combiner,
        Extension,
        Network,
        Rule,
        Setup,
        Update,
    )
    from fewbench.contracts.pretrained import PretrainedOn
    from fewbench.contracts.task import Task, Tree
    from fewbench.data.pickles import read_pickle
    from fewbench.errors import FewbenchError
    from fewbench.recipe import Reduction
else:
    _HOMES = {
        "commands.check": ("check",),
        "commands.compare": ("compare",),
        "commands.data": ("import_data", "list_data"),
        "commands.evaluate": ("evaluate",),
        "commands.parts": ("list_parts",),
        "commands.predict": ("predict",),
        "commands.report": ("report",),
        "commands.run": ("run",),
        "contracts.context": ("Context", "current_context"),
        "contracts.datasets": ("Dataset", "Download", "Sample", "split_by_hash"),
        "contracts.gradient": ("GradientRule",),
        "contracts.hooks": ("hookimpl",),
        "contracts.methods": ("Method", "Variant"),
        "contracts.parts": (
            "Augmentation",
            "Combiner",
            "Extension",
            "Network",
            "Rule",
            "Setup",
            "Update",
        ),
        "contracts.pretrained": ("PretrainedOn",),
        "contracts.task": ("Task", "Tree"),
        "data.pickles": ("read_pickle",),
        "errors": ("FewbenchError",),
        "recipe": ("Reduction",),
    }

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"fewbench.{module}"), name)
        raise AttributeError(f"module 'fewbench' has no attribute {name!r}")

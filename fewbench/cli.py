"""The command line: a thin layer over `fewbench.commands`, which load only when a command runs."""

import atexit
import gc
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import fewbench
from fewbench.errors import FewbenchError
from fewbench.spreadsheet import to_csv

if TYPE_CHECKING:
    import pandas as pd

_STYLE: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
app = typer.Typer(
    help="Few-shot learning benchmarks: the papers' tables, measured on your machine.",
    add_completion=False,
    pretty_exceptions_enable=False,
    **_STYLE,
)
data_app = typer.Typer(help="Import and list datasets.", **_STYLE)
app.add_typer(data_app, name="data")


def _many(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{help} May repeat.")


Words = list[str] | None
Suite = Annotated[str, Argument(help="A YAML file, or the name of a shipped suite.")]
Only = Annotated[Words, _many("--only", "ROW/COLUMN", "Cells to use; a glob, such as '*/5w1s'.")]
Add = Annotated[Words, _many("--add", "METHOD", "Add a method as a row.")]
Set = Annotated[Words, _many("--set", "KEY=VALUE", "Change the rows' recipes, or the suite.")]
Plugins = Annotated[Words, _many("--plugin", "FILE.py", "Load a plugin from a file.")]
Budget = Annotated[str | None, Option(metavar="NAME", help="One of the suite's; paper by default.")]
Iterations = Annotated[int | None, Option(metavar="N", help="Training iterations.")]
Episodes = Annotated[int | None, Option(metavar="N", help="Test episodes.")]
Seeds = Annotated[int | None, Option(metavar="N", help="Training seeds.")]
ValidateOnly = Annotated[bool, Option("--validate-only", help="Never touch a test episode.")]
Device = Annotated[str | None, Option(metavar="NAME", help="cpu, cuda or cuda:0,1; a GPU if any.")]
Eager = Annotated[bool | None, Option("--eager/--compile", help="By default, whichever is faster.")]
Accept = Annotated[bool, Option("--accept-terms", help="Accept a dataset's terms, to download it.")]
Weights = Annotated[Path | None, Option(metavar="FILE", help="Safetensors, to use instead.")]
Images = Annotated[Path | None, Option(metavar="DIR", help="Your own, as the dataset.")]
Results = Annotated[Path, Option(metavar="DIR", help="Where tables, records and models go.")]
Data = Annotated[Path | None, Option(metavar="DIR", help="The dataset store; or FEWBENCH_DATA.")]


@app.command()
def run(
    suite: Suite,
    only: Only = None,
    images: Images = None,
    add: Add = None,
    plugins: Plugins = None,
    set: Set = None,
    budget: Budget = None,
    iterations: Iterations = None,
    episodes: Episodes = None,
    seeds: Seeds = None,
    validate_only: ValidateOnly = False,
    device: Device = None,
    workers: Annotated[int | None, Option(metavar="N", help="Cells to run at once.")] = None,
    threads: Annotated[int | None, Option(metavar="N", help="CPU threads for each cell.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    eager: Eager = None,
    rerun: Annotated[bool, Option("--rerun", help="Train finished cells again.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the cells only.")] = False,
    accept_terms: Accept = False,
    results: Results = Path("results"),
    data: Data = None,
) -> None:
    """Train and test a suite's missing cells, and write its tables."""
    frame = fewbench.run(**_arguments(locals()))
    _print_pages(frame)
    if not dry_run and any(status != "done" for status in frame.get("status", ())):
        raise typer.Exit(1)


@app.command()
def evaluate(
    suite: Suite,
    only: Only = None,
    images: Images = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="Another one to test on.")] = None,
    shots: Annotated[int | None, Option(metavar="N", help="Another number to test with.")] = None,
    seen_classes: Annotated[
        bool, Option("--seen-classes", help="Keep classes that it trained on.")
    ] = False,
    inductive: Annotated[bool, Option("--inductive", help="Answer each query alone.")] = False,
    weights: Weights = None,
    episode_file: Annotated[Path | None, Option(help="Episodes as image names, in JSON.")] = None,
    save_episodes: Annotated[Path | None, Option(help="Write the episodes to this file.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print each episode's result too.")] = False,
    add: Add = None,
    plugins: Plugins = None,
    set: Set = None,
    budget: Budget = None,
    iterations: Iterations = None,
    episodes: Episodes = None,
    seeds: Seeds = None,
    device: Device = None,
    eager: Eager = None,
    accept_terms: Accept = False,
    results: Results = Path("results"),
    data: Data = None,
) -> None:
    """Test one trained cell, or given weights. Stores nothing."""
    result = fewbench.evaluate(**_arguments(locals()))
    interval = f" ± {result.interval:.2f}" if result.interval is not None else ""
    line = f"{result.cell}: {result.accuracy:.2f}{interval}% on {len(result.correct):,} episodes"
    print(json.dumps(asdict(result)) if as_json else line)


@app.command()
def predict(
    model: Annotated[str, Argument(help="A trained SUITE:ROW/COLUMN, or a pretrained method.")],
    images: Annotated[list[Path], Argument(help="Files, or folders of them.")],
    support: Annotated[Path, Option(metavar="DIR", help="A folder of examples for each class.")],
    top: Annotated[int, Option(metavar="N", help="Labels for each image.")] = 1,
    transductive: Annotated[bool, Option("--transductive", help="Judge them together.")] = False,
    weights: Weights = None,
    add: Add = None,
    plugins: Plugins = None,
    set: Set = None,
    budget: Budget = None,
    iterations: Iterations = None,
    episodes: Episodes = None,
    seeds: Seeds = None,
    device: Device = None,
    results: Results = Path("results"),
    data: Data = None,
) -> None:
    """Label new images after a few examples, as CSV."""
    frame = fewbench.predict(**_arguments(locals())).round(4)
    table = to_csv([frame.columns, *frame.itertuples(index=False)])
    sys.stdout.buffer.write(os.fsencode(table))  # a file's name may be any bytes


@app.command()
def report(
    suite: Annotated[str | None, Argument(help="By default, every suite that was run.")] = None,
    images: Images = None,
    format: Annotated[str | None, Option(metavar="NAME", help="markdown, latex or csv.")] = None,
    add: Add = None,
    plugins: Plugins = None,
    set: Set = None,
    budget: Budget = None,
    iterations: Iterations = None,
    episodes: Episodes = None,
    seeds: Seeds = None,
    validate_only: ValidateOnly = False,
    results: Results = Path("results"),
    data: Data = None,
) -> None:
    """Write tables, plots and the leaderboard from stored records, without training."""
    _print_pages(fewbench.report(**_arguments(locals())))


@app.command()
def compare(
    cells: Annotated[list[str], Argument(help="Two or more, each as SUITE:ROW/COLUMN.")],
    images: Images = None,
    add: Add = None,
    plugins: Plugins = None,
    set: Set = None,
    budget: Budget = None,
    iterations: Iterations = None,
    episodes: Episodes = None,
    seeds: Seeds = None,
    results: Results = Path("results"),
    data: Data = None,
) -> None:
    """Give the paired differences between measured cells, on their common episodes."""
    arguments = _arguments(locals())
    _print_pages(fewbench.compare(*arguments.pop("cells"), **arguments))


@app.command()
def check(
    method: Annotated[str, Argument(help="A registered method.")],
    plugins: Plugins = None,
    set: Set = None,
) -> None:
    """Try a method on small made-up episodes, and say what is wrong with it."""
    frame = fewbench.check(**_arguments(locals()))
    _print_pages(frame)
    if "failed" in list(frame["outcome"]):
        raise typer.Exit(1)


@app.command("list")
def list_parts(plugins: Plugins = None) -> None:
    """List suites, methods and parts."""
    _print_frame(fewbench.list_parts(**_arguments(locals())))


@data_app.command("import")
def import_data(
    name: Annotated[str, Argument(help="A standard dataset's name, or one of your own.")],
    path: Annotated[Path, Argument(help="Class folders, archives, or a CSV or other file.")],
    size: Annotated[int | None, Option(help="Pixels a side, for a dataset of your own.")] = None,
    crop: Annotated[bool, Option("--crop", help="Keep the central square; do not squash.")] = False,
    split_seed: Annotated[int | None, Option(metavar="N", help="Another split by class.")] = None,
    plugins: Plugins = None,
    data: Data = None,
) -> None:
    """Decode images into the store."""
    _print_frame(fewbench.import_data(**_arguments(locals())))


@data_app.command("list")
def list_data(plugins: Plugins = None, data: Data = None) -> None:
    """List datasets, and which are imported."""
    _print_frame(fewbench.list_data(**_arguments(locals())))


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A command's parameters carry the names of its function's."""
    arguments = {k: value for k, value in given.items() if value is not None and k != "as_json"}
    if arguments.get("accept_terms") is False and sys.stdin and sys.stdin.isatty():
        arguments["accept_terms"] = lambda terms: typer.confirm(f"{terms}\nAccept?", err=True)
    return arguments


def _print_pages(frame: "pd.DataFrame") -> None:
    print(frame.attrs["markdown"], end="", flush=True)
    for file in frame.attrs["files"]:
        print(f"wrote {file}", file=sys.stderr)


def _print_frame(frame: "pd.DataFrame") -> None:
    print(frame.to_markdown(index=False, tablefmt="simple", missingval="", disable_numparse=True))


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it lists, on stderr, each of its objects left uncollected
        gc.freeze()


def main() -> None:
    # Searching torch's objects for cycles is a third of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    try:
        app()
    except FewbenchError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )

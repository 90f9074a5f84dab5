"""Prints each method's time for an outer iteration of its own recipe, on FC100 5-way 1-shot.

python benchmarks/methods.py [METHOD ...]

Recipes differ in their work, so the last column is the one to compare: the rate of the
convolutions and matrix products that the work needs.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from contenders import Work, job_of, ours
from harness import race


def line(method: str, scratch: Path) -> list[str]:
    import floor

    work = Work(f"fc100:{method}/5w1s", settings=("image_size=32",))
    job = job_of(work, scratch)
    if not job.cell.recipe.trains:
        return [method, "trains nothing", ""]
    if pretrains := not (job.cell.recipe.train.iterations and job.model.learnable()):
        work = Work(work.cell, "pretraining", work.settings)
    [timing] = race({method: partial(ours, work, scratch)}, rounds=3, seconds=0.7).values()
    rate = floor.operations(work, scratch) / timing.seconds
    name = method + ", pretraining" * pretrains
    return [name, f"{timing.seconds:.3g} s", f"{rate / 1e9:.0f}"]


def main() -> None:
    from tabulate import tabulate

    from fewbench.registry import Registry

    lines = []
    with TemporaryDirectory() as scratch:
        for method in sys.argv[1:] or sorted(Registry().entries["method"]):
            lines.append(line(method, Path(scratch)))
            print(*lines[-1], file=sys.stderr)
    print(tabulate(lines, ["Method", "Iteration", "GFLOP/s"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()

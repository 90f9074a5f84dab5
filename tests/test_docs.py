"""The pages for plugin authors, followed as a reader would follow them."""

import re
import shlex
from pathlib import Path

import pytest

from fewbench.checks import verdicts
from fewbench.contracts import hooks
from fewbench.registry import Registry
from support import ROOT, TINY_SUITE, read_records

HOOKS = [name.removeprefix("fewbench_") for name in vars(hooks) if name.startswith("fewbench_")]
SMOKE = ("--budget", "smoke")


def blocks(page):
    """Each as its language and its text."""
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_in_small(command, page):
    """The page's `run` command, on a suite with the same rows that needs no glyphs."""
    [run] = [line for _, text in blocks(page) for line in text.splitlines() if " run " in line]
    protonet = "rows:\n  protonet: {backbone: {filters: 4}, train: {ways: 3}}"
    Path("suite.yaml").write_text(TINY_SUITE.replace("rows:", protonet))
    words = shlex.split(run.replace("quickstart", "suite.yaml"))[1:]
    result = command(*words, "--budget", "smoke")
    assert result.code == 0, result.err
    return read_records()


@pytest.mark.parametrize("hook", HOOKS)
def test_each_hooks_example_is_used_by_the_run_on_its_page(command, hook):
    page = f"hooks/{hook}.md"
    Path("mine.py").write_text("".join(text for kind, text in blocks(page) if kind == "python"))
    entries = Registry("mine.py").entries[hook.removesuffix("s")]
    [name] = [name for name, entry in entries.items() if entry.plugin == "mine.py"]
    [record] = run_in_small(command, page)
    assert f"'{name}'" in repr(record) or record["cell"].startswith(f"{name}/")
    assert f"(hooks/{hook}.md)" in (ROOT / "docs/plugins.md").read_text()


def test_the_overviews_example_runs_and_records_its_quantities(command):
    plugin, method = (text for kind, text in blocks("plugins.md") if kind == "python")
    Path("mine.py").write_text(f"{plugin}\n{method}\nLearnedRate.quantities = quantities\n")
    records = {record["title"]: record for record in run_in_small(command, "plugins.md")}
    assert "rate/step 5" in records["My method"]["curves"]


def test_the_tutorial(command, monkeypatch):
    # Other tests trace, which takes most of a check's time.
    for name in ("compiled testing", "compiled training"):
        monkeypatch.setitem(verdicts.CHECKS, name, lambda trial: "")
    plugin, results = Path("mine.py"), []
    for kind, text in blocks("tutorial.md"):
        if kind == "python":
            plugin.write_text(text)
        elif kind == "diff":
            old, new = (line[1:] for line in text.splitlines())
            plugin.write_text(plugin.read_text().replace(old, new))
        elif kind == "sh":
            words = shlex.split(text)[1:]
            results.append(command(*words, *(() if words[0] == "check" else SMOKE)))
        else:
            assert text.strip() in results[-1].out
    assert [result.code for result in results] == [1, 0, 0, 0, 0], results[-1].err
    assert Path("results/quickstart.smoke.add-mine.md").read_text() == results[2].out
    assert [record["title"] for record in read_records()].count("Cosine means") == 2

import json
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import fewbench
from fewbench.results import latex
from fewbench.results.markdown import to_markdown
from fewbench.results.page import Page
from made_up import tables_in, write_record
from support import TINY_SUITE, read_records

NAMES = ["a|b", "_a_", "<b>a</b>", "=1+1", "5% $x$", r"\input{x}\|", "-1", "[a](b) & ~~c~~", "@a"]


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("fewbench.workspace.draw_contest", lambda plot: b"")


def test_names_stay_text_in_markdown_and_csv(command):
    for place, name in enumerate(NAMES):
        write_record(name, [15 - place, 14 - place])
    [(_, lines)] = tables_in(command("report").out)
    assert [line["Method"] for line in lines] == NAMES
    sheet = pd.read_csv(StringIO(command("report", "--format", "csv").out))
    assert list(sheet["Method"]) == [f"'{n}" if n[0] in "=-@" else n for n in NAMES]
    assert list(sheet["Gap"][1:]) == [-5.0 * place for place in range(1, len(NAMES))]


@pytest.mark.parametrize(
    "text", ["- a", "+ a", "---", "1. a", "2) a", "# a", "> a", "    a", "1.5"]
)
def test_a_remark_stays_a_paragraph(text):
    html = MarkdownIt().render(to_markdown(Page("a", "a", "a", [], remarks=[text])))
    assert html.endswith(f"<p>{text.strip().replace('>', '&gt;')}</p>\n")


def test_latex_spells_out_what_it_would_obey():
    assert latex.escape(r"[1] \a{b} 5% $_&#^~ <|> --set α") == (
        r"{[}1{]} \textbackslash{}a\{b\} 5\% \$\_\&\#\textasciicircum{}\textasciitilde{} "
        r"\textless{}\textbar{}\textgreater{} -{}-set $\alpha$"
    )


TABLE = """
tables:
  - title: 100% mine
    source: Someone
    rows: [{row: maml, title: A & B, published: {3w1s: 48.70 ± 1.84}, note: Misprinted.}, protonet]
"""


def test_a_table_has_the_same_figures_in_every_format(command):
    Path("suite.yaml").write_text(TINY_SUITE.replace("rows:", "rows:\n  protonet:") + TABLE)
    [(accuracy, interval)] = fewbench.run("suite.yaml", only="maml")[
        ["accuracy", "interval"]
    ].values
    tex = command("report", "suite.yaml", "--format", "latex").out
    assert tex == Path("results/suite.tex").read_text()
    figures = rf"{accuracy:.2f} $\pm$ {interval:.2f} & 48.70 $\pm$ 1.84"
    assert f"\\midrule\nA \\& B (1) & conv4 & 6 & yes & {figures} \\\\\n" in tex
    assert "(1) Misprinted." in tex
    assert r"\toprule" in Path("results/LEADERBOARD.tex").read_text()

    text = command("report", "suite.yaml", "--format", "csv").out
    assert text == Path("results/suite.csv").read_text()
    maml, protonet = pd.read_csv(StringIO(text)).to_dict("records")
    ends = ("", " interval", " published", " published interval")
    assert [maml[f"3-way 1-shot{end}"] for end in ends] == pytest.approx(
        [accuracy, interval, 48.7, 1.84]
    )
    assert (maml["Iterations"], maml["notes"]) == (6, "Method: Misprinted.")
    assert protonet["3-way 1-shot status"] == "not run"
    assert "did you mean 'latex'" in command("report", "--format", "tex").err


def test_a_table_declares_outside_data(command):
    command("run", "suite.yaml")
    [file], [record] = Path("results/records").rglob("*.json"), read_records()
    outside = {"name": "ImageNet-1k", "test_classes": 5, "shared_classes": 4}
    file.write_text(json.dumps(record | {"outside_data": outside}))
    page = command("report", "suite.yaml").out
    [(_, [line])] = tables_in(page)
    assert line["Pretraining"] == "ImageNet-1k"
    assert "(1) conv4 was pretrained on ImageNet-1k, which overlaps the test classes" in page


def test_a_page_says_which_columns_test_on_all_classes(command):
    suite = TINY_SUITE.replace("queries: 3}", "queries: 3, classes: all}")
    Path("suite.yaml").write_text(suite.replace("{meta_batch: 2}", "{iterations: 0}"))
    assert command("run", "suite.yaml").code == 0
    page = command("report").out
    assert page.count("all the classes") == 2
    assert "chosen on" not in page

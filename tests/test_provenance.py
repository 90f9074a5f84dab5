"""Records that travel: to a clone, and to another machine."""

import shutil
from pathlib import Path

import pytest

import fewbench
from fewbench.engine.training import Trainer
from support import TINY_SUITE, read_records

PRETRAINED = TINY_SUITE.replace("steps: 1", "steps: 1\n    pretrain: {iterations: 2, batch: 4}")


@pytest.fixture
def move_to(project, monkeypatch):
    def move(machine):
        monkeypatch.setattr("fewbench.results.provenance._mark_file", lambda: project / machine)

    move("ours")
    return move


def test_a_run_says_what_was_measured_elsewhere_and_a_rerun_trains_every_stage(
    command, move_to, monkeypatch
):
    Path("suite.yaml").write_text(PRETRAINED)
    command("run", "suite.yaml")
    [ours] = read_records()
    assert "another machine" not in command("run", "suite.yaml").err

    move_to("theirs")
    result = command("run", "suite.yaml")
    assert "0 of 1 cells to run" in result.err
    assert "measured on another machine, and not run here: maml/3w1s" in result.err
    assert "--rerun" in result.err
    assert f"(machine {ours['machine']}, torch" in result.out
    assert ours["finished"][:10] in result.out

    trained, iterate = [], Trainer._iterate
    monkeypatch.setattr(
        Trainer, "_iterate", lambda t, r: trained.append(t.job.cell.column) or iterate(t, r)
    )
    result = command("run", "suite.yaml", "--rerun")
    assert trained == ["pretraining"] * 2 + ["3w1s"] * 6
    assert ours["machine"] not in result.out
    trained.clear()
    command("run", "suite.yaml", "--rerun")
    assert trained == ["3w1s"] * 6


def test_figures_from_two_machines_each_say_which(command, move_to):
    Path("suite.yaml").write_text(TINY_SUITE.replace("rows:", "rows:\n  fomaml: {steps: 1}"))
    command("run", "suite.yaml", "--only", "maml")
    move_to("theirs")
    lines = command("run", "suite.yaml").out.splitlines()
    for record in read_records():
        [row] = [line for line in lines if line.startswith(f"| {record['title']} ")]
        [note] = [line for line in lines if f"machine {record['machine']}" in line]
        assert note[:3] in row


def test_a_home_that_cannot_be_written_stops_no_run(command, move_to):
    move_to("suite.yaml/mark")
    assert command("run", "suite.yaml").code == 0
    assert "another machine" not in command("run", "suite.yaml").err
    shutil.rmtree("results/models")
    assert "another machine" in command("run", "suite.yaml").err


def test_a_clone_without_the_data_regenerates_every_byte(project, move_to, monkeypatch):
    def generated():
        files = [file for file in Path("results").rglob("*.*") if file.parent.name != "views"]
        return {f: f.read_bytes() for f in files if not {"models", "records"} & set(f.parts)}

    fewbench.run("suite.yaml", seeds=2)
    for format in ("latex", "csv"):
        fewbench.report(format=format)
    before = generated()
    assert {file.suffix for file in before} == {".md", ".tex", ".csv", ".png"}

    for folder in ("records", "views"):
        shutil.copytree(Path("results", folder), Path("clone/results", folder))
    shutil.copy("suite.yaml", "clone")
    monkeypatch.chdir("clone")
    move_to("theirs")
    for format in ("latex", "csv"):
        fewbench.report(format=format, data="nothing")
    assert generated() == before


@pytest.mark.parametrize("with_models", [False, True])
@pytest.mark.parametrize("stop", [("pretraining", 1), ("3w1s", 3)])
def test_a_stopped_rerun_of_anothers_cell_resumes(move_to, monkeypatch, stop, with_models):
    Path("suite.yaml").write_text(PRETRAINED)
    fewbench.run("suite.yaml")
    [ours] = read_records()
    move_to("theirs")
    if not with_models:
        shutil.rmtree("results/models")
    saved, save = [], Trainer._save

    def interrupted(trainer):
        save(trainer)
        if not trainer.state.finished:
            saved.append((trainer.job.cell.column, trainer.state.iteration))
            if saved[-1] == stop and saved.count(stop) == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_save", interrupted)
    monkeypatch.setattr("fewbench.engine.training.SECONDS_BETWEEN_CHECKPOINTS", -1)
    with pytest.raises(KeyboardInterrupt):
        fewbench.run("suite.yaml", rerun=True)
    assert read_records() == [ours]
    fewbench.run("suite.yaml", rerun=True)
    assert saved == [("pretraining", 1), ("pretraining", 2), *(("3w1s", n + 1) for n in range(6))]
    [theirs] = read_records()
    assert theirs["machine"] != ours["machine"]
    assert theirs["correct"] == ours["correct"]

"""A run that is stopped, however rudely, ends where an unbroken one ends."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import fewbench
from fewbench.engine import training
from support import outcome, read_records


def test_a_compiled_run_survives_kill_9(project):
    words = ["run", "suite.yaml", "--compile", "--iterations", "400", "--episodes", "50"]
    words += ["--set", "budgets.paper.validate_every=50", "--results"]

    def start(results):
        command = [sys.executable, "-m", "fewbench", *words, results]
        return subprocess.Popen(
            command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
        )

    log = start("unbroken").communicate()[1]
    assert "validation accuracy" in log
    assert log.splitlines()[-1].startswith("wrote "), "a library had the last word"
    with start("broken") as victim:
        while victim.poll() is None and not list(Path("broken").glob("models/*/checkpoint*")):
            time.sleep(0.005)
        victim.kill()
    assert victim.returncode == -signal.SIGKILL
    assert not read_records("broken")
    assert "resuming at iteration" in start("broken").communicate()[1]
    assert outcome("broken") == outcome("unbroken")
    assert outcome("broken")[2], "it was not compiled"


@pytest.mark.parametrize("writes_left", range(0, 12, 2))
def test_a_full_disk_loses_nothing_that_was_stored(command, monkeypatch, writes_left):
    command("run", "suite.yaml", "--results", "unbroken", "--seeds", 2)
    command("run", "suite.yaml")
    finished = read_records()
    sync, allowance = os.fsync, iter(range(writes_left))

    def filling(descriptor):
        if next(allowance, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        result = command("run", "suite.yaml", "--seeds", 2)
    assert result.code == 1
    assert "cannot write: No space left on device" in result.err
    assert finished[0] in read_records()
    assert not list(Path("results").rglob("*.partial"))
    assert command("run", "suite.yaml", "--seeds", 2).code == 0
    assert [r["correct"] for r in read_records()] == [
        r["correct"] for r in read_records("unbroken")
    ]


def test_an_interrupted_rerun_keeps_the_finished_model(project, monkeypatch):
    fewbench.run("suite.yaml")
    save = training.Trainer._save

    def interrupted(trainer):
        save(trainer)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training.Trainer, "_save", interrupted)
        fewbench.run("suite.yaml", rerun=True)
    assert fewbench.evaluate("suite.yaml").correct == read_records()[0]["correct"]


def test_a_resumed_cell_keeps_its_threads(project, monkeypatch):
    fewbench.run("suite.yaml", results="unbroken", threads=1)
    save, threads = training.Trainer._save, set()

    def interrupted(trainer):
        save(trainer)
        threads.add(torch.get_num_threads())
        if trainer.state.iteration == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(training.Trainer, "_save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fewbench.run("suite.yaml", threads=1)
    fewbench.run("suite.yaml", threads=3)
    assert threads == {1}
    assert outcome("results") == outcome("unbroken")

import gc
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import fewbench
from fewbench import cli
from fewbench.checks import compiling
from support import TINY_SUITE, write_classes

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # each cell collects garbage, and would search all that the tests imported


def pytest_sessionfinish():
    gc.unfreeze()  # or Triton lists its objects as leaked


@pytest.fixture(scope="session")
def tiny_store(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    images = write_classes(root / "images", [f"class{n:02}" for n in range(25)], count=20)
    fewbench.import_data("tiny", images, data=root / "store")
    return root / "store"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def project(tmp_path, monkeypatch, tiny_store):
    """A working folder with `suite.yaml`, and a store that holds only the dataset `tiny`."""
    shutil.copytree(tiny_store, tmp_path / "store")
    monkeypatch.setenv("FEWBENCH_DATA", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)
    Path("suite.yaml").write_text(TINY_SUITE)
    return tmp_path


@pytest.fixture
def command(project, monkeypatch, capsys):
    """Runs the command line in this process. A traceback would fail the test."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["fewbench", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        code = stop.value.code or 0
        if isinstance(code, str):
            code, err = 1, f"{err}{code}\n"
        return SimpleNamespace(code=code, out=out, err=err)

    return run


@pytest.fixture
def traced_only():
    with compiling.traced_only():
        yield

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbench import FewbenchError
from fewbench.suites import yamlfile
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import Overrides, shipped_suites
from support import REGISTRY, TINY_SUITE


def cell_of(text, **overrides):
    Path("suite.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    [cell] = Experiment(Path("suite.yaml"), Overrides(**overrides), REGISTRY).select(())
    return cell


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dataset:", "datset:", "1:1: unknown key 'datset'; did you mean 'dataset'?"),
        ("tiny", "tinny", "1:10: unknown dataset 'tinny'; did you mean 'tiny'?"),
        ("  maml:", "  mamml:", "5:3: unknown method 'mamml'; did you mean 'maml'?"),
        ("    steps", "    step", "7:5: unknown key 'step'; did you mean 'steps'?"),
        ("filters", "fliters", "6:16: backbone: unknown key 'fliters'; did you mean 'filters'?"),
        ("{filters: 8}", "conv5", "6:15: unknown backbone 'conv5'; did you mean 'conv4'?"),
        ("meta_batch: 2", "meta_bach: 2", "9:13: train: unknown key 'meta_bach'; did you mean"),
        ("meta_batch: 2", "lr: fast", "9:17: train.lr: expected a valid number, not 'fast'"),
        ("meta_batch: 2", "lr: -1", "9:13: train.lr: expected greater than or equal to 0"),
        ("steps: 1", "steps: true", "7:5: steps: expected a valid integer, not True"),
        ("filters: 8", "filters: 0", "6:16: backbone.filters: expected greater than 0"),
        ("steps: 1", "updates: {sgd: {lr: x}}", "7:25: updates.sgd.lr: expected a valid number"),
        ("steps: 1", "updates: {sdg: {lr: 1}}", "7:15: unknown part of this row 'sdg'"),
        ("steps: 1", "updates: 3", "7:5: updates: expected a valid list, not 3"),
        (
            "steps: 1",
            "adapted: [conv9*]",
            "5:3: maml/3w1s: adapted: the pattern 'conv9*' matches no",
        ),
        ("meta_batch: 2", "lrs: {x: 1}", "5:3: maml/3w1s: train.lrs: the pattern 'x' matches no"),
        ("steps: 1", "head: null", "5:3: maml/3w1s: adapted: the pattern 'head.weight' matches"),
        ("test_steps", "steps", "8:5: duplicate key 'steps', first given at suite.yaml:7:5"),
        ("ways: 3, ", "", "3:3: columns.3w1s: the key 'ways' is missing"),
        ("ways: 3", "ways: 5", "3:3: column 3w1s: 5 ways need 5 classes, but the val split"),
        (
            "shots: 1",
            "shots: 18",
            "3:3: column 3w1s: 18 shots and 3 queries need 21 images a class",
        ),
        ("meta_batch: 2", "shots: 30", "5:3: maml/3w1s: 30 shots and 3 queries need 33 images"),
        ("    steps", "\tsteps", "7:1: not YAML: indent with spaces, not tabs"),
        ("steps: 1", "steps: !!python/object/apply:os.getpid []", "7:12: suites take no tags"),
        ("budgets:", "tables: [{title: T, rows: [mml]}]\nbudgets:", "10:28: unknown row 'mml'"),
    ],
)
def test_a_fault_gets_one_message_with_its_place(command, old, new, message):
    Path("suite.yaml").write_text(TINY_SUITE.replace(old, new, 1))
    result = command("run", "suite.yaml")
    assert result.code == 1
    assert result.err.startswith(f"error: suite.yaml:{message}")
    assert result.err.count("\n") == 1
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--device", "cuda:99"], "--device cuda:99: expected one of this machine's: cpu"),
        (["--only", "maml/3w2s"], "did you mean 'maml/3w1s'?"),
        (["--budget", "smok"], "did you mean 'smoke'?"),
        (["--add", "protnet"], "--add protnet: unknown method 'protnet'; did you mean 'protonet'?"),
        (["--set", "train.lr"], "expected KEY=VALUE"),
        (["--set", "train.lrr=1"], "--set train.lrr=1: train: unknown key 'lrr'"),
        (["--set", "trian.lr=1"], "did you mean 'train'?"),
        (["--iterations", "-1"], "--iterations: iterations: expected greater than or equal to 0"),
        (["--plugin", "absent.py"], "absent.py: there is no such plugin file"),
    ],
)
def test_a_bad_option_gets_one_message(command, words, message):
    result = command("run", "suite.yaml", *words)
    assert result.code == 1
    assert message in result.err
    assert result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-3", 0.001), ("1.E+2", 100.0), (".5", 0.5), ("010", 10), ("60_000", 60_000), ("no", "no")],
)
def test_numbers_are_read_as_people_mean_them(text, value):
    parsed = yamlfile.parse(f"x: {text}", "file")["x"]
    assert parsed == value
    assert isinstance(parsed, type(value))


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_that_python_prints_reads_back(number):
    assert yamlfile.parse(repr(number), "file") == number


def test_aliases_cannot_blow_up():
    text = "a0: &a0 [x, x, x, x]\n"
    text += "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}x]\n" for n in range(1, 12))
    for bomb in (text, "a: &a [*a]"):
        with pytest.raises(FewbenchError, match="aliases expanded"):
            yamlfile.parse(bomb, "file")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_suite(project, encoding):
    saved = TINY_SUITE.replace("\n", "\r\n").encode(encoding)
    assert cell_of(saved).identity == cell_of(TINY_SUITE).identity


def test_a_cell_is_known_by_its_options_and_not_by_its_names(project):
    plain = cell_of(TINY_SUITE)
    renamed = TINY_SUITE.replace("  maml:", "  mine:\n    method: maml\n    title: Mine")
    assert cell_of(renamed).identity == plain.identity
    assert cell_of(TINY_SUITE, settings=["updates.sgd.lr=1e-2"]).identity == plain.identity
    assert cell_of(TINY_SUITE, settings=["updates.sgd.lr=2e-2"]).identity != plain.identity


@pytest.mark.parametrize("overrides", [{"episodes": 99}, {"settings": ["test_statistics=support"]}])
def test_options_of_the_test_leave_the_training_key_alone(project, overrides):
    plain, changed = cell_of(TINY_SUITE), cell_of(TINY_SUITE, **overrides)
    assert changed.training_key("data") == plain.training_key("data") != plain.training_key("other")
    assert changed.key("data") != plain.key("data")


def test_a_listed_part_keeps_its_options_and_another_part_starts_afresh(project):
    text = TINY_SUITE.replace("steps: 1", "updates: {sgd: {lr: 0.5}}")
    recipe = cell_of(text, settings=["updates=[momentumless-adam, sgd]", "rule=reptile"]).recipe
    assert [part.options["lr"] for part in recipe.updates] == [1e-3, 0.5]
    assert recipe.rule.options["reduction"] == "sum"


@pytest.mark.parametrize("name", shipped_suites())
def test_every_budget_of_a_shipped_suite_resolves(name):
    path = shipped_suites()[name]
    budgets = Experiment(path, Overrides(), REGISTRY).suite.budgets
    stems = {Experiment(path, Overrides(budget=budget), REGISTRY).stem for budget in budgets}
    assert name in stems
    assert len(stems) == len(budgets)


@pytest.mark.parametrize("budget", ["paper", "short"])
def test_the_resnet_suite_compares_rows_on_one_pretraining(budget):
    experiment = Experiment(shipped_suites()["fc100-resnet12"], Overrides(budget=budget), REGISTRY)
    assert len({cells[0].sources[0].identity for cells in experiment.cells.values()}) == 1
    ours = experiment.cells["simpleshot-resnet12", "5w1s"][0].recipe
    fc100 = Experiment(shipped_suites()["fc100"], Overrides(), REGISTRY)
    simpleshot = fc100.cells["simpleshot", "5w1s"][0].recipe
    own = dict.fromkeys(["backbone", "pretrain", "wrappers", "image_size"], True)
    own["train"] = {"schedule", "reduction"}  # which change nothing, with every weight frozen
    assert ours.model_dump(exclude=own) == simpleshot.model_dump(exclude=own)


@pytest.mark.parametrize(
    ("suite", "column", "expected"),
    [
        ("miniimagenet", "5w1s", (32, 0.01, 5, 10, 4, 10)),
        ("omniglot", "5w1s", (64, 0.4, 1, 3, 32, None)),
        ("omniglot", "20w1s", (64, 0.1, 5, 5, 16, None)),
    ],
)
def test_maml_has_the_settings_of_its_release(suite, column, expected):
    experiment = Experiment(shipped_suites()[suite], Overrides(), REGISTRY)
    recipe = experiment.cells["maml", column][0].recipe
    inner = (recipe.updates[0].options["lr"], recipe.steps, recipe.test_steps)
    outer = (recipe.train.meta_batch, recipe.train.clip)
    assert (recipe.backbone.options["filters"], *inner, *outer) == expected
    assert (recipe.train.iterations, recipe.train.lr) == (60_000, 1e-3)

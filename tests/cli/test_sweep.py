import json
from pathlib import Path

import pytest

GRID = """\
recipe = "fast"
protocol = "colours"
seeds = [0, 1]
[grid]
cosine_scale = [1, 2]
tasks = [2, 3]
"""


@pytest.fixture
def sweep(evergrow, small, colours):
    """Return a function that writes a sweep's file and runs it, with its results in out/."""

    def run(text, flags=""):
        Path("mine.toml").write_text(text, "utf-8")
        return evergrow(f"sweep mine.toml --out out {flags}", *small)

    return run


def results_by_cell():
    return {file.parent.name: json.loads(file.read_text()) for file in Path("out").glob("*/results.json")}


def count_runs(outcome):
    """Return the number of runs that a command started. Each announces its device."""
    return outcome.err.count("on cpu")


@pytest.mark.parametrize("shards", [(0, 1, 2), (1, 2, 3)])
def test_shards_run_each_cell_and_seed_once(sweep, shards):
    outcomes = [sweep(GRID, f"--shard {shard}/3") for shard in shards]
    assert sorted(count_runs(outcome) for outcome in outcomes) == [2, 3, 3]
    cells = results_by_cell()
    points = {(results["recipe"]["cosine_scale"], results["protocol"]["tasks"]) for results in cells.values()}
    assert points == {(1, 2), (1, 3), (2, 2), (2, 3)}
    assert all(len(results["runs"]) == 2 for results in cells.values())

    status, out, err = sweep(GRID)
    assert status == 0
    assert err.count("finished already") == 8
    assert "cosine_scale = 2, tasks = 3" in out
    assert results_by_cell() == cells


def test_a_grid_can_be_extended_but_its_fixed_settings_cannot_change(sweep):
    sweep(GRID, "--seeds 0")
    extended = GRID.replace("[1, 2]", "[5, 1, 2]")

    status, _, err = sweep(extended, "--seeds 0 --set pixels=unit")
    assert status == 2
    assert "other settings" in err
    assert len(results_by_cell()) == 4

    assert count_runs(sweep(extended, "--seeds 0")) == 2


def test_a_shared_setting_applies_only_to_the_cells_that_have_it(sweep):
    text = 'length = 2\n[cases.one]\nrecipe = "l2p"\n[cases."../two"]\nrecipe = "fast"'
    assert sweep(text, "--protocol colours --set key_pull=0.5").status == 0
    recipes = {results["recipe"]["name"]: results["recipe"] for results in results_by_cell().values()}
    assert recipes["l2p"]["length"] == 2
    assert recipes["l2p"]["key_pull"] == 0.5
    assert "length" not in recipes["fast"]


def test_a_cell_that_fails_does_not_stop_the_others(sweep):
    status, out, err = sweep('recipe = "l2p"\n[grid]\nlearning_rate = [1e38, 0.01]', "--protocol colours")
    assert status == 1
    assert "diverged" in err
    assert "1e+38" in out
    assert list(results_by_cell()) == ["learning_rate=0.01"]


def test_a_dry_run_lists_the_runs(evergrow):
    status, out, _ = evergrow("sweep convprompt-similarity --protocol cifar100 --dry-run")
    assert status == 0
    assert "10 runs, 40,000 steps in all" in out


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (GRID.replace("cosine_scale", "cosine_scael"), "", "Did you mean cosine_scale"),
        (GRID, "--set pixel=unit", "Did you mean pixels"),
        (GRID, "--tasks 2", "varies tasks itself"),
        (GRID, "--shard 4/3", "--shard takes"),
        (GRID.replace("[1, 2]", "[1, 1]"), "", "repeats"),
        (GRID.replace("[1, 2]", "[1, -2]"), "", "In the cell cosine_scale = -2"),
        (GRID.replace("[1, 2]", "1"), "", "not a list"),
        (GRID.replace("[grid]\n", ""), "", "goes under [grid]"),
        (GRID.replace("[grid]", "[gird]"), "", "[gird] is unknown"),
        (GRID.replace("[0, 1]", '"0, 1"'), "", "seeds is not a list"),
        (GRID + "seed = [1, 2]", "", "Write seeds"),
        (GRID.replace("[1, 2]", str(list(range(1, 600)))), "", "1,198 cells"),
        (GRID.replace('protocol = "colours"', ""), "", "Set --protocol"),
        (GRID + "[cases.only]\npixels = 'unit'", "--set pixels=unit", "sets pixels itself"),
        ("", "", "Nothing varies"),
    ],
)
def test_an_invalid_sweep_is_refused_before_it_runs(sweep, text, flags, message):
    status, _, err = sweep(text, flags)
    assert status == 2
    assert message in err
    assert not Path("out").exists()

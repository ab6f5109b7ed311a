import json
from pathlib import Path

import pytest

GRID = 'recipe = "fast"\nprotocol = "colours"\nseeds = [0, 1]\n[grid]\ncosine_scale = [1, 2]\ntasks = [2, 3]\n'


@pytest.fixture
def sweep(evergrow, small, colours):
    def run(text, flags=""):
        Path("mine.toml").write_text(text, "utf-8")
        return evergrow(f"sweep mine.toml --out out {flags}", *small)

    return run


def held():
    return {file.parent.name: json.loads(file.read_text()) for file in Path("out").glob("*/results.json")}


@pytest.mark.parametrize("first", [0, 1])
def test_shards_run_each_cell_and_seed_once(sweep, first):
    logs = [sweep(GRID, f"--shard {first + index}/3").err for index in range(3)]
    assert sorted(log.count("on cpu") for log in logs) == [2, 3, 3]
    before = held()
    assert {
        (each["recipe"]["cosine_scale"], each["protocol"]["tasks"], len(each["runs"])) for each in before.values()
    } == {(scale, tasks, 2) for scale in (1, 2) for tasks in (2, 3)}
    status, out, err = sweep(GRID)
    assert (status, err.count("finished already"), "cosine_scale = 2, tasks = 3" in out, held()) == (0, 8, True, before)


def test_a_grid_can_be_widened_but_its_fixed_settings_cannot_change(sweep):
    sweep(GRID, "--seeds 0")
    wider = GRID.replace("[1, 2]", "[5, 1, 2]")
    status, _, err = sweep(wider, "--seeds 0 --set pixels=unit")
    assert (status, "other settings" in err, len(held())) == (2, True, 4)
    assert sweep(wider, "--seeds 0").err.count("on cpu") == 2


def test_a_shared_setting_reaches_the_cells_that_have_it(sweep):
    text = 'length = 2\n[cases.one]\nrecipe = "l2p"\n[cases."../two"]\nrecipe = "fast"'
    assert sweep(text, "--protocol colours --set key_pull=0.5").status == 0
    recipes = {each["recipe"]["name"]: each["recipe"] for each in held().values()}
    assert (recipes["l2p"]["length"], recipes["l2p"]["key_pull"], "length" in recipes["fast"]) == (2, 0.5, False)


def test_a_cell_that_fails_does_not_stop_the_others(sweep):
    status, out, err = sweep('recipe = "l2p"\n[grid]\nlearning_rate = [1e38, 0.01]', "--protocol colours")
    assert (status, "diverged" in err, list(held()), "1e+38" in out) == (1, True, ["learning_rate=0.01"], True)


def test_a_dry_run_lists_the_runs(evergrow):
    status, out, _ = evergrow("sweep convprompt-similarity --protocol cifar100 --dry-run")
    assert (status, "10 runs, 40,000 steps in all" in out) == (0, True)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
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
        (GRID.replace('protocol = "colours"', ""), "", "Give --protocol"),
        ("", "", "Nothing varies"),
    ],
)
def test_an_unclear_sweep_is_refused_before_it_runs(sweep, text, flags, cause):
    status, _, err = sweep(text, flags)
    assert (status, cause in err, Path("out").exists()) == (2, True, False), err

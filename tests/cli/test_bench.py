import json
from pathlib import Path
from statistics import fmean

import pytest

from support import COLOURS, picture, write_folders, write_parquet

METRICS = {"average_accuracy", "forgetting", "pooled_accuracy", "average_incremental_accuracy", "backward_transfer"}


@pytest.fixture
def colours(tmp_path):
    write_folders(tmp_path / "colours/train", COLOURS, 4)
    write_folders(tmp_path / "colours/test", COLOURS, 2, start=50)


def read():
    return json.loads(Path("out/results.json").read_text())


def test_a_folder_with_several_seeds(evergrow, small, colours):
    status, out, _ = evergrow("bench colours --out out --seeds 0,1 --recipe convprompt", *small)
    results = read()
    assert status == 0
    assert list(map(len, results["protocol"]["classes"])) == [3, 2, 2]
    assert [run["seed"] for run in results["runs"]] == [0, 1]
    for run in results["runs"]:
        assert list(map(len, run["matrix"])) == [1, 2, 3]
        assert run["average_accuracy"] == fmean(run["matrix"][-1])
        assert run.keys() > {*METRICS, "seconds"}
    assert results["mean"].keys() == results["std"].keys() == METRICS
    assert f"{100 * results['mean']['average_accuracy']:.1f} %" in out


def test_other_results_are_not_replaced(evergrow, small, colours):
    command = "bench colours --out out --recipe fast"
    assert [evergrow(command, *small).status for _ in range(2)] == [0, 0]
    before = read()
    for other in ("--tasks 2", "--seeds 1", "--set cosine_scale=2"):
        assert "other settings or seeds" in evergrow(f"{command} {other}", *small).err
    assert read() == before


@pytest.mark.parametrize("seeds", ["--seeds 0,0", "--seeds a", "--seeds 1 --seed 2"])
def test_unclear_seeds_are_refused(evergrow, colours, seeds):
    status, _, err = evergrow(f"bench colours --out out {seeds}")
    assert (status, "--seeds" in err) == (2, True)


def test_flags_override_the_protocol_which_overrides_the_recipe(evergrow, backbone, tmp_path):
    (data := tmp_path / "cifar").mkdir()
    for name in ("train", "test"):
        labels = list(range(21)) * 31
        names = [f"class {label}" for label in range(21)]
        write_parquet(data / f"{name}-0.parquet", [picture("red")[:4, :4]] * len(labels), labels, names, group=200)
    evergrow("bench cifar100-tiny --data cifar --out out --recipe fast --backbone", backbone)
    recipe, protocol = read()["recipe"], read()["protocol"]
    assert (recipe["method"], recipe["image_size"], recipe["backbone"]) == ("none", 112, str(backbone))
    assert (protocol["tasks"], protocol["train_images"], protocol["test_images"]) == (5, 600, 500)


@pytest.mark.parametrize("recipe", ["l2p", "dualprompt"])
def test_the_batch_vote_is_for_benchmarks_only_and_named_as_a_leak(evergrow, small, colours, recipe):
    status, out, err = evergrow(f"bench colours --out out --recipe {recipe} --set batch_vote=true", *small)
    assert (status, "leak" in out, "leak" in err, "leak" in read()["leaks"][0]) == (0, True, True, True)
    assert "leak" not in evergrow(f"bench colours --out fair --recipe {recipe}", *small).out
    status, _, err = evergrow(f"learn shop first --recipe {recipe} --set batch_vote=true", *small)
    assert (status, "leaks the task" in err) == (2, True)

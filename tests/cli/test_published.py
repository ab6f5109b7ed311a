"""The published protocols from archive to report, on small folders in their layouts."""

import json
from pathlib import Path

import pytest

from dataset_support import write_cifar100, write_cub200, write_imagenet_r
from support import packed


@pytest.mark.parametrize(
    ("protocol", "write", "archive", "figure"),
    [
        ("cifar100", write_cifar100, "set.tar.gz", "88.87"),
        ("imagenet-r", write_imagenet_r, "set.tar", "77.86"),
        ("cub200", write_cub200, "set.tgz", "80.20"),
    ],
)
def test_end_to_end(evergrow, small, bert, tmp_path, protocol, write, archive, figure):
    packed(write(tmp_path), tmp_path / archive)
    line = f"bench {protocol} --data {archive} --recipe convprompt --out out --set similarity_encoder={bert}"
    status, out, err = evergrow(line, *small)
    assert (status, f"Quoted for them: {figure}" in out) == (0, True), err
    results = json.loads(Path("out/results.json").read_text())
    assert [task["compared_by"] for task in results["runs"][0]["tasks"]] == ["attributes"] * 2
    departed = {each["setting"] for each in results["departures"]}
    assert departed >= {"backbone", "image_size", "epochs", "similarity_encoder", "tasks", "classes", "train_images"}
    assert ("precision" in departed) == (results["environment"]["precision"] != "float32")
    for name in ("page.html", "table.md", "table.tex"):
        evergrow(f"report out --out {name}")
        assert figure in Path(name).read_text("utf-8")
        assert "quoted" in Path(name).read_text("utf-8")


def test_a_checkpoint_that_cannot_be_fetched_is_not_replaced(evergrow, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    status, _, err = evergrow("bench cub200 --recipe convprompt --out out --data", write_cub200(tmp_path))
    assert (status, "augreg_in21k" in err, "--backbone" in err, Path("out").exists()) == (2, True, True, False)

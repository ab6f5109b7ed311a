"""The published protocols from archive to report, on small data sets with the real layouts."""

import json
from pathlib import Path

import pytest

from dataset_support import write_cifar100, write_cub200, write_imagenet_r
from support import packed


@pytest.mark.parametrize(
    ("protocol", "write", "archive", "published_accuracy"),
    [
        ("cifar100", write_cifar100, "set.tar.gz", "88.87"),
        ("imagenet-r", write_imagenet_r, "set.tar", "77.86"),
        ("cub200", write_cub200, "set.tgz", "80.20"),
    ],
)
def test_a_published_protocol_runs_from_its_archive_and_quotes_the_paper(
    evergrow, small, bert, tmp_path, protocol, write, archive, published_accuracy
):
    packed(write(tmp_path), tmp_path / archive)
    command = f"bench {protocol} --data {archive} --recipe convprompt --out out --set similarity_encoder={bert}"
    status, out, err = evergrow(command, *small)
    assert status == 0, err
    assert f"Published accuracy: {published_accuracy}" in out

    results = json.loads(Path("out/results.json").read_text())
    assert [task["compared_by"] for task in results["runs"][0]["tasks"]] == ["attributes", "attributes"]
    departures = {departure["setting"] for departure in results["departures"]}
    assert departures >= {"backbone", "image_size", "epochs", "similarity_encoder", "tasks", "classes", "train_images"}
    assert ("precision" in departures) == (results["environment"]["precision"] != "float32")

    for name in ("page.html", "table.md", "table.tex"):
        evergrow(f"report out --out {name}")
        report = Path(name).read_text("utf-8")
        assert published_accuracy in report
        assert "quoted" in report


def test_a_checkpoint_that_cannot_be_fetched_is_not_replaced_by_another(evergrow, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    status, _, err = evergrow("bench cub200 --recipe convprompt --out out --data", write_cub200(tmp_path))
    assert status == 2
    assert "augreg_in21k" in err
    assert "--backbone" in err
    assert not Path("out").exists()

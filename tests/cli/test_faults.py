"""Real processes that are killed, run out of room, or are given too much."""

import json
import shutil
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
from PIL import Image

from evergrow import Classifier
from evergrow.storage.model_folder import ModelFolder
from support import THIRD, contents, write_folders

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are made with Linux's own calls")

CHANGES = ["learn shop third", "remove shop red", "undo shop"]


@pytest.fixture
def shop(evergrow, small):
    write_folders(Path("third"), THIRD)
    evergrow("learn shop first --recipe tuned", *small)
    evergrow("learn shop second")
    return Path("shop")


def forked(*arguments):
    command = [sys.executable, Path(__file__).parents[1] / "forked.py", *arguments]
    return json.loads(subprocess.check_output(command))


def test_a_kill_at_any_moment_leaves_the_old_model_or_the_new_and_the_next_change_cleans_up(evergrow, shop):
    forked("killed_everywhere", *CHANGES)
    for number in range(len(CHANGES)):
        folders = sorted(Path("killed").glob(f"{number}-*"))
        old, new, *states = [ModelFolder(folder).manifest() for folder in (shop, folders[-1], *folders[:-1])]
        stamps = [state.stamp for state in states]
        assert old.stamp != new.stamp
        assert stamps == [old.stamp] * stamps.count(old.stamp) + [new.stamp] * stamps.count(new.stamp)
        assert stamps[0] == old.stamp
        assert stamps[-1] == new.stamp
        for folder, state in zip(folders, states, strict=False):
            assert Classifier.load(folder).classes == state.class_names
            assert evergrow(f"redo {folder}").status == (0 if state.undone else 2)
            assert evergrow(f"undo {folder} --no-redo").status == 0
            assert len(contents(folder)) == 4 * max(1, len(state.earlier))


def test_a_fault_prints_at_most_one_line_and_leaves_the_model_intact(shop):
    before = contents(shop)
    trials = {f"small_files: {line}": (2, "shop cannot be written: file too large") for line in CHANGES} | {
        "interrupted: learn shop third --set least_error=0": (130, ""),
        "closed_pipe: predict shop first --format jsonl": (141, ""),
        "closed_pipe: info shop": (141, ""),
        "full_output: info shop": (2, "File too large"),
        "little_memory_and_time: learn shop third --set learning_rate=1e38 --set least_error=0 --epochs 3": (
            2,
            "Training diverged",
        ),
    }
    for (status, err), (trial, (expected, message)) in zip(forked(*trials), trials.items(), strict=True):
        said = [line for line in err.splitlines() if not line.endswith((" left", "but cannot resume."))]
        assert status == expected, (trial, err)
        assert len(said) == bool(message), (trial, err)
        assert message in err, (trial, err)
    assert contents(shop) == before


def test_a_read_only_model_is_read_and_not_changed(shop, tmp_path):
    before = contents(shop)
    tmp_path.chmod(0o755)
    shop.chmod(0o555)
    *changes, reading = forked(*(f"not_root: {line}" for line in [*CHANGES, "info shop"]))
    shop.chmod(0o755)
    assert [(status, "shop cannot be written: permission denied" in err) for status, err in changes] == [(2, True)] * 3
    assert reading[0] == 0
    assert contents(shop) == before


def test_input_past_a_limit_is_refused_in_little_memory_and_time(shop):
    png = shutil.copytree("third", Path("pixels")) / "black/0.png"
    Image.new("RGB", (1, 1)).save(png)
    header = b"IHDR" + struct.pack(">II", 16_000, 16_000) + png.read_bytes()[24:29]
    png.write_bytes(png.read_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png.read_bytes()[33:])
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("a/0.png", b"")
        archive.filelist[0].file_size = 2 * 10**9
    Path("classes.csv").write_text("".join(f"{number}.png,{number}\n" for number in range(20_000)))
    Path("grid.toml").write_text(f"[grid]\nepochs = {list(range(1, 999))}\nbatch_size = {list(range(1, 999))}")
    large = ["long.csv", shutil.copytree("third", Path("bytes")) / "black/0.png"]
    for file in [*large, shutil.copytree(shop, Path("large")) / "manifest.json"]:
        with Path(file).open("ab") as sparse:
            sparse.truncate(3 * 10**9)
    trials = {
        "learn shop pixels": "over 250 megapixels",
        "learn shop bytes": "larger than 2 GB",
        "learn shop bomb.zip": "unpacks to over 1 GB",
        "learn shop classes.csv": "at most 10,000",
        "learn shop long.csv": "larger than 20 MB",
        "info large": "at most 100 MB",
        "sweep grid.toml --protocol first --out out": "1,000",
    }
    ended = forked(*(f"little_memory_and_time: {line}" for line in trials))
    for (status, err), message in zip(ended, trials.values(), strict=True):
        assert status == 2, err
        assert message in err, err

"""What only separate processes can show."""

import json
import re
import subprocess
import sys
from importlib.resources import files

from evergrow import Classifier
from support import FIRST, SECOND, THIRD, write_folders

COMMAND = [sys.executable, "-m", "evergrow"]


def test_help_and_info_do_not_import_torch(shop):
    for arguments in (["--help"], ["learn", "--help"], ["info", shop]):
        ended = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True)
        imported = re.findall(rb"\| +(\S+)$", ended.stderr, re.MULTILINE)
        assert (ended.returncode, b"typer" in imported, b"torch" in imported) == (0, True, False)


def test_three_processes_at_once_lose_no_task(evergrow, small, tmp_path):
    write_folders(tmp_path / "third", THIRD)
    running = [subprocess.Popen([*COMMAND, "learn", "shop", data, *small]) for data in ("first", "second", "third")]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert sorted(task["classes"] for task in json.loads(evergrow("info shop --json").out)["tasks"]) == sorted(
        [FIRST, SECOND, THIRD]
    )


def test_the_demo_trains_on_the_real_backbone(tmp_path):
    ended = subprocess.run([*COMMAND, "demo", "--out", tmp_path], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert float(re.search(r"average accuracy +([\d.]+) %", ended.stdout)[1]) > 60  # chance is 10
    info = Classifier.load(tmp_path).info()
    assert (info["recipe"]["method"], len(info["tasks"]), len(info["classes"])) == ("norms", 3, 10)
    assert len(files("evergrow.lab").joinpath("fashion_mnist/sample.npz").read_bytes()) < 10**6

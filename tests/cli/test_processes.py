"""The tests that need the command to run in separate processes."""

import json
import re
import subprocess
import sys

from support import FIRST, SECOND, THIRD, write_folders

COMMAND = [sys.executable, "-m", "evergrow"]


def test_help_and_info_do_not_import_torch(shop):
    for arguments in (["--help"], ["learn", "--help"], ["info", shop]):
        ended = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True)
        imported = re.findall(rb"\| +(\S+)$", ended.stderr, re.MULTILINE)
        assert ended.returncode == 0
        assert b"typer" in imported
        assert b"torch" not in imported


def test_three_processes_at_once_lose_no_task(evergrow, small, tmp_path):
    write_folders(tmp_path / "third", THIRD)
    running = [subprocess.Popen([*COMMAND, "learn", "shop", data, *small]) for data in ("first", "second", "third")]
    assert [process.wait() for process in running] == [0, 0, 0]
    tasks = json.loads(evergrow("info shop --json").out)["tasks"]
    assert sorted(task["classes"] for task in tasks) == sorted([FIRST, SECOND, THIRD])

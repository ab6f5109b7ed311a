"""Runs on_stand_in.py in a process of its own, because registering the stand-in device cannot be undone."""

import subprocess
import sys
from pathlib import Path


def test_every_method_and_head_on_a_device_that_is_not_the_cpu(tmp_path):
    tests = Path(__file__).with_name("on_stand_in.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "inner", tests]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr

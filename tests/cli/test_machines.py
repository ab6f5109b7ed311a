"""Behaviour that matters only on Windows or with other builds of PyTorch, simulated here."""

import errno
import io
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from evergrow.cli import main
from evergrow.utils.files import probe_writable


def test_redirected_output_is_utf8_whatever_the_code_page(evergrow, small, monkeypatch):
    Path("first/red").rename("first/\u732b")
    evergrow("learn shop first --recipe fast", *small)
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", stream)
    with pytest.raises(SystemExit):
        main(["predict", "shop", "first/\u732b/0.png", "--format", "csv"])
    assert "first/\u732b/0.png,\u732b," in stream.buffer.getvalue().decode()


def test_a_folder_that_denies_writing_is_tried_only_once(tmp_path, monkeypatch):
    """On Windows, `tempfile` would keep trying other names in such a folder."""
    tries = []

    def denied(*args):
        tries.append(args)
        assert len(tries) < 3
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as windows, pytest.raises(PermissionError):  # noqa: PT012
        windows.setattr(os, "open", denied)
        windows.setattr("tempfile._os.name", "nt")
        probe_writable(tmp_path)
    assert len(tries) == 1


def test_training_never_asks_for_the_c_librarys_version(evergrow, small, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", None)
    assert evergrow("learn shop first", *small).status == 0


def test_a_torch_without_distributed_runs_one_process(evergrow, monkeypatch):
    program = """
import sys, torch
sys.modules["torch.distributed.distributed_c10d"] = sys.modules["torch.distributed.rendezvous"] = None
from evergrow import Classifier
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "built without distributed" in evergrow("learn shop first").err

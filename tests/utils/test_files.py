"""Atomic writes under disk faults, and the location of the cache."""

import errno
import os
import stat
import time
from pathlib import Path

import pytest

from evergrow import DataError
from evergrow.utils import files


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    return path


def fail_fsync(monkeypatch, error_code, file_types=(stat.S_IFDIR, stat.S_IFREG)):
    def fsync(descriptor):
        if stat.S_IFMT(os.fstat(descriptor).st_mode) in file_types:
            raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr(os, "fsync", fsync)


def deny_access(monkeypatch, method_name, times):
    """Make the first calls of a `Path` method fail, as they do on Windows while another process has the file open."""
    real_method = getattr(Path, method_name)
    calls = 0

    def method(*arguments):
        nonlocal calls
        calls += 1
        if calls <= times:
            raise PermissionError(errno.EACCES, "Access is denied")
        return real_method(*arguments)

    monkeypatch.setattr(Path, method_name, method)
    monkeypatch.setattr(time, "sleep", lambda _: None)


def contents_of(folder):
    return [file.read_text() for file in folder.iterdir()]


@pytest.mark.parametrize("error_code", [errno.EINVAL, errno.ENOTSUP, errno.ENOSYS])
def test_a_share_without_fsync_is_written_without_a_warning(file, monkeypatch, caplog, error_code):
    fail_fsync(monkeypatch, error_code)
    files.write_atomically(file, b"new")
    assert file.read_text() == "new"
    assert caplog.text == ""


def test_a_fault_before_the_rename_is_an_error_and_changes_nothing(file, monkeypatch):
    fail_fsync(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        files.write_atomically(file, b"new")
    assert contents_of(file.parent) == ["old"]


def test_a_fault_after_the_rename_is_only_a_warning(file, monkeypatch, caplog):
    def failing_unlink(*_, **__):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    fail_fsync(monkeypatch, errno.EIO, file_types=[stat.S_IFDIR])
    monkeypatch.setattr(Path, "unlink", failing_unlink)
    files.write_atomically(file, b"new")
    assert file.read_text() == "new"
    assert "a loss of power may undo" in caplog.text


def test_writing_and_reading_retry_while_the_file_is_busy(file, monkeypatch):
    deny_access(monkeypatch, "replace", times=3)
    deny_access(monkeypatch, "read_bytes", times=3)
    files.write_atomically(file, b"new")
    assert files.read_text(file, DataError) == "new"


def test_a_file_that_stays_busy_is_an_error_and_is_unchanged(file, monkeypatch):
    deny_access(monkeypatch, "replace", times=100)
    with pytest.raises(PermissionError):
        files.write_atomically(file, b"new")
    assert contents_of(file.parent) == ["old"]


def test_environment_variables_override_the_systems_cache_folder(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "user_cache_path", lambda name, **_: tmp_path / "system" / name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert files.cache_folder() == cache
    monkeypatch.delenv("EVERGROW_CACHE")
    assert files.cache_folder() == tmp_path / "evergrow"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert files.cache_folder() == tmp_path / "system/evergrow"

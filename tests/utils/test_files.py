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
    (file := tmp_path / "file").write_text("old")
    return file


def fail_syncs(monkeypatch, number, of=(stat.S_IFDIR, stat.S_IFREG)):
    def sync(descriptor):
        if stat.S_IFMT(os.fstat(descriptor).st_mode) in of:
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", sync)


def refuse(monkeypatch, method, times):
    """Do as Windows does while another process has the file."""
    real, refusals = getattr(Path, method), iter(range(times))

    def refusing(*arguments):
        if next(refusals, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return real(*arguments)

    monkeypatch.setattr(Path, method, refusing)
    monkeypatch.setattr(time, "sleep", lambda _: None)


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.ENOSYS])
def test_a_share_that_cannot_sync_is_written_without_a_word(file, monkeypatch, caplog, number):
    fail_syncs(monkeypatch, number)
    files.write_whole(file, b"new")
    assert (file.read_text(), caplog.text) == ("new", "")


def test_a_fault_before_the_rename_is_an_error_and_changes_nothing(file, monkeypatch):
    fail_syncs(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        files.write_whole(file, b"new")
    assert [each.read_text() for each in file.parent.iterdir()] == ["old"]


def test_a_fault_after_the_rename_is_only_a_warning(file, monkeypatch, caplog):
    fail_syncs(monkeypatch, errno.EIO, of=[stat.S_IFDIR])
    monkeypatch.setattr(Path, "unlink", lambda *_, **__: os.close(-1))
    files.write_whole(file, b"new")
    assert (file.read_text(), "a loss of power may undo" in caplog.text) == ("new", True)


def test_a_writer_and_a_reader_wait_for_each_other(file, monkeypatch):
    refuse(monkeypatch, "replace", 3)
    refuse(monkeypatch, "read_text", 3)
    files.write_whole(file, b"new")
    assert files.read_text(file, DataError) == "new"


def test_a_lasting_refusal_is_an_error_and_changes_nothing(file, monkeypatch):
    refuse(monkeypatch, "replace", 100)
    with pytest.raises(PermissionError):
        files.write_whole(file, b"new")
    assert [each.read_text() for each in file.parent.iterdir()] == ["old"]


def test_the_cache_is_where_the_environment_or_else_the_system_puts_it(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "user_cache_path", lambda name, **_: tmp_path / "system" / name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert files.cache_folder() == cache
    monkeypatch.delenv("EVERGROW_CACHE")
    assert files.cache_folder() == tmp_path / "evergrow"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert files.cache_folder() == tmp_path / "system/evergrow"

from typing import NamedTuple

import pytest

from evergrow.cli import main
from support import COLOURS, FIRST, SECOND, write_folders


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def evergrow(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in a folder that holds the photos first/ and second/."""
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "first", FIRST)
    write_folders(tmp_path / "second", SECOND)

    def run(line, *more):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), *map(str, more)])
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def small(backbone):
    """The flags for the tiny backbone."""
    return ["--backbone", str(backbone), "--image-size", "32", "--epochs", "1"]


@pytest.fixture
def shop(evergrow, small, tmp_path):
    """A ConvPrompt model that has learned first/."""
    assert evergrow("learn shop first --recipe convprompt --head prototype", *small).status == 0
    return tmp_path / "shop"


@pytest.fixture
def colours(tmp_path):
    """A benchmark's folder, of three tasks."""
    write_folders(tmp_path / "colours/train", COLOURS, 4)
    write_folders(tmp_path / "colours/test", COLOURS, 2, start=50)

import json
from typing import NamedTuple

import pytest

from evergrow.cli import main
from support import COLOURS, FIRST, SECOND, write_folders


class Outcome(NamedTuple):
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def evergrow(capsys, tmp_path, monkeypatch):
    """A function that runs a command in this process, and returns its `Outcome`.

    The working directory contains first/ (green and red) and second/ (blue, cyan and yellow), with six photos per
    class. The function splits its first argument at spaces, and passes any further arguments as they are.
    """
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "first", FIRST)
    write_folders(tmp_path / "second", SECOND)

    def run(line, *arguments):
        with pytest.raises(SystemExit) as system_exit:
            main([*line.split(), *map(str, arguments)])
        return Outcome(system_exit.value.code, *capsys.readouterr())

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
    """The folder colours/, with train/ and test/ for a benchmark of seven classes."""
    write_folders(tmp_path / "colours/train", COLOURS, 4)
    write_folders(tmp_path / "colours/test", COLOURS, 2, start=50)

import re
import shlex
from pathlib import Path

import pytest
import typer
from PIL import Image

from evergrow.cli import app, main
from evergrow.cli.lab import SWEEPS
from evergrow.lab import grid
from evergrow.model.recipe import PACKAGED, PARTS, ModelSettings
from evergrow.training.settings import TrainingSettings
from support import FIRST, SECOND, picture, write_folders

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def commands(page):
    """The arguments of each `evergrow` line in its shell blocks."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("evergrow ")]


@pytest.mark.parametrize(("page", "count"), [("README.md", 3), ("docs/guide.md", 19)])
def test_a_new_users_commands_run(page, count, siglip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, colours in {
        "photos/fruit": FIRST,
        "photos/dairy": SECOND,
        "inbox": ["red"],
        "check": FIRST,
    }.items():
        write_folders(tmp_path / name, colours)
    Path("photos/fruit/green").rename("photos/fruit/pear")
    Image.fromarray(picture("red", 9)).save("shelf.jpg")
    lines = [line for line in commands(ROOT / page) if "shop" in line and line[0] != "serve"]
    lines[0] += ["--backbone", str(siglip), "--image-size", "32"]
    for line in lines:
        with pytest.raises(SystemExit, match=r"^0$"):
            main(line)
    assert len(lines) == count


def test_every_documented_command_is_one_that_parses():
    group, lines = typer.main.get_command(app), [line for page in PAGES for line in commands(page)]
    assert len(lines) > 25
    for line in lines:
        name, *arguments = line[2:] if line[0] == "--plugin" else line
        group.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readmes_example_runs_on_the_real_backbone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "photos/fruit", FIRST, 2)
    Image.fromarray(picture("red", 9)).save("shelf.jpg", quality=100, subsampling=0)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1])
    assert capsys.readouterr().out.startswith("red ")


def test_every_recipe_and_setting_is_documented():
    parts = [part for registry in PARTS.values() for part in registry.values()]
    groups = [ModelSettings, TrainingSettings, *(part.settings_type for part in parts)]
    documented = re.findall(r"^\| `(\w[\w-]*)` \|", (ROOT / "docs/settings.md").read_text("utf-8"), re.MULTILINE)
    assert set(documented) == {*PACKAGED, *(key for group in groups for key in group.model_fields)}


def test_every_sweep_is_documented_and_the_example_is_one(tmp_path):
    page = (ROOT / "docs/sweeps.md").read_text("utf-8")
    assert set(re.findall(r"^\| `(\w[\w-]*)` \|", page, re.MULTILINE)) == set(grid.PACKAGED) == set(SWEEPS.split(", "))
    (file := tmp_path / "mine.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert len(grid.Sweep.open(str(file)).cells()) == 8

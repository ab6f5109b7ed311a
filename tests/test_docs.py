import re
from pathlib import Path

from PIL import Image

from evergrow.cli.lab import SWEEPS
from evergrow.lab import grid
from evergrow.recipe import PACKAGED, PARTS, ModelSettings
from evergrow.training.settings import TrainingSettings
from support import FIRST, SECOND, picture, write_folders

ROOT = Path(__file__).parents[1]


def test_the_readmes_example_runs_on_the_real_backbone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "photos/fruit", FIRST, 2)
    write_folders(tmp_path / "photos/dairy", SECOND[:2], 2)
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

"""Every example in the docs runs, on tiny backbones and coloured squares. What cannot run here must at least parse."""

import argparse
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from dataclasses import fields
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import typer
from packaging.requirements import Requirement
from PIL import Image
from torch.nn import Module

from evergrow import Classifier
from evergrow.cli import app, main
from evergrow.cli.benchmarks import SWEEP_CHOICES
from evergrow.encoders.pretrained import load_pretrained
from evergrow.recipes.components import HEADS, METHODS, PARTS, PastTask
from evergrow.recipes.recipe import PACKAGED, Recipe
from evergrow.recipes.settings import ModelSettings, TrainingBudget, TrainingSettings
from evergrow.research.bench.sweep import PACKAGED_SWEEPS, open_sweep
from evergrow.research.language import encoders
from evergrow.research.methods.base import LearnedTask, Method, NewTask, Optimiser, Step, TaskContext, Training
from evergrow.server.served import ServedModel
from locating_support import write_boxed, write_tables
from support import COLOURS, picture
from video_support import frames, write_video

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FRUIT = {"apple": "red", "pear": "green"}
DAIRY = {"milk": "white", "cream, sour": "yellow"}
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
OTHERS = {"docker", "uv", ".venv/bin/pytest", "oldest/bin/pytest"}
"""These programs are not ours, so their lines are only split as a shell would."""


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    """The language and the text of each block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def write_photos(root, colours, count=3, start=0):
    for name, colour in colours.items():
        folder = Path(root, name)
        folder.mkdir(parents=True)
        for number in range(start, start + count):
            Image.fromarray(picture(colour, number)).save(folder / f"{number}.png")


def write_benchmark(root, colours):
    write_photos(f"{root}/train", colours)
    write_photos(f"{root}/test", colours, 1, start=50)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The working directory has what the docs suppose that a reader has."""
    monkeypatch.chdir(tmp_path)
    write_photos("photos/fruit", FRUIT, 6)
    write_photos("photos/dairy", DAIRY)
    write_photos("check", FRUIT, start=20)
    write_photos(".", {"inbox": "red"}, start=30)
    Image.fromarray(picture("red", 9)).save("shelf.jpg", quality=100, subsampling=0)
    write_boxed("shelves", range(4))
    write_boxed("other-shelves", range(4, 6))
    write_tables("tiles/good", range(10, 16))
    write_tables("defects/crack", range(16, 19), ["black"])
    write_tables("new-tiles", [20], ["black"])
    write_video("belt.mp4", frames(["red", "green"]))
    write_video("clip.mp4", frames(["red"]))
    for root in "catalogue", "grocery", "pacs/photo", "pacs/sketch":
        write_benchmark(root, FRUIT | DAIRY)
    write_benchmark("imagenet-a", {f"class {number}": list(COLOURS)[number % 7] for number in range(20)})
    for name in "results", "papers", "lambda", "benchmarks/results":
        shutil.copytree(ROOT / "benchmarks/results/papers", name, ignore=shutil.ignore_patterns("seed-*"))
    shutil.copytree(ROOT / "benchmarks/sweeps", "benchmarks/sweeps")


@pytest.fixture
def stand_ins(siglip, backbone, bert, monkeypatch):
    """Every pretrained model is a tiny one at 32 px, every language model a list, and `serve` opens no port."""

    def tiny_backbone(name, progress, *_):
        return load_pretrained(str(siglip if "siglip" in name else backbone), progress)

    def language_model(*_):
        return lambda *_: "- round shape\n- smooth skin\n- short stem\n- bright colour\n- flat base"

    load_text_encoder = encoders._load
    preprocessing = ModelSettings.preprocessing
    for module in "model.backbone_loader", "encoders.pretrained", "locate.patches":
        monkeypatch.setattr(f"evergrow.{module}.load_pretrained", tiny_backbone)
    monkeypatch.setattr(
        ModelSettings,
        "preprocessing",
        lambda own, given: preprocessing(own.model_copy(update={"image_size": 32}), given),
    )
    monkeypatch.setattr(encoders, "_load", lambda _, local: load_text_encoder(bert, local))
    monkeypatch.setattr("evergrow.research.language.local_model.LocalModel", language_model)
    monkeypatch.setattr("evergrow.research.language.endpoint.Endpoint", language_model)
    monkeypatch.setattr("evergrow.server.app.serve", lambda options, *_: ServedModel(options))
    for registry in METHODS, HEADS:
        monkeypatch.setattr(registry, "registered", {})


@contextmanager
def serving(model):
    """Return the address of a real server."""
    command = [sys.executable, "-m", "evergrow", "serve", model, "--port", "0", "--precision", "float32"]
    paths = {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), os.environ.get("PYTHONPATH", "")])}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | paths) as server:
        try:
            yield next(found[1] for line in server.stderr if (found := re.search(r"http://([\d.]+:\d+)", line)))
        finally:
            server.kill()


def lines_of(block):
    """The words of each command, without any variables that are set for it."""
    for line in block.replace("\\\n", " ").replace("$SLURM_ARRAY_TASK_ID", "1").splitlines():
        if words := shlex.split(re.sub(r"^[A-Z_]+=\S+ ", "", line), comments=True):
            yield words


def run_evergrow(arguments):
    if "--web" in arguments and not shutil.which("npm"):
        pytest.skip("npm is not installed")
    if "ID" in arguments:
        arguments[arguments.index("ID")] = Classifier.load(arguments[1]).examples()[0].example
    if {"bench", "sweep"} & {*arguments} and "catalogue" not in arguments:
        arguments = [*arguments, "--dry-run"]
        if "--data" in arguments:  # a dry run knows a published data set's size without it
            position = arguments.index("--data")
            del arguments[position : position + 2]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(arguments)


def parse_script(script, arguments):
    """A script in benchmarks/ takes minutes, so it ends once it has read its arguments."""
    parse = argparse.ArgumentParser.parse_args

    def parse_and_end(parser):
        parse(parser, arguments)
        sys.exit("parsed")

    if "argparse" not in text_of(script):
        assert not arguments
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_end)
        with pytest.raises(SystemExit, match="parsed"):
            runpy.run_path(str(ROOT / script), run_name="__main__")


def run_shell(block):
    for words in lines_of(block):
        print("$", shlex.join(words))  # a failure then shows its line
        match words:
            case ["evergrow", *arguments]:
                run_evergrow(arguments)
            case ["torchrun", *_]:
                name, *arguments = words[words.index("evergrow") + 1 :]
                typer.main.get_command(app).commands[name].make_context(name, arguments)
            case ["python", "-m", "venv", _]:
                pass
            case ["python", script, *arguments]:
                parse_script(script, arguments)
            case ["make", target]:
                assert f"\n{target}:" in text_of("Makefile")
            case ["pip" | "avalanche/bin/pip", "install", *packages]:
                for package in packages:
                    extras = Requirement(re.sub(r"^\.", "evergrow", package)).extras
                    assert extras <= EXTRAS.keys()
            case _:
                assert words[0] in OTHERS


def run_curl(block):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    with serving("shop") as address:
        for words in lines_of(block.replace("localhost:8000", address)):
            json.loads(subprocess.check_output([*words, "--silent", "--fail", "--noproxy", "*"]))


@each_of([page for page in PAGES if blocks(page)])
def test_a_pages_examples_run_in_order(page, files, stand_ins, siglip):
    if page.name not in ("README.md", "tutorial.md"):  # those two start with no model
        tiny = {"backbone": siglip, "image_size": 32} if page.name == "http.md" else {}
        Classifier(**tiny).learn("photos/fruit").learn("photos/dairy").save("shop")
        Classifier().learn("check").save("branch")
    for language, block in blocks(page):
        if language in ("csv", "json"):
            Path(f"attributes.{language}").write_text(block)
    defined = {}
    for language, block in blocks(page):
        match language:
            case "sh":
                (run_curl if block.startswith("curl") else run_shell)(block)
            case "python":
                Path("shared.py").write_text(block)  # one page has its reader save it so
                defined = runpy.run_path("shared.py", defined)
            case _:
                assert language in ("", "csv", "js", "json", "text", "toml")


def test_the_readmes_example_runs_on_the_real_backbone(files, capsys):
    for name, colour in FRUIT.items():
        Path("photos/fruit", name).rename(Path("photos/fruit", colour))
    exec(dict(blocks("README.md"))["python"])
    assert capsys.readouterr().out.startswith("red ")


def test_the_example_recipe_and_entry_point_are_valid(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text(dict(blocks("docs/reference/settings.md"))["toml"])
    assert Recipe.open(file).model.head == "prototype"
    page = blocks("docs/how-to/extend.md")
    ((group, entries),) = tomllib.loads(dict(page)["toml"])["project"]["entry-points"].items()
    assert group == f"evergrow.{METHODS.kind}s"
    assert f"class {EntryPoint('shared', entries['shared'], group).attr}(Method)" in page[0][1]


@each_of(PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_leads_to_every_page():
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES if page.name != "README.md"]
    assert [path for path in paths if f"({path})" not in text_of("README.md")] == []


def test_every_command_and_public_method_is_documented():
    commands = typer.main.get_command(app).commands
    methods = [name for name in vars(Classifier) if name[0] != "_"]
    for page, names in ("commands", commands), ("python", methods):
        text = text_of(f"docs/reference/{page}.md")
        assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


def test_every_public_name_of_a_method_is_documented():
    own_names = set(dir(Method)) - set(dir(Module))
    argument_types = [NewTask, LearnedTask, PastTask, Training, Step, Optimiser, TrainingBudget]
    field_names = {field.name for argument_type in argument_types for field in fields(argument_type)}
    names = {*own_names, *field_names, *vars(TaskContext), *TaskContext.__annotations__}
    text = text_of("docs/reference/method.md")
    assert [name for name in names if name[0] != "_" and not re.search(rf"[`.(]{name}\b", text)] == []


def test_every_recipe_and_setting_is_documented():
    parts = [part for registry in PARTS.values() for part in registry.values()]
    groups = [ModelSettings, TrainingSettings, *(part.settings_type for part in parts)]
    recipes, settings = text_of("docs/reference/settings.md").split("\n## Model\n")
    assert set(PACKAGED) <= set(re.findall(r"`([\w-]+)`", recipes))
    keys = {(key, "*" * (key in group.per_task)) for group in groups for key in group.model_fields}
    assert set(re.findall(r"^\| `(\w+)`(\*?) \|", settings, re.MULTILINE)) == keys


def test_every_sweep_is_documented_and_the_example_sweep_is_valid(tmp_path):
    page = "docs/how-to/sweep.md"
    documented = re.findall(r"^\| `(\w[\w-]*)` \|", text_of(page), re.MULTILINE)
    assert set(documented) == set(PACKAGED_SWEEPS) == set(SWEEP_CHOICES.split(", "))
    file = tmp_path / "mine.toml"
    file.write_text(dict(blocks(page))["toml"])
    assert len(open_sweep(str(file)).cells()) == 8

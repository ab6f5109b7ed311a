"""Methods and heads from outside the package."""

import re
from pathlib import Path

import pytest
import torch

from evergrow import Classifier, SettingsError
from evergrow.extend import Backbone, Head, Method, Settings, Step, Training, register_head, register_method
from evergrow.recipes.registry import HEADS, METHODS
from support import FIRST, SECOND, picture, pictures

PAGE = (Path(__file__).parents[1] / "docs/how-to/extend.md").read_text("utf-8")


class Doubled(Method):
    """It has features of its own width, on any backbone, and forgets to say that it has no keys."""

    backbone_type = Backbone

    def feature_width(self, backbone):
        return 2 * backbone.width

    def encoder(self, backbone):
        return lambda pixels: torch.cat([backbone.features(pixels), backbone.features(pixels.flip(3))], dim=1)


class PerTask(Method):
    """It is written with the first release's interface alone."""

    keyed = False

    def __init__(self, settings, vit, rng):
        super().__init__(settings, vit, rng)
        self.width, self.tokens = vit.width, torch.nn.ParameterList()

    def add_task(self, task, settings, rng):
        self.tokens.append(torch.randn(len(task.classes), self.width, generator=rng))
        return {"rows": len(task.classes)}

    def restore_task(self, task):
        self.tokens.append(torch.zeros(task.notes["rows"], self.width))

    def encoder(self, vit):
        return lambda pixels: vit(pixels, prompts=torch.cat(list(self.tokens)).expand(len(pixels), -1, -1))[:, 0]

    def start_training(self, vit, settings):
        return Training([([self.tokens[-1]], 1.0)], lambda pixels: Step(self.encoder(vit)(pixels)))


@pytest.fixture(autouse=True)
def registered():
    register_method("doubled", Doubled)
    register_method("per-task", PerTask)
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})  # the head nearest
    yield
    METHODS.registered.clear()
    HEADS.registered.clear()


@pytest.mark.parametrize(("method", "head"), [("doubled", "ridge"), ("doubled", "nearest"), ("per-task", "linear")])
def test_it_learns_and_is_stored(tiny, tmp_path, method, head):
    model = tiny(method=method, head=head).learn(pictures(FIRST)).learn(pictures(SECOND))
    model.save(tmp_path)
    reloaded = Classifier.load(tmp_path, device="cpu", precision="float32")
    assert reloaded.predict(picture("blue"), top_k=5) == model.predict(picture("blue"), top_k=5)
    assert reloaded.predict(picture("blue"))[0].label == "blue"
    assert len(list(reloaded.predict_each([b"junk"]))) == 1


def test_an_installed_package_declares_its_parts_by_entry_point(tiny, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[1].rpartition("register_head(")[0]
    )
    (facts := tmp_path / "mine-1.dist-info").mkdir()
    (facts / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (facts / "entry_points.txt").write_text("[evergrow.heads]\ndeclared = mine:Nearest\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(vars(HEADS), "_declared", type(HEADS)._declared.func(HEADS))
    assert tiny("fast", head="declared").learn(pictures(FIRST)).predict(picture("red", 9))[0].label == "red"


def test_a_method_that_forgets_keyed_is_told(tiny, bert):
    with pytest.raises(SettingsError, match="set keyed = False"):
        tiny(method="doubled", guidance="lgcl", text_encoder=bert).learn(pictures(FIRST))


def test_a_head_cannot_take_a_name_or_a_key_that_is_in_use():
    class Clashing(Settings):
        length: int = 1

    with pytest.raises(SettingsError, match="evergrow's own heads"):
        register_head("ridge", Head)
    with pytest.raises(SettingsError, match="the setting length"):
        register_head("mine", type("Mine", (Head,), {"settings_type": Clashing}))

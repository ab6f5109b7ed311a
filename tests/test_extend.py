"""Methods and heads that are defined outside the package."""

import re
from pathlib import Path

import pytest
import torch

from evergrow import Classifier, SettingsError
from evergrow.extend import Backbone, Head, Method, Settings, Step, Training, register_head, register_method
from evergrow.recipes.components import HEADS, METHODS
from support import FIRST, SECOND, picture, pictures

GUIDE = (Path(__file__).parents[1] / "docs/how-to/extend.md").read_text("utf-8")
SHARED_EXAMPLE, ANCHORED_EXAMPLE, HEAD_EXAMPLE = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
"""The guide's examples, which register the methods `shared` and `anchored`, and the head `nearest`."""


class WithMirrorImage(Method):
    """A method for any backbone, with features twice as wide as the backbone's.

    It has no keys, but deliberately does not set `keyed = False`.
    """

    backbone_type = Backbone

    def feature_width(self, backbone):
        return 2 * backbone.width

    def encoder(self, backbone):
        def encode(pixels):
            return torch.cat([backbone.features(pixels), backbone.features(pixels.flip(3))], dim=1)

        return encode


class TokensPerTask(Method):
    """A method that adds one prompt token per class. It uses only the interface of the first release."""

    keyed = False

    def __init__(self, settings, vit, rng):
        super().__init__(settings, vit, rng)
        self.width = vit.width
        self.tokens = torch.nn.ParameterList()

    def add_task(self, task, settings, rng):
        self.tokens.append(torch.randn(len(task.classes), self.width, generator=rng))
        return {"rows": len(task.classes)}

    def restore_task(self, task):
        self.tokens.append(torch.zeros(task.notes["rows"], self.width))

    def encoder(self, vit):
        def encode(pixels):
            prompts = torch.cat(list(self.tokens)).expand(len(pixels), -1, -1)
            return vit(pixels, prompts=prompts)[:, 0]

        return encode

    def start_training(self, vit, settings):
        encode = self.encoder(vit)
        return Training([([self.tokens[-1]], 1.0)], lambda pixels: Step(encode(pixels)))


@pytest.fixture(autouse=True)
def register_examples():
    register_method("mirrored", WithMirrorImage)
    register_method("per-task", TokensPerTask)
    exec(SHARED_EXAMPLE + ANCHORED_EXAMPLE, {})
    exec(HEAD_EXAMPLE, {})
    yield
    METHODS.registered.clear()
    HEADS.registered.clear()


@pytest.mark.parametrize(
    ("method", "head"), [("mirrored", "ridge"), ("mirrored", "nearest"), ("per-task", "linear"), ("anchored", "ridge")]
)
def test_a_registered_method_and_head_can_learn_be_saved_and_predict(tiny, tmp_path, method, head):
    model = tiny(method=method, head=head)
    model.learn(pictures(FIRST))
    model.learn(pictures(SECOND))
    model.save(tmp_path)

    reloaded = Classifier.load(tmp_path, device="cpu", precision="float32")
    assert reloaded.predict(picture("blue"), top_k=5) == model.predict(picture("blue"), top_k=5)
    assert reloaded.predict(picture("blue"))[0].label == "blue"
    results_for_unreadable_image = list(reloaded.predict_each([b"junk"]))
    assert len(results_for_unreadable_image) == 1


def test_a_step_gets_the_label_of_each_image_before_the_prepared_tensors(tiny):
    images, names = pictures(FIRST)
    seen = []

    class Watching(Method):
        keyed = False

        def encoder(self, vit):
            return vit.features

        def start_training(self, vit, settings):
            def step(pixels, labels, prepared):
                assert prepared.tolist() == [7]
                strongest_channels = pixels.mean((2, 3)).argmax(1)
                seen.extend(zip(labels.tolist(), strongest_channels.tolist(), strict=True))
                return Step(vit.features(pixels))

            return Training([], step, prepare=lambda: [torch.tensor([7])], with_labels=True)

    register_method("watching", Watching)
    model = tiny(method="watching", head="linear", epochs=1).learn(images, names)
    assert len(seen) == len(images)
    assert {(model.classes[label], channel) for label, channel in seen} == {("red", 0), ("green", 1)}


def test_a_method_finishes_a_task_with_its_trained_weights_and_all_the_images(tiny):
    images, names = pictures(SECOND, 7)  # more than one batch
    model = tiny(method="anchored", head="linear").learn(pictures(FIRST)).learn(images, names)

    features = torch.tensor(model.embed(images))
    is_of_class = torch.tensor([[name == wanted for name in names] for wanted in model.classes[len(FIRST) :]])
    expected = torch.nn.functional.normalize(is_of_class.float() @ features)
    torch.testing.assert_close(model._loaded.learner.method.means[len(FIRST) :], expected)


def test_an_installed_package_can_declare_a_head_by_an_entry_point(tiny, tmp_path, monkeypatch):
    source_without_registration, _, _ = HEAD_EXAMPLE.rpartition("register_head(")
    (tmp_path / "mine.py").write_text(source_without_registration)
    dist_info = tmp_path / "mine-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[evergrow.heads]\ndeclared = mine:Nearest\n")
    monkeypatch.syspath_prepend(tmp_path)
    # The registry reads the entry points once per process, so replace its cached result for this test.
    entry_points = type(HEADS)._declared.func(HEADS)
    monkeypatch.setitem(vars(HEADS), "_declared", entry_points)

    model = tiny("fast", head="declared").learn(pictures(FIRST))
    assert model.predict(picture("red", 9))[0].label == "red"


def test_lgcl_on_a_method_that_is_wrongly_declared_keyed_gives_a_helpful_error(tiny, bert):
    with pytest.raises(SettingsError, match="set keyed = False"):
        tiny(method="mirrored", guidance="lgcl", text_encoder=bert).learn(pictures(FIRST))


def test_a_head_cannot_take_the_name_of_a_built_in_head():
    with pytest.raises(SettingsError, match="evergrow's own heads"):
        register_head("ridge", Head)


def test_a_head_cannot_have_a_setting_that_a_method_already_has():
    class ClashingSettings(Settings):
        length: int = 1

    class ClashingHead(Head):
        settings_type = ClashingSettings

    with pytest.raises(SettingsError, match="the setting length"):
        register_head("mine", ClashingHead)

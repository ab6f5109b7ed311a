"""Methods and heads that are defined outside the package."""

import re
from pathlib import Path

import pytest
import torch

from evergrow import Classifier, ModelError, SettingsError
from evergrow.extend import (
    Backbone,
    Head,
    Method,
    Optimiser,
    Settings,
    Step,
    Training,
    TrainingBudget,
    register_head,
    register_method,
)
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


def test_a_method_can_train_in_two_stages(tiny):
    weights_after_stages = []

    class TwoStages(METHODS["shared"]):
        def learn_task(self, context):
            for views in None, 8:
                context.train(context.readout, TrainingBudget(views=views))
                weights_after_stages.append(self.prefixes.clone())

        def finish_task(self, task, vit, settings):
            assert task.readout(vit.features(next(task.batches())[0])).shape[1] == len(task.classes)

    register_method("stages", TwoStages)
    tiny(method="stages", head="linear", epochs=2).learn(pictures(FIRST))
    first, second = weights_after_stages
    assert not torch.equal(first, second)


@pytest.mark.parametrize("head", ["linear", "ridge"])
def test_a_task_without_a_budget_leaves_the_methods_weights_alone(tiny, head):
    class FirstTaskOnly(METHODS["shared"]):
        @classmethod
        def training_budget(cls, settings, classes, share):
            return TrainingBudget() if share == 1 else None

    register_method("once", FirstTaskOnly)
    model = tiny(method="once", head=head).learn(pictures(FIRST))
    before = model.embed(picture("red"))
    assert (model.learn(pictures(SECOND)).embed(picture("red")) == before).all()


def test_a_method_that_does_not_train_can_learn_a_single_class(tiny):
    register_method("still", type("Still", (WithMirrorImage,), {"trains": False}))
    assert tiny(method="still", head="ridge").learn(pictures(["red"])).classes == ["red"]


def test_an_unknown_optimiser_is_refused():
    with pytest.raises(SettingsError, match="cannot be 'adamw'"):
        Optimiser("adamw")


def test_a_missing_restore_task_is_not_reported_as_a_damaged_model(tiny):
    register_method("forgetful", type("Forgetful", (METHODS["anchored"],), {"restore_task": Method.restore_task}))
    with pytest.raises(ModelError, match=r"method\.means.*restore_task"):
        tiny(method="forgetful").learn(pictures(FIRST)).learn(pictures(SECOND))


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

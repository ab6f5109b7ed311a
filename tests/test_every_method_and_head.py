"""What holds for every method with every head. A new line in a registry is tested here too."""

import pytest
import torch

from evergrow import Classifier
from evergrow.recipes.components import METHODS
from support import FIRST, PAIRS, SECOND, THIRD, moves, noise, open_backbone, pictures, weights, with_head

PROBES = pictures(FIRST + SECOND, 4, start=100)


@pytest.fixture(params=PAIRS, ids="-".join)
def new(request, tiny):
    method, head = request.param
    return lambda **given: tiny(method=method, head=head, **given)


def test_it_learns_tasks_of_different_sizes(new):
    model = new(epochs=8, learning_rate=0.01).learn(pictures(FIRST))
    assert model.evaluate(PROBES).accuracy == 1
    model.learn(pictures(SECOND))
    assert model.classes == FIRST + SECOND
    assert min(model.evaluate(PROBES).per_task) >= 0.5


def test_a_reloaded_model_predicts_and_goes_on_as_one_that_stayed(new, tmp_path):
    stayed = new().learn(pictures(FIRST)).learn(pictures(SECOND))
    stayed.save(tmp_path)
    reloaded = Classifier.load(tmp_path, device="cpu", precision="float32")
    assert reloaded.predict(PROBES[0], top_k=5) == stayed.predict(PROBES[0], top_k=5)
    assert weights(reloaded.learn(pictures(THIRD))) == weights(stayed.learn(pictures(THIRD)))
    assert reloaded.info() == stayed.info()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_same_seed_gives_the_same_model(new, precision):
    first, second = (new(seed=3, precision=precision).learn(pictures(FIRST)) for _ in range(2))
    assert weights(first) == weights(second)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_image_ignores_its_batch(new, precision):
    model = new(precision=precision).learn(pictures(FIRST)).learn(pictures(SECOND))
    alone = [model.predict(image)[0] for image in PROBES[0]]
    for together in (model.predict(PROBES[0]), model.predict(PROBES[0][::-1])[::-1]):
        assert [best.label for best in together] == [best.label for best in alone]
        assert [best.confidence for best in together] == pytest.approx([best.confidence for best in alone], abs=1e-5)


def test_the_backbone_stays_as_it_was(new, backbone):
    extractor = new().learn(pictures(FIRST)).learn(pictures(SECOND))._loaded.backbone.extractor
    pixels = noise(2, 3, 32, 32)
    features = extractor.backbone.features(pixels)
    assert (torch.equal(features, open_backbone(backbone).features(pixels)), features.requires_grad) == (True, False)


@pytest.mark.parametrize("head", ["linear", "prototype"])
def test_a_later_task_leaves_the_logits_of_earlier_classes(tiny, head):
    model = tiny(head=head).learn(pictures(FIRST))
    logits = model._loaded.scorer(torch.eye(32).numpy())[0]
    later = model.learn(pictures(SECOND))._loaded.scorer(torch.eye(32).numpy())[0]
    torch.testing.assert_close(later[:, :2], logits)


STILL_LEARNING = {
    "none": (),
    "norms": ("method.norms",),
    "convprompt": ("method.shared", "method.projector.", "method.norms"),
    "l2p": ("method.prompts", "method.keys"),
    "dualprompt": ("method.general",),
    "coda": (),
    "ranpac": (),
    "ease": (),
    "inflora": ("method.taken",),
}


@pytest.mark.parametrize("method", METHODS)
def test_a_later_task_moves_only_what_the_method_shares(tiny, method):
    assert method in STILL_LEARNING, "Say in STILL_LEARNING which of the new method's tensors later tasks train."
    model = tiny(**{"head": "linear"} | with_head(method))
    moved = moves(model, ("method.", "head.readouts.", "head.means."))
    shared = {name for name in moved if name.startswith(STILL_LEARNING[method])}
    assert {name for name in moved if moved[name] > 0} == shared
    assert len(shared) >= len(STILL_LEARNING[method])
    assert moved.keys() & {"head.readouts.0.weight", "head.means.0"}

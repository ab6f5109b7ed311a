"""What must be true of every method with every head. A method or head that is added to the registry is tested too."""

import numpy as np
import pytest
import torch

from evergrow import Classifier
from evergrow.recipes.components import METHODS
from support import (
    CPU_FLOAT32,
    FIRST,
    PAIRS,
    SECOND,
    THIRD,
    internals,
    moves,
    noise,
    open_backbone,
    pictures,
    weights,
    with_head,
)

TEST_IMAGES, TEST_LABELS = pictures(FIRST + SECOND, 4, start=100)

SHARED_TENSORS = {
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
"""For each method, the prefixes of the tensors that later tasks go on changing."""


@pytest.fixture(params=PAIRS, ids="-".join)
def new_model(request, tiny):
    method, head = request.param
    return lambda **settings: tiny(method=method, head=head, **settings)


def test_it_learns_tasks_of_different_sizes(new_model):
    model = new_model(epochs=8, learning_rate=0.01).learn(pictures(FIRST))
    assert model.evaluate(TEST_IMAGES, TEST_LABELS).accuracy == 1
    model.learn(pictures(SECOND))
    assert model.classes == FIRST + SECOND
    assert min(model.evaluate(TEST_IMAGES, TEST_LABELS).per_task) >= 0.5


def test_a_reloaded_model_predicts_and_learns_exactly_like_the_original(new_model, tmp_path):
    original = new_model().learn(pictures(FIRST)).learn(pictures(SECOND))
    original.save(tmp_path)
    reloaded = Classifier.load(tmp_path, **CPU_FLOAT32)
    assert reloaded.predict(TEST_IMAGES, top_k=5) == original.predict(TEST_IMAGES, top_k=5)

    original.learn(pictures(THIRD))
    reloaded.learn(pictures(THIRD))
    assert weights(reloaded) == weights(original)
    assert reloaded.info() == original.info()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_same_seed_gives_the_same_model(new_model, precision):
    first = new_model(seed=3, precision=precision).learn(pictures(FIRST))
    second = new_model(seed=3, precision=precision).learn(pictures(FIRST))
    assert weights(first) == weights(second)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_prediction_does_not_depend_on_the_rest_of_its_batch(new_model, precision):
    model = new_model(precision=precision).learn(pictures(FIRST)).learn(pictures(SECOND))
    one_by_one = [model.predict(image)[0] for image in TEST_IMAGES]
    in_order = model.predict(TEST_IMAGES)
    in_reverse = model.predict(TEST_IMAGES[::-1])[::-1]
    for batch in (in_order, in_reverse):
        for batched, alone in zip(batch, one_by_one, strict=True):
            assert batched.label == alone.label
            assert batched.confidence == pytest.approx(alone.confidence, abs=1e-5)


def test_the_backbone_stays_frozen(new_model, backbone):
    model = new_model().learn(pictures(FIRST)).learn(pictures(SECOND))
    pixels = noise(2, 3, 32, 32)
    embeddings = internals(model).backbone.extractor.backbone.features(pixels)
    assert torch.equal(embeddings, open_backbone(backbone).features(pixels))
    assert not embeddings.requires_grad


@pytest.mark.parametrize("head", ["linear", "prototype"])
def test_a_later_task_does_not_change_the_logits_of_earlier_classes(tiny, head):
    embeddings = np.eye(32, dtype=np.float32)
    model = tiny(head=head).learn(pictures(FIRST))
    logits_before, _ = internals(model).scorer(embeddings)
    model.learn(pictures(SECOND))
    logits_after, _ = internals(model).scorer(embeddings)
    torch.testing.assert_close(logits_after[:, : len(FIRST)], logits_before)


@pytest.mark.parametrize("method", METHODS)
def test_a_later_task_changes_only_the_tensors_that_the_method_shares(tiny, method):
    assert method in SHARED_TENSORS, "Add the new method to SHARED_TENSORS."
    settings = {"head": "linear"} | with_head(method)
    distances = moves(tiny(**settings), within=("method.", "head.readouts.", "head.means."))
    changed = {name for name, distance in distances.items() if distance > 0}
    shared = {name for name in distances if name.startswith(SHARED_TENSORS[method])}
    assert changed == shared

    # These two guard against a renamed tensor, which would make the comparison above empty.
    assert len(shared) >= len(SHARED_TENSORS[method])
    assert distances.keys() & {"head.readouts.0.weight", "head.means.0"}

"""The tests that need a real CUDA device."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from evergrow import Classifier
from evergrow.recipes.components import METHODS
from evergrow.research.training import cuda_graphs
from evergrow.research.training.loop import Trainer
from support import FIRST, SECOND, TRAINED, assert_alike, pictures, weights, with_head

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

PROBES = pictures(FIRST + SECOND, 9, start=100)[0]


@pytest.fixture
def no_gpu():
    """Override the fixture that hides the GPU from all other tests."""


@pytest.fixture
def learn_two_tasks(tiny):
    """Return a function that trains a tiny model. Each epoch has at least five full batches, and then a smaller one."""

    def learn(**settings):
        return tiny(**settings).learn(pictures(FIRST, 14)).learn(pictures(SECOND, 14))

    return learn


@pytest.fixture
def replays(monkeypatch):
    """A list that gains an entry whenever a recorded step is replayed."""
    batch_sizes = []
    replay = cuda_graphs.RecordedStep.replay

    def counted_replay(recorded, batch):
        replay(recorded, batch)
        batch_sizes.append(len(batch))

    monkeypatch.setattr(cuda_graphs.RecordedStep, "replay", counted_replay)
    return batch_sizes


@pytest.mark.parametrize("method", METHODS)
def test_a_gpu_gives_nearly_the_model_of_a_cpu(learn_two_tasks, tmp_path, method):
    settings = with_head(method)
    if method == "convprompt":
        # At its usual rate, ConvPrompt on the tiny backbone magnifies rounding errors until two runs differ widely.
        settings["learning_rate"] = 0.0005
    expected = learn_two_tasks(**settings)
    expected.save(tmp_path)
    for precision, within in (("float32", 0.02), ("float16", 0.05)):
        assert_alike(learn_two_tasks(**settings, device="cuda", precision=precision), expected, within)
    moved = Classifier.load(tmp_path, device="cuda", precision="bfloat16")
    expected_embeddings = expected.embed(PROBES)
    assert np.median(np.abs(moved.embed(PROBES) - expected_embeddings)) < 0.02 * expected_embeddings.std()


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("method", TRAINED)
def test_replayed_steps_give_the_same_bits(learn_two_tasks, replays, monkeypatch, bert, method, precision):
    settings = with_head(method) | {"guidance": "lgcl", "text_encoder": bert, "device": "cuda", "precision": precision}
    replayed = learn_two_tasks(**settings)
    assert replays

    replays.clear()
    monkeypatch.setattr(cuda_graphs.StepReplayer, "run", lambda replayer, step, *args: step(*args))
    assert weights(learn_two_tasks(**settings)) == weights(replayed)
    assert replays == []


def test_a_plug_in_is_not_replayed(learn_two_tasks, replays, monkeypatch):
    monkeypatch.setitem(METHODS.registered, "mine", METHODS["l2p"])
    learn_two_tasks(method="mine", device="cuda")
    assert replays == []


@pytest.mark.parametrize("failing_call", [cuda_graphs.WARM_UP_STEPS + 1, cuda_graphs.WARM_UP_STEPS + 2])
def test_no_memory_during_or_after_the_recording_splits_the_batch(learn_two_tasks, monkeypatch, failing_call):
    expected = learn_two_tasks(device="cuda")
    compute_gradients = Trainer._compute_gradients
    sizes = []

    def compute_gradients_or_fail(trainer, batch, micro_batches):
        compute_gradients(trainer, batch, micro_batches)
        sizes.append(trainer.micro_batches.max_size)
        if len(sizes) == failing_call:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "_compute_gradients", compute_gradients_or_fail)
    assert_alike(learn_two_tasks(device="cuda"), expected, within=0.001)
    assert sizes[failing_call] < sizes[failing_call - 1]


def test_threads_learn_and_predict_at_once(learn_two_tasks):
    model = learn_two_tasks(device="cuda")
    expected = model.predict(PROBES)
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(learn_two_tasks, device="cuda") for _ in range(4)]
        while not all(other.done() for other in others):
            assert model.predict(PROBES) == expected
    assert [weights(other.result()) for other in others] == [weights(model)] * 4


def test_learning_leaves_no_memory_behind(learn_two_tasks):
    reserved_bytes = []
    for _ in range(3):
        learn_two_tasks(device="cuda")
        gc.collect()
        torch.cuda.empty_cache()
        reserved_bytes.append(torch.cuda.memory_reserved())
    assert reserved_bytes[2] <= reserved_bytes[1] + 2**22


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("method", [*METHODS, "merging"])
def test_a_feature_has_the_same_bits_in_any_batch(learn_two_tasks, siglip, method, precision):
    with_token_merging = {"recipe": "default", "backbone": siglip, "image_size": 56}
    settings = with_token_merging if method == "merging" else with_head(method)
    model = learn_two_tasks(**settings, device="cuda", precision=precision)
    alone = np.vstack([model.embed([image]) for image in PROBES])
    np.testing.assert_array_equal(model.embed(PROBES), alone)


def test_a_model_from_a_gpu_opens_and_exports_on_a_cpu(learn_two_tasks, tmp_path):
    model = learn_two_tasks(device="cuda")
    model.save(tmp_path / "shop")
    assert_alike(Classifier.load(tmp_path / "shop", device="cpu", precision="float32"), model, within=0.001)
    model.export(tmp_path / "shop.onnx")
    assert_alike(Classifier.load(tmp_path / "shop.onnx"), model, within=0.01)

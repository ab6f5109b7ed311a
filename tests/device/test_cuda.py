"""What only a real GPU can show."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from evergrow import Classifier
from evergrow.recipes.components import METHODS
from evergrow.research.training import learner, replay
from evergrow.research.training.loop import Trainer
from support import FIRST, SECOND, TRAINED, assert_alike, pictures, weights, with_head

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

PROBES = pictures(FIRST + SECOND, 9, start=100)[0]


@pytest.fixture
def no_gpu():
    """These tests see the GPU that all others are kept from."""


@pytest.fixture
def grown(tiny):
    """An epoch has five whole batches or more, and then a smaller one."""
    return lambda **given: tiny(**given).learn(pictures(FIRST, 14)).learn(pictures(SECOND, 14))


@pytest.fixture
def plays(monkeypatch):
    played, real = [], replay.Recording.play
    monkeypatch.setattr(replay.Recording, "play", lambda *given: played.append(real(*given)))
    return played


@pytest.mark.parametrize("method", METHODS)
def test_a_gpu_follows_the_cpu(grown, tmp_path, method):
    (expected := grown(**with_head(method))).save(tmp_path)
    for precision, within in (("float32", 0.02), ("float16", 0.1)):
        assert_alike(grown(**with_head(method), device="cuda", precision=precision), expected, within)
    moved = Classifier.load(tmp_path, device="cuda", precision="bfloat16")
    assert np.median(np.abs(moved.embed(PROBES) - expected.embed(PROBES))) < 0.02 * expected.embed(PROBES).std()


@pytest.mark.parametrize("method", ["dualprompt", "norms"])
def test_compiled_blocks_are_replayed_and_follow_the_plain_ones(grown, plays, monkeypatch, caplog, method):
    expected = grown(method=method, device="cuda")
    plays.clear()
    monkeypatch.setattr(learner, "COMPILE_FROM", 0)
    assert_alike(grown(method=method, device="cuda"), expected, within=0.01)
    assert (bool(plays), "Compiling failed" in caplog.text) == (True, False)


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("method", TRAINED)
def test_replayed_steps_give_the_same_bits(grown, plays, monkeypatch, bert, method, precision):
    settings = with_head(method) | {"guidance": "lgcl", "text_encoder": bert, "device": "cuda", "precision": precision}
    replayed, count = grown(**settings), len(plays)
    monkeypatch.setattr(replay.Replay, "__call__", lambda _, work, *batch: work(*batch))
    assert weights(grown(**settings)) == weights(replayed)
    assert len(plays) == count > 0


def test_a_plug_in_is_not_replayed(grown, plays, monkeypatch):
    monkeypatch.setitem(METHODS.registered, "mine", METHODS["l2p"])
    grown(method="mine", device="cuda")
    assert plays == []


@pytest.mark.parametrize("failing", [replay.WARM_UP + 1, replay.WARM_UP + 2])
def test_no_memory_while_recording_or_beside_a_recording_splits_the_batch(grown, monkeypatch, failing):
    expected, sizes, real = grown(device="cuda"), [], Trainer._differentiate

    def differentiate(trainer, examples, micro_batches):
        real(trainer, examples, micro_batches)
        sizes.append(trainer.micro_batches.most)
        if len(sizes) == failing:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "_differentiate", differentiate)
    assert_alike(grown(device="cuda"), expected, within=0.001)
    assert sizes[failing] < sizes[failing - 1]


def test_threads_learn_and_predict_at_once(grown):
    model = grown(device="cuda")
    expected = model.predict(PROBES)
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(grown, device="cuda") for _ in range(4)]
        while not all(other.done() for other in others):
            assert model.predict(PROBES) == expected
    assert [weights(other.result()) for other in others] == [weights(model)] * 4


def test_learning_leaves_no_memory_behind(grown):
    held = []
    for _ in range(3):
        grown(device="cuda")
        gc.collect()
        torch.cuda.empty_cache()
        held.append(torch.cuda.memory_reserved())
    assert held[2] <= held[1] + 2**22


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("method", [*METHODS, "merging"])
def test_a_feature_has_the_same_bits_in_any_batch(grown, siglip, method, precision):
    merging = {"recipe": "default", "backbone": siglip, "image_size": 56}
    model = grown(**merging if method == "merging" else with_head(method), device="cuda", precision=precision)
    alone = np.vstack([model.embed([image]) for image in PROBES])
    np.testing.assert_array_equal(model.embed(PROBES), alone)


def test_a_model_from_a_gpu_opens_and_exports_on_a_cpu(grown, tmp_path):
    (model := grown(device="cuda")).save(tmp_path / "shop")
    assert_alike(Classifier.load(tmp_path / "shop", device="cpu", precision="float32"), model, within=0.001)
    model.export(tmp_path / "shop.onnx")
    assert_alike(Classifier.load(tmp_path / "shop.onnx"), model, within=0.01)

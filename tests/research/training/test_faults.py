from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from evergrow import TrainingError
from evergrow.data.sources.opening import open_labelled
from evergrow.errors import command_line_wording
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.backbones.compiling import compiled
from evergrow.research.methods.base import Optimiser
from evergrow.research.training import loop
from evergrow.research.training.feed import feed
from evergrow.research.training.loop import Objective, Trainer, train
from evergrow.storage.checkpoints import Checkpoint
from evergrow.utils.reporting import Progress, collect_warnings
from support import FIRST, noise, pictures


@pytest.fixture(scope="module")
def extractor(tiny):
    return tiny("fast").learn(pictures(FIRST))._loaded.backbone.extractor


@pytest.mark.parametrize("resumes", [False, True])
def test_sgd_starts_from_no_momentum_after_a_first_step_that_overflows(extractor, monkeypatch, resumes):
    settings = TrainingSettings(clip_norm=0)
    examples = next(iter(feed(extractor, open_labelled(pictures(FIRST)), settings, 1)))
    backbone = SimpleNamespace(dtype=torch.float16)
    half = SimpleNamespace(ranks=extractor.ranks, device=extractor.device, backbone=backbone)
    micro_batches = loop.MicroBatches.of(extractor.backbone, settings.batch_size, False)
    monkeypatch.setattr(loop.MicroBatches, "of", lambda *_: micro_batches)
    monkeypatch.setattr(torch, "empty_like", lambda tensor: torch.full_like(tensor, 7))  # memory that was in use
    weight, slopes = nn.Parameter(torch.zeros(3)), iter([torch.inf, 1])
    objective = Objective([([weight], 1)], lambda _: weight.sum()[None] * next(slopes), optimiser=Optimiser("sgd"))
    trainer = Trainer(half, objective, settings)
    trainer.step(examples, 0.5)
    if resumes:
        state, trainer = trainer.state(), Trainer(half, objective, settings)
        trainer.restore(state)
    trainer.step(examples, 0.5)
    assert weight.tolist() == [-0.5] * 3


def test_a_python_that_the_compiler_refuses_costs_one_line(monkeypatch, caplog):
    def refuse(_):
        raise RuntimeError("torch.compile is not supported on Python 3.14+")

    monkeypatch.setattr(torch, "compile", refuse)
    assert compiled([noise, noise], torch.device("cpu")) == [noise, noise]
    assert caplog.text.count("not supported on Python 3.14") == 1


def warnings_of_training(extractor, classes=FIRST, share=1, folder=None, **settings):
    readout, weight = nn.Parameter(torch.zeros(3, len(classes))), nn.Parameter(noise(3, 3), bool(share))

    def loss(examples):
        return F.cross_entropy(examples.pixels.mean((2, 3)) @ weight @ readout, examples.labels)

    objective, data = Objective([([readout], 1), ([weight], share)], loss), open_labelled(pictures(classes))
    with collect_warnings(warnings := []):
        train(extractor, objective, data, TrainingSettings(**settings), 1, Progress(), Checkpoint(folder))
    return warnings


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"epochs": 1}, "such as epochs=5"),
        ({"classes": FIRST[:1]}, "two or more classes"),
        ({"learning_rate": 1e-30}, "higher learning rate"),
    ],
)
def test_training_that_changes_nothing_says_why(extractor, given, words):
    assert [words in warning for warning in warnings_of_training(extractor, **given)] == [True]


def test_no_alarm_after_a_change_or_resuming_or_with_nothing_to_train(extractor, tmp_path):
    assert [warnings_of_training(extractor, epochs=2, folder=tmp_path) for _ in range(2)] == [[], []]
    assert warnings_of_training(extractor, epochs=1, share=0) == []


@pytest.mark.parametrize(("flags", "remedy"), [(False, "learning_rate=0.0003"), (True, "--set learning_rate=0.0003")])
def test_the_remedy_for_diverging_is_written_as_the_caller_would(extractor, monkeypatch, flags, remedy):
    monkeypatch.setattr(Trainer, "has_diverged", lambda _: True)
    with command_line_wording(flags), pytest.raises(TrainingError, match=f"rate: {remedy}.$"):
        warnings_of_training(extractor, learning_rate=0.003)

"""Training that overflows, diverges or changes nothing."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from evergrow import TrainingError
from evergrow.data.sources.opening import open_labelled
from evergrow.errors import command_line_wording
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.methods.base import Optimiser
from evergrow.research.training.batches import training_batches
from evergrow.research.training.loop import Objective, Trainer, train
from evergrow.storage.checkpoints import Checkpoint
from evergrow.utils.reporting import Progress, collect_warnings
from support import FIRST, noise, pictures


@pytest.mark.parametrize("resumes", [False, True])
def test_sgd_starts_from_no_momentum_after_a_first_step_that_overflows(extractor, monkeypatch, resumes):
    settings = TrainingSettings(clip_norm=0)
    batch = next(training_batches(extractor, open_labelled(pictures(FIRST)), settings, 1))
    float16_backbone = SimpleNamespace(dtype=torch.float16, device=extractor.device)
    float16_extractor = SimpleNamespace(ranks=extractor.ranks, device=extractor.device, backbone=float16_backbone)
    # Uninitialised memory is often zero, which would hide the fault.
    monkeypatch.setattr(torch, "empty_like", lambda tensor: torch.full_like(tensor, 7))

    weight = nn.Parameter(torch.zeros(3))
    slopes = iter([torch.inf, 1])

    def loss(batch):
        return weight.sum()[None] * next(slopes)

    objective = Objective([([weight], 1)], loss, divisible=False, optimiser=Optimiser("sgd"))
    trainer = Trainer(float16_extractor, objective, settings)
    trainer.step(batch, 0.5)
    if resumes:
        state = trainer.state()
        trainer = Trainer(float16_extractor, objective, settings)
        trainer.restore(state)
    trainer.step(batch, 0.5)
    assert weight.tolist() == [-0.5] * 3


def warnings_of_training(extractor, classes=FIRST, rate_multiplier=1, checkpoints=None, **settings):
    """Train a readout that starts at zero and one matrix that stands for a method, and return the warnings."""
    readout = nn.Parameter(torch.zeros(3, len(classes)))
    weight = nn.Parameter(noise(3, 3), requires_grad=bool(rate_multiplier))

    def loss(batch):
        return F.cross_entropy(batch.pixels.mean((2, 3)) @ weight @ readout, batch.labels)

    objective = Objective([([readout], 1), ([weight], rate_multiplier)], loss)
    images = open_labelled(pictures(classes))
    warnings = []
    with collect_warnings(warnings):
        train(extractor, objective, images, TrainingSettings(**settings), 1, Progress(), Checkpoint(checkpoints))
    return warnings


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"epochs": 1}, "such as epochs=5"),
        ({"classes": FIRST[:1]}, "two or more classes"),
        ({"learning_rate": 1e-30}, "higher learning rate"),
    ],
)
def test_training_that_changes_nothing_says_why(extractor, options, remedy):
    (warning,) = warnings_of_training(extractor, **options)
    assert remedy in warning


def test_training_that_changes_the_weights_gives_no_warning_even_if_it_resumes_at_its_end(extractor, tmp_path):
    assert warnings_of_training(extractor, epochs=2, checkpoints=tmp_path) == []
    assert warnings_of_training(extractor, epochs=2, checkpoints=tmp_path) == []


def test_a_method_with_nothing_to_train_gives_no_warning(extractor):
    assert warnings_of_training(extractor, epochs=1, rate_multiplier=0) == []


@pytest.mark.parametrize(
    ("is_command", "remedy"), [(False, "learning_rate=0.0003"), (True, "--set learning_rate=0.0003")]
)
def test_the_remedy_for_divergence_is_worded_for_python_or_for_the_command(extractor, monkeypatch, is_command, remedy):
    monkeypatch.setattr(Trainer, "has_diverged", lambda trainer: True)
    with command_line_wording(is_command), pytest.raises(TrainingError, match=f"rate: {remedy}.$"):
        warnings_of_training(extractor, learning_rate=0.003)

"""The schedule, the batches and the steps of the training loop."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.data.sources.opening import open_labelled
from evergrow.encoders.session import Session
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.backbones.vit import ViT
from evergrow.research.training.batches import training_batches
from evergrow.research.training.loop import Objective, train
from evergrow.storage.checkpoints import Checkpoint
from evergrow.utils.reporting import Progress
from support import FIRST, SECOND, noise, pictures


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("cosine", [1, 0.933, 0.75, 0.5, 0.25, 0.067]),
        ("epoch_cosine", [1, 1, 0.75, 0.75, 0.25, 0.25]),
        ("quarter_cosine", [1, 1, 0.7126, 0.7126, 0.0157, 0.0157]),  # cos(99 pi e / 400)
        ("constant", [1] * 6),
    ],
)
def test_the_rate_over_three_epochs_of_two_steps(schedule, shares):
    settings = TrainingSettings(learning_rate=2, schedule=schedule, epochs=3)
    assert [settings.rate_at(step, 2) / 2 for step in range(6)] == pytest.approx(shares, abs=1e-4)
    assert settings.model_copy(update={"epochs": 1}).rate_at(0, 2) == 2


@pytest.mark.parametrize(
    ("scale", "size", "patch", "expected"),
    [(1, 224, 16, 224), (0.8, 160, 16, 128), (0.8, 224, 14, 182), (0.1, 224, 16, 128), (0.8, 112, 14, 112)],
)
def test_training_views_shrink_in_whole_patches_unless_small_already(scale, size, patch, expected):
    assert TrainingSettings(training_scale=scale).view_size(size, patch) == expected


def test_a_model_trains_on_smaller_views_and_embeds_at_its_full_size(tiny, monkeypatch):
    training_sizes = set()
    inference_sizes = set()
    pytorch_stem = ViT.stem
    onnx_run = Session.run

    def watched_stem(vit, pixels, norms=None):
        sizes = training_sizes if torch.is_grad_enabled() else inference_sizes
        sizes.add(pixels.shape[-1])
        return pytorch_stem(vit, pixels, norms)

    def watched_run(session, pixels):
        inference_sizes.add(pixels.shape[-1])
        return onnx_run(session, pixels)

    monkeypatch.setattr(ViT, "stem", watched_stem)
    monkeypatch.setattr(Session, "run", watched_run)
    tiny("tuned", image_size=160, epochs=1, least_error=0).learn(pictures(FIRST, 2))
    assert training_sizes == {128}
    assert inference_sizes == {160}


def test_each_epoch_shows_every_image_once_in_a_new_order_and_crop_with_new_draws(extractor):
    data = open_labelled(pictures(FIRST)[0], range(12))  # each image is a class of its own
    first, second = training_batches(extractor, data, TrainingSettings(epochs=2, batch_size=12), 1)
    assert sorted(first.labels) == sorted(second.labels) == list(range(12))
    assert not torch.equal(first.labels, second.labels)
    assert not torch.equal(first.pixels[first.labels == 0], second.pixels[second.labels == 0])
    assert len(torch.cat([first.draws, second.draws]).unique()) == 48


def test_training_equals_stock_adam_with_clipping_and_annealing(extractor):
    data = open_labelled(pictures(SECOND))
    settings = TrainingSettings(epochs=2, batch_size=10, learning_rate=0.01, clip_norm=0.1)

    def new_weights():
        """Return three matrices, of which the last is frozen."""
        return [nn.Parameter(noise(3, 3, seed=index), requires_grad=index < 2) for index in range(3)]

    def loss(weights, batch):
        return F.cross_entropy(batch.pixels.mean((2, 3)) @ weights[0] @ weights[1] @ weights[2], batch.labels)

    ours = new_weights()
    objective = Objective([([ours[0]], 1), ([ours[1]], 0.1), ([ours[2]], 0)], partial(loss, ours))
    curves = train(extractor, objective, data, settings, 2, Progress(), Checkpoint())

    stock = new_weights()
    optimiser = torch.optim.Adam([{"params": stock[0]}, {"params": stock[1], "lr": 0.001}], lr=0.01)
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 4)
    losses = []
    for batch in training_batches(extractor, data, settings, 2):
        optimiser.zero_grad()
        losses.append(loss(stock, batch))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(stock[:2], 0.1)
        optimiser.step()
        annealing.step()
    assert_close(ours, stock)
    assert curves == {"loss": pytest.approx(torch.stack(losses).tolist(), abs=1e-4)}
    assert not ours[2].requires_grad

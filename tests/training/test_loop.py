import copy

import pytest
import torch
from support import FIRST, SECOND, pictures
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.data.sources import open_labelled
from evergrow.heads.base import Readout
from evergrow.methods.base import NewTask
from evergrow.progress import Progress
from evergrow.training.loop import TrainingSettings, _epochs, rate_at, train


def test_the_rate_falls_by_a_cosine_or_stays():
    for schedule, expected in (("cosine", [2, 1.5, 0.5, 0]), ("constant", [2] * 4)):
        settings = TrainingSettings(learning_rate=2, schedule=schedule)
        assert [rate_at(step, 3, settings) for step in range(4)] == pytest.approx(expected)


def test_each_epoch_shows_every_image_once_in_a_new_order_and_crop():
    first, second = _epochs(open_labelled(pictures(FIRST)), 16, TrainingSettings(epochs=2, batch_size=12), 1)
    assert sorted(first.indices) == sorted(second.indices) == list(range(12))
    assert first.indices != second.indices
    assert not torch.equal(first.pixels[first.indices.index(0)], second.pixels[second.indices.index(0)])


def test_training_equals_stock_adam_with_clipping_and_annealing(tiny):
    model = tiny("convprompt", similarity="none", drift_penalty=0).learn(pictures(FIRST))._model
    vision, data, rng = model.vision, open_labelled(pictures(SECOND)), torch.Generator().manual_seed(0)
    settings = TrainingSettings(epochs=2, batch_size=10, learning_rate=0.01, clip_norm=0.1)
    method, readout = model.learner.method, Readout(32, 3, rng)
    method.add_task(NewTask(data.classes, None), rng)
    stock_method, stock_readout = copy.deepcopy((method, readout))

    train(vision, method, method.start_training(method.settings), readout, data, settings, 2, Progress())

    stock_method.requires_grad_(True)
    full = [stock_method.shared, *stock_method.projector.parameters(), *stock_method.generators[1].parameters()]
    full += stock_readout.parameters()
    optimiser = torch.optim.Adam([{"params": full}, {"params": [stock_method.norms], "lr": 0.01 * 0.005}], lr=0.01)
    annealing = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 4)
    for batch in _epochs(data, 32, settings, 2):
        optimiser.zero_grad()
        features = stock_method.encoder(vision.vit)(vision.normalise(batch.pixels))
        F.cross_entropy(stock_readout(features), vision.labels(data, batch)).backward()
        torch.nn.utils.clip_grad_norm_([*full, stock_method.norms], 0.1)
        optimiser.step()
        annealing.step()
    assert_close(method.state_dict(), stock_method.state_dict(), atol=1e-4, rtol=0)
    assert_close(readout.state_dict(), stock_readout.state_dict(), atol=1e-5, rtol=0)
    assert all(parameter.grad is None for parameter in method.parameters())

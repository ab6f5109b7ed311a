"""The adapters that RanPAC and EASE share."""

import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.research.methods.adapters import BottleneckAdapters
from evergrow.research.training.loop import Trainer
from support import FIRST, assert_same_with_gradients, noise, pictures, plain_vit, scrambled

PIXELS = noise(2, 3, 32, 32)


def test_new_adapters_leave_the_features_unchanged(vit, rng):
    adapters = BottleneckAdapters(blocks=3, width=32, bottleneck=4, rng=rng)
    assert_close(adapters(vit, PIXELS), vit.features(PIXELS))


def test_features_and_gradients_match_the_equation(vit, rng):
    adapters = scrambled(BottleneckAdapters(blocks=3, width=32, bottleneck=4, rng=rng))

    def adapter_output(block, tokens):
        hidden = F.relu(tokens @ adapters.down[block] + adapters.down_bias[block])
        return 0.1 * (hidden @ adapters.up[block] + adapters.up_bias[block])

    expected = torch.stack([plain_vit(vit, image, beside=adapter_output)[0] for image in PIXELS])
    assert_same_with_gradients(adapters(vit, PIXELS), expected, list(adapters.parameters()))


def test_training_uses_sgd_with_momentum_and_weight_decay(tiny, monkeypatch):
    steps = []
    take_step = Trainer.step

    def take_step_and_record(trainer, *args):
        parameter = trainer.parameters[0]
        before = parameter.detach().clone()
        take_step(trainer, *args)
        steps.append((before, parameter.grad.clone(), parameter.detach().clone()))

    monkeypatch.setattr(Trainer, "step", take_step_and_record)
    tiny("ease", weight_decay=0.5, learning_rate=0.1, schedule="constant").learn(pictures(FIRST))

    assert len(steps) == 6
    velocity = 0
    for before, gradient, after in steps:
        velocity = 0.9 * velocity + gradient + 0.5 * before
        assert_close(after, before - 0.1 * velocity)

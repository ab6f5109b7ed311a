"""The steps of the recipe tuned: the readout's start, the rate, and the drift."""

import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.research.training import learner
from evergrow.research.training.loop import Trainer
from support import FIRST, SECOND, pictures


def class_means(model, colours):
    """By the model as it is now."""
    return torch.stack([torch.tensor(model.embed(pictures([colour])[0]).mean(0)) for colour in colours])


def test_the_readout_starts_from_the_class_means(tiny, monkeypatch):
    starts = []
    monkeypatch.setattr(learner, "train", lambda _, objective, *__: starts.extend(objective.groups[0][0]) or {})
    model = tiny("tuned", least_error=0).learn(pictures(SECOND))
    assert_close(F.normalize(starts[0]), F.normalize(class_means(model, SECOND)), atol=1e-3, rtol=0)


def test_a_tasks_rate_is_the_recipes_times_its_share_of_all_images(tiny, monkeypatch):
    rates = []
    monkeypatch.setattr(Trainer, "step", lambda _, __, rate: rates.append(rate))
    tiny("tuned", least_error=0, schedule="constant", learning_rate=1).learn(pictures(FIRST)).learn(pictures(SECOND))
    assert list(dict.fromkeys(rates)) == [1, 18 / 30]


def test_earlier_class_means_follow_the_features_as_later_training_moves_them(tiny):
    model = tiny("tuned", least_error=0).learn(pictures(FIRST))
    stale = torch.tensor(model._loaded.model.head.means)
    model.learn(pictures([*SECOND, "black", "white"], 12), learning_rate=0.05)
    true, kept = class_means(model, FIRST), torch.tensor(model._loaded.model.head.means[:2])
    assert torch.dist(kept, true) < 0.7 * torch.dist(stale, true)

"""How the recipe `tuned` trains: the readout's initial weights, the learning rate, and the correction for drift."""

import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.research.training import learner
from evergrow.research.training.loop import Trainer
from support import FIRST, SECOND, pictures


def true_class_means(model, colours):
    """Return each colour's mean feature under the model's current weights."""
    means = []
    for colour in colours:
        images, _ = pictures([colour])
        means.append(torch.tensor(model.embed(images).mean(0)))
    return torch.stack(means)


def stored_class_means(model):
    return torch.tensor(model._loaded.model.head.means)


def test_the_readout_starts_from_the_class_means(tiny, monkeypatch):
    readout_parameters = []

    def record_instead_of_training(extractor, objective, *args):
        parameters, _ = objective.groups[0]
        readout_parameters.extend(parameters)
        return {}

    monkeypatch.setattr(learner, "train", record_instead_of_training)
    model = tiny("tuned", least_error=0).learn(pictures(SECOND))
    expected = F.normalize(true_class_means(model, SECOND))
    assert_close(F.normalize(readout_parameters[0]), expected, atol=1e-3, rtol=0)


def test_the_learning_rate_is_scaled_by_the_tasks_share_of_all_images(tiny, monkeypatch):
    rates = []
    monkeypatch.setattr(Trainer, "step", lambda trainer, examples, rate: rates.append(rate))
    model = tiny("tuned", least_error=0, schedule="constant", learning_rate=1)
    model.learn(pictures(FIRST))  # 12 images
    model.learn(pictures(SECOND))  # 18 images
    distinct_rates = list(dict.fromkeys(rates))
    assert distinct_rates == [1, 18 / 30]


def test_earlier_class_means_follow_the_features_when_later_training_moves_them(tiny):
    model = tiny("tuned", least_error=0).learn(pictures(FIRST))
    means_before = stored_class_means(model)
    model.learn(pictures([*SECOND, "black", "white"], 12), learning_rate=0.05)

    true_means = true_class_means(model, FIRST)
    corrected_means = stored_class_means(model)[: len(FIRST)]
    assert torch.dist(corrected_means, true_means) < 0.7 * torch.dist(means_before, true_means)

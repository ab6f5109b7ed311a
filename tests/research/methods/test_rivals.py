"""RanPAC, EASE and InfLoRA, each against its equations."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.errors import SettingsError
from evergrow.heads.base import Sample
from evergrow.heads.projected import LOGIT_SCALE, PENALTIES, ProjectedHead, ProjectedSettings, best_penalty
from evergrow.research.heads.base import FinishedTask, LabelledFeatures
from evergrow.research.heads.subspaces import SubspacesHead, SubspacesSettings
from evergrow.research.methods.adapters import Bottlenecks
from evergrow.research.methods.inflora import InfLoRASettings, free_directions, with_task
from evergrow.research.training.loop import Trainer
from support import FIRST, SECOND, assert_same_with_gradients, noise, open_backbone, pictures, plain_vit, scrambled


def finished(features, labels):
    sample = LabelledFeatures(torch.as_tensor(features).float(), torch.as_tensor(labels))
    return FinishedTask(None, lambda: sample, torch.Generator().manual_seed(0))


def add(head, features, classes):
    head.grow(max(classes) + 1)
    head.start_task(sample := Sample(features.numpy(), np.array(classes)), np.random.default_rng(0))
    head.add(sample)
    return sample


def ridge(hidden, targets, penalty):
    return torch.linalg.solve(hidden.T @ hidden + penalty * torch.eye(hidden.shape[1]), hidden.T @ targets.double())


def test_an_adapter_adds_a_tenth_of_its_bottleneck_beside_the_mlp(backbone):
    vit, pixels = open_backbone(backbone), noise(2, 3, 32, 32)
    adapters = Bottlenecks(3, 32, 4, torch.Generator())
    assert_close(adapters(vit, pixels), vit.features(pixels))
    down, down_bias, up, up_bias = parameters = list(scrambled(adapters).parameters())

    def beside(block, tokens):
        return 0.1 * ((tokens @ down[block] + down_bias[block]).relu() @ up[block] + up_bias[block])

    plain = torch.stack([plain_vit(vit, image, beside=beside)[0] for image in pixels])
    assert_same_with_gradients(adapters(vit, pixels), plain, parameters)


def test_adapters_train_by_sgd_with_momentum_and_decay(tiny, monkeypatch):
    steps, real = [], Trainer.step

    def step(trainer, *given):
        before = trainer.trained[0].detach().clone()
        real(trainer, *given)
        steps.append((before, trainer.trained[0].grad.clone(), trainer.trained[0].detach().clone()))

    monkeypatch.setattr(Trainer, "step", step)
    tiny("ease", weight_decay=0.5, learning_rate=0.1, schedule="constant").learn(pictures(FIRST))
    velocity = 0
    for before, gradient, after in steps:
        velocity = 0.9 * velocity + gradient + 0.5 * before
        assert_close(after, before - 0.1 * velocity)
    assert len(steps) == 6


def test_ranpac_adapts_in_the_first_task_alone(tiny):
    model = tiny("ranpac").learn(pictures(FIRST))
    features = model.embed(pictures(FIRST, 1)[0])
    assert model._loaded.learner.method.adapters.up.any()
    assert np.array_equal(model.learn(pictures(SECOND)).embed(pictures(FIRST, 1)[0]), features)


def test_ranpacs_head_is_one_ridge_regression_on_all_images_that_remain():
    labels, head = torch.arange(90) % 3, ProjectedHead(ProjectedSettings(projected_width=40), 6)
    features = noise(3, 6)[labels] + noise(90, 6, seed=1)
    add(head, features[labels < 2], labels[labels < 2].tolist())
    wrong = add(head, noise(9, 6, seed=2), [1] * 9)
    add(head, features[labels == 2], [2] * 30)
    head.forget(wrong)
    head.penalty[0] = 10
    hidden = (features @ torch.from_numpy(head.projection)).relu().double()
    expected = LOGIT_SCALE * hidden @ ridge(hidden, F.one_hot(labels), 10)
    assert head.scorer()(features.numpy())[0] == pytest.approx(expected.numpy(), abs=1e-3)
    head.merge(2, 0)
    head.keep([0, 1])
    assert head.scorer()(features.numpy())[0][:, 0] == pytest.approx(expected[:, [0, 2]].sum(1).numpy(), abs=1e-3)


@pytest.mark.parametrize("width", [30, 200])
def test_ranpacs_penalty_is_the_best_on_a_held_out_fifth(width):
    targets = F.one_hot(torch.arange(100) % 4)
    hidden = (targets.float() @ noise(4, width) + 3 * noise(100, width, seed=1)).relu().double()
    errors = [F.mse_loss(hidden[80:] @ ridge(hidden[:80], targets[:80], each), targets[80:]) for each in PENALTIES]
    assert 1 < best_penalty(hidden.numpy(), np.arange(100) % 4) == PENALTIES[np.argmin(errors)] < 1e5


def test_a_few_images_leave_ranpacs_penalty_as_a_large_task_chose_it():
    labels, head = torch.arange(90) % 3, ProjectedHead(ProjectedSettings(projected_width=40), 6)
    add(head, noise(3, 6)[labels] + noise(90, 6, seed=1), labels.tolist())
    chosen = head.penalty.item()
    add(head, noise(9, 6), [3] * 9)
    assert head.penalty.item() == chosen in PENALTIES


def test_ease_completes_old_prototypes_and_weighs_the_subspaces():
    head = SubspacesHead(SubspacesSettings(), 2)
    head.add_task(finished([[2, 0]], [0]))
    head.add_task(finished([[3, 0, 1, 0], [0, 5, 0, 1]], [0, 1]))
    # In the first subspace the old class has the cosines 1 and 0 to the new ones, so in the second it is (e, 1).
    old = 1 + 0.1 / math.hypot(math.e, 1)
    assert_close(head.scorer()(torch.tensor([[7.0, 0, 0, 4]])), 30 * torch.tensor([[old, 0.1, 1]]))
    # A third task's class, at right angles to it in the first subspace, now has a say in the second as well.
    head.add_task(finished([[0, 1, 0, 1, 1, 0]], [0]))
    old = 1 + 0.1 / 2 * (2 / math.hypot(math.e, 2) + 1)
    assert head.scorer()(torch.tensor([[7.0, 0, 0, 4, 9, 0]]))[0, 0].item() == pytest.approx(30 * old)


def test_eases_feature_is_each_tasks_side_by_side(tiny):
    model, photos = tiny("ease").learn(pictures(FIRST)), pictures(FIRST, 1)[0]
    first, both = model.embed(photos), model.learn(pictures(SECOND)).embed(photos)
    assert both.shape == (2, 64)
    assert F.cosine_similarity(torch.tensor(both[:, :32]), torch.tensor(first)).tolist() == pytest.approx([1, 1])
    assert not np.allclose(both[:, :32], both[:, 32:])
    with pytest.raises(SettingsError, match="Choose the head subspaces"):
        tiny("ease", head="ridge")


def test_inflora_closes_directions_by_their_energy_and_takes_the_strongest_free_ones():
    def diagonal(*values):
        return torch.tensor(values).double().diag()

    # The energies are 16, 9, 4 and 1 of 30. Three directions pass 90 %, and the first task keeps one fewer.
    taken = with_task(diagonal(4, 3, 2, 1), diagonal(0, 0, 0, 0), 0.9, is_first=True)
    assert_close(taken, diagonal(1, 1, 0, 0))
    later = diagonal(3, 0, 1, 2)  # 9 of its 14 are taken, and the last direction brings 4 more
    assert_close(free_directions(later, taken, 1).abs(), torch.tensor([[0.0], [0], [0], [1]]).double())
    assert_close(with_task(later, taken, 0.9, is_first=False), diagonal(1, 1, 0, 1))
    assert_close(with_task(later, taken, 0.6, is_first=False), taken)
    assert not (taken @ free_directions(later, taken, 4)).any()
    assert [InfLoRASettings().threshold(task) for task in (1, 3, 10, 50)] == pytest.approx([0.95, 0.96, 0.995, 0.995])


def test_inflora_updates_keys_and_values_from_directions_that_earlier_tasks_left_free(tiny):
    model = tiny("inflora", rank=3, learning_rate=0.05).learn(pictures(FIRST))
    taken = model._loaded.learner.method.taken
    learned = model.learn(pictures(SECOND))._loaded
    method, vit, pixels = learned.learner.method, learned.backbone.extractor.backbone, noise(2, 3, 32, 32)
    assert_close(method.downs[1].mT @ method.downs[1], torch.eye(3).expand(3, 3, 3) / 3)
    assert (taken @ method.downs[1]).abs().max() < 1e-5 < 0.1 < (taken @ method.downs[0]).abs().max()
    seen = []

    def update(block, tokens):
        seen.append(tokens.T @ tokens)
        sides = sum(tokens @ down[block] @ up[block] for down, up in zip(method.downs, method.ups, strict=True))
        return torch.cat([0 * tokens, sides], dim=1)

    plain = torch.stack([plain_vit(vit, image, update=update)[0] for image in pixels])
    assert_close(method.encoder(vit)(pixels), plain)
    assert not torch.allclose(plain, vit.features(pixels), atol=1e-3)
    assert_close(method._second_moments(vit, pixels), torch.stack(seen[:3]) + torch.stack(seen[3:]), atol=1e-3, rtol=0)

import pytest
import torch
from torch.nn import functional as F

from evergrow import SettingsError
from evergrow.research.methods.l2p import L2P, L2PSettings
from evergrow.research.methods.selection import select
from support import FIRST, assert_same_with_gradients, noise, open_backbone, pictures, plain_vit


def test_equals_the_equations_image_by_image(backbone):
    vit, pixels = open_backbone(backbone), noise(4, 3, 1, 1) + noise(4, 3, 32, 32)
    settings = L2PSettings(pool_size=6, length=3, selected=2)
    method = L2P(settings, vit, torch.Generator().manual_seed(0))
    features, pulls, choices = [], [], []
    for image in pixels:
        scores = [F.cosine_similarity(plain_vit(vit, image)[0], key, dim=0) for key in method.keys]
        choices.append(sorted(range(6), key=lambda index, scores=scores: -scores[index])[:2])
        tokens = [token for index in choices[-1] for token in method.prompts[index]]
        features.append(plain_vit(vit, image, prompts=tokens)[:6].mean(0))
        pulls.append(sum(scores[index] for index in choices[-1]))
    assert len(set(map(frozenset, choices))) > 1

    step = method.start_training(vit, settings).step(pixels)
    assert_same_with_gradients(step.features, torch.stack(features), [method.prompts])
    assert_same_with_gradients(step.loss[None], -0.1 * torch.stack(pulls).mean()[None], [method.keys])
    assert torch.equal(step.keys, method.keys[torch.tensor(choices)])
    assert torch.equal(method.encoder(vit)(pixels), step.features)


def test_both_passes_share_the_stem_and_the_query_has_no_gradient(backbone, monkeypatch):
    vit, outputs, stems = open_backbone(backbone), [], []
    call, stem = type(vit).__call__, vit.stem
    monkeypatch.setattr(vit, "stem", lambda *given: stems.append(1) or stem(*given))
    monkeypatch.setattr(
        type(vit), "__call__", lambda *given, **named: outputs.append(call(*given, **named)) or outputs[-1]
    )
    L2P(L2PSettings(), vit, torch.Generator()).encoder(vit)(noise(2, 3, 32, 32))
    assert (len(stems), [output.requires_grad for output in outputs]) == (1, [False, True])


def test_prompts_start_as_published_on_a_vit_and_as_patches_on_dinov2(backbone):
    vit = open_backbone(backbone)
    vit.embedding.bias += 3  # so that a patch lies far outside ±1
    grey = vit.stem(torch.zeros(1, 3, 32, 32)).tokens[0, 1:].mean(0)

    def start(**settings):
        method = L2P(L2PSettings(**settings), vit, torch.Generator().manual_seed(0))
        return method.scale * method.prompts.flatten(0, 1)

    assert 0.99 < start().abs().max() <= 1
    vit.family = "dinov2"
    assert (start().mean(0) + vit.positions[0] - grey).abs().max() < 0.3
    assert start(prompt_start="uniform").abs().max() <= 1


def test_the_vote_gives_every_image_what_most_chose():
    scores = torch.tensor([[4.0, 3, 2, 1], [1, 4, 3, 2], [1, 3, 4, 2]])
    assert select(scores, 2, batch_vote=False).tolist() == [[0, 1], [1, 2], [2, 1]]
    assert select(scores, 2, batch_vote=True).tolist() == [[1, 2]] * 3


def test_more_prompts_than_the_pool_has_are_refused(backbone):
    with pytest.raises(SettingsError, match="pool_size is only 3"):
        L2P(L2PSettings(pool_size=3), open_backbone(backbone), torch.Generator())


def test_a_prompt_counts_as_the_task_that_takes_it_most(tiny):
    method = tiny("l2p", epochs=1).learn(pictures(FIRST, 1))._loaded.learner.method
    choices, tasks = torch.tensor([4, 4, 4, 1, 1]), torch.tensor([0, 0, 1, 1, 1])
    assert method.prompt_tasks(choices, tasks).tolist() == [0, 0, 0, 1, 1]

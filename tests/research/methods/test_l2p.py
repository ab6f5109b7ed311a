"""L2P against its equations."""

from unittest.mock import Mock

import pytest
import torch
from torch.nn import functional as F

from evergrow import SettingsError
from evergrow.research.backbones.vit import ViT
from evergrow.research.methods.l2p import L2P, L2PSettings
from support import assert_same_with_gradients, noise, plain_vit


def reference_pass(method, vit, image):
    """Return one image's feature, the indices of its selected prompts, and the sum of its cosines to their keys."""
    query = plain_vit(vit, image)[0]
    scores = [F.cosine_similarity(query, key, dim=0) for key in method.keys]
    ranking = sorted(range(len(scores)), key=lambda index: -scores[index])
    selected = ranking[: method.settings.selected]
    tokens = [token for index in selected for token in method.prompts[index]]
    outputs = plain_vit(vit, image, prompts=tokens)
    feature = outputs[: len(tokens)].mean(0)
    return feature, selected, sum(scores[index] for index in selected)


def test_features_loss_and_gradients_match_the_equations(vit, rng):
    pixels = noise(4, 3, 1, 1) + noise(4, 3, 32, 32)  # each image has its own overall colour
    settings = L2PSettings(pool_size=6, length=3, selected=2)
    method = L2P(settings, vit, rng)
    references = [reference_pass(method, vit, image) for image in pixels]
    features, selections, key_similarities = zip(*references, strict=True)
    distinct_selections = {frozenset(selection) for selection in selections}
    assert len(distinct_selections) > 1, "the test needs images that select different prompts"

    step = method.start_training(vit, settings).step(pixels)
    expected_loss = -0.1 * torch.stack(key_similarities).mean()
    assert_same_with_gradients(step.features, torch.stack(features), [method.prompts])
    assert_same_with_gradients(step.loss[None], expected_loss[None], [method.keys])
    assert torch.equal(step.keys, method.keys[torch.tensor(selections)])
    assert torch.equal(method.encoder(vit)(pixels), step.features)


def test_the_query_pass_and_the_prompted_pass_share_one_stem(vit, rng, monkeypatch):
    monkeypatch.setattr(vit, "stem", Mock(wraps=vit.stem))
    method = L2P(L2PSettings(), vit, rng)
    method.encoder(vit)(noise(2, 3, 32, 32))
    assert vit.stem.call_count == 1


def test_the_query_pass_has_no_gradient(vit, rng, monkeypatch):
    outputs = []
    run_backbone = ViT.__call__

    def run_and_record(*args, **kwargs):
        output = run_backbone(*args, **kwargs)
        outputs.append(output)
        return output

    monkeypatch.setattr(ViT, "__call__", run_and_record)
    method = L2P(L2PSettings(), vit, rng)
    method.encoder(vit)(noise(2, 3, 32, 32))
    query_output, prompted_output = outputs
    assert not query_output.requires_grad
    assert prompted_output.requires_grad


def initial_tokens(vit, **settings):
    method = L2P(L2PSettings(**settings), vit, torch.Generator().manual_seed(0))
    return method.scale * method.prompts.flatten(0, 1)


def test_prompts_start_uniform_on_a_vit_and_as_patches_on_dinov2(vit):
    vit.embedding.bias += 3  # so that an embedded patch lies far outside ±1
    mean_grey_patch = vit.stem(torch.zeros(1, 3, 32, 32)).tokens[0, 1:].mean(0)
    assert 0.99 < initial_tokens(vit).abs().max() <= 1

    vit.family = "dinov2"
    mean_prompt = initial_tokens(vit).mean(0) + vit.positions[0]
    assert (mean_prompt - mean_grey_patch).abs().max() < 0.3
    assert initial_tokens(vit, prompt_start="uniform").abs().max() <= 1


def test_selecting_more_prompts_than_the_pool_has_is_refused(vit, rng):
    with pytest.raises(SettingsError, match="pool_size is only 3"):
        L2P(L2PSettings(pool_size=3), vit, rng)


def test_a_prompt_belongs_to_the_task_that_chooses_it_most_often(vit, rng):
    method = L2P(L2PSettings(), vit, rng)
    choices = torch.tensor([4, 4, 4, 1, 1])
    tasks = torch.tensor([0, 0, 1, 1, 1])
    assert method.prompt_tasks(choices, tasks).tolist() == [0, 0, 0, 1, 1]

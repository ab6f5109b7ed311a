"""CODA-Prompt against its equation."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.research.methods.coda import Coda, CodaSettings
from support import assert_same_with_gradients, noise, plain_vit

SETTINGS = CodaSettings(blocks=2, components=3)


@pytest.fixture
def method(vit, rng):
    """CODA-Prompt with two tasks."""
    method = Coda(SETTINGS, vit, rng)
    method.add_task(None, SETTINGS, rng)
    method.add_task(None, SETTINGS, rng)
    return method


def reference_feature(method, vit, image):
    """Compute one image's feature from the equation, one component at a time."""
    query = plain_vit(vit, image)[0]

    def prefix(block, key_or_value, head, class_tokens):
        if block >= SETTINGS.blocks:
            return None
        prompt = 0
        for prompts, keys, attention in zip(method.prompts, method.keys, method.attention, strict=True):
            for component in range(SETTINGS.components):
                weight = F.cosine_similarity(query * attention[block, component], keys[block, component], dim=0)
                prompt = prompt + weight * prompts[block, component].view(2 * SETTINGS.length, vit.width)
        rows = prompt.chunk(2)[key_or_value]
        return rows.chunk(vit.heads, dim=1)[head]

    return plain_vit(vit, image, prefix)[0]


def test_features_and_gradients_match_the_equation(method, vit):
    pixels = noise(3, 3, 32, 32)
    for parameter in method.parameters():
        parameter.data *= 9  # with unit vectors, the prefixes would have little effect

    step = method.start_training(vit, SETTINGS).step(pixels)
    expected = torch.stack([reference_feature(method, vit, image) for image in pixels])
    assert_same_with_gradients(step.features, expected, list(method.parameters()))


def test_a_step_reports_the_latest_tasks_keys(method, vit):
    step = method.start_training(vit, SETTINGS).step(noise(3, 3, 32, 32))
    assert torch.equal(step.keys[0], method.keys[1].flatten(0, 1))


def test_components_start_orthonormal_within_each_block(method):
    for parameters in (method.prompts, method.keys, method.attention):
        vectors = torch.cat(list(parameters), dim=1)
        assert_close(vectors @ vectors.mT, torch.eye(6).expand(2, 6, 6))

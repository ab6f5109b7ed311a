import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.research.methods.dualprompt import DualPrompt, DualPromptSettings
from support import assert_same_with_gradients, noise, open_backbone, plain_vit

SETTINGS = DualPromptSettings(general_blocks=1, general_length=2, expert_length=3)


def with_tasks(vit, count, settings=SETTINGS):
    rng = torch.Generator().manual_seed(0)
    method = DualPrompt(settings, vit, rng)
    for _ in range(count):
        method.add_task(None, settings, rng)
    return method


def plain(method, vit, image, task):
    def prefix(block, side, head, _):
        return method.general[0, side, head] if block == 0 else method.experts[task][block - 1, side, head]

    return plain_vit(vit, image, prefix)[0]


def test_training_uses_the_current_expert_and_prediction_each_images_closest(backbone):
    vit, pixels = open_backbone(backbone), noise(3, 3, 1, 1) + noise(3, 3, 32, 32)
    method, closest = with_tasks(vit, 3), [2, 0, 1]
    queries = torch.stack([plain_vit(vit, image)[0] for image in pixels])
    for image, task in enumerate(closest):
        method.keys[task].data = queries[image] * (task + 1)
        method.experts[task].data = noise(*method.expert_shape, seed=task)

    step = method.start_training(vit, SETTINGS).step(pixels)
    expected = torch.stack([plain(method, vit, image, 2) for image in pixels])
    assert_same_with_gradients(step.features, expected, [method.general, method.experts[2]])
    pull = F.cosine_similarity(queries, method.keys[2][None]).mean()
    assert_same_with_gradients(step.loss[None], -pull[None], [method.keys[2]])

    expected = torch.stack([plain(method, vit, *pair) for pair in zip(pixels, closest, strict=True)])
    assert_close(method.encoder(vit)(pixels), expected, atol=1e-5, rtol=1e-4)


def test_a_new_expert_starts_as_the_last_and_its_key_does_not(backbone):
    method = with_tasks(open_backbone(backbone), 2)
    assert torch.equal(*method.experts)
    assert method.experts[0].data_ptr() != method.experts[1].data_ptr()
    assert not torch.equal(*method.keys)


def test_the_published_blocks_are_two_general_and_three_expert(backbone):
    vit = open_backbone(backbone)
    vit.depth = 12
    method = with_tasks(vit, 1, DualPromptSettings())
    assert (method.general.shape, method.experts[0].shape) == ((2, 2, 2, 5, 16), (3, 2, 2, 5, 16))

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import ceiling
from evergrow.encoders.pretraining import Pretraining
from evergrow.encoders.weights import Affine, Block, TransformerWeights
from evergrow.recipes.components import METHODS, PastTask
from evergrow.research.backbones.vit import ViT
from plain import plain_features
from support import FIRST, SECOND, assert_same_with_gradients, noise, open_backbone, pictures


@pytest.fixture
def portable(backbone):
    return open_backbone(backbone)


def test_the_plain_convprompt_gives_our_features_and_gradients(tiny, portable):
    model = tiny(length=4, kernel_size=3).learn(pictures(FIRST)).learn(pictures(SECOND))._loaded
    method, pixels = model.learner.method, noise(3, 3, 32, 32)
    trained = [
        each.requires_grad_()
        for group, _ in method.start_training(portable, model.recipe.method).groups
        for each in group
    ]
    ours = method.encoder(model.backbone.extractor.backbone)(pixels)
    assert_same_with_gradients(ours, plain_features(method, portable, pixels), trained)


@pytest.mark.parametrize("recipe", ["convprompt", "l2p", "dualprompt", "coda", "ease", "inflora"])
def test_the_ceiling_counts_nearly_all_that_a_step_computes_and_no_more(recipe):
    """On ViT-B's shapes, with tensors that hold no values."""

    def layer(outputs, inputs):
        return Affine(np.empty((outputs, inputs), np.float32), np.empty(outputs, np.float32))

    block = Block([layer(2304, 768)], layer(768, 768), layer(3072, 768), layer(768, 3072))
    token, positions = np.zeros(768, np.float32), np.zeros((197, 768), np.float32)
    pretraining, norms = Pretraining("shapes", (0, 0, 0), (1, 1, 1)), [Affine(token, token)] * 25
    shapes = TransformerWeights(
        pretraining, "vit", 12, 16, 1e-6, token, positions, False, layer(768, 768), [block] * 12, norms
    )
    vit, kind = ViT(shapes, 224, torch.device("meta"), torch.float32), METHODS[recipe]
    method = kind(kind.settings_type(), vit, torch.Generator())
    method.restore_task(PastTask("ab", {"generators": 5, "compared_by": "none"}))
    training = method.to("meta").requires_grad_(False).start_training(vit, kind.settings_type())
    for parameter in (each for group, _ in training.groups for each in group):
        parameter.requires_grad_()
    with FlopCounterMode(display=False) as counter:
        training.step(torch.empty(16, 3, 224, 224, device="meta"), *training.prepare()).features.sum().backward()
    assert (0.96 if recipe == "ease" else 0.97) < ceiling.step_flops(recipe, 16) / counter.get_total_flops() <= 1

"""The baseline and the ceiling in benchmarks/speed.py describe the same computation as our methods."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import ceiling
from evergrow.encoders.weights import Affine, Block, Pretraining, TransformerWeights
from evergrow.recipes.components import METHODS, PastTask
from evergrow.research.backbones.vit import ViT
from plain_convprompt import plain_features
from support import FIRST, SECOND, assert_same_with_gradients, noise, open_backbone, pictures


def unfreeze_trained_parameters(training):
    return [parameter.requires_grad_() for parameters, _ in training.groups for parameter in parameters]


def test_the_plain_convprompt_gives_our_features_and_gradients(tiny, backbone):
    model = tiny(length=4, kernel_size=3).learn(pictures(FIRST)).learn(pictures(SECOND))._loaded
    method = model.learner.method
    vit = open_backbone(backbone)
    pixels = noise(3, 3, 32, 32)
    trained = unfreeze_trained_parameters(method.start_training(vit, model.recipe.method))

    ours = method.encoder(model.backbone.extractor.backbone)(pixels)
    assert_same_with_gradients(ours, plain_features(method, vit, pixels), trained)


def vit_b_without_values():
    """Return a ViT-B/16 on PyTorch's meta device, whose tensors have only shapes."""

    def layer(outputs, inputs):
        return Affine(np.empty((outputs, inputs), np.float32), np.empty(outputs, np.float32))

    pretraining = Pretraining("shapes", (0, 0, 0), (1, 1, 1))
    block = Block([layer(2304, 768)], layer(768, 768), layer(3072, 768), layer(768, 3072))
    token = np.zeros(768, np.float32)
    positions = np.zeros((197, 768), np.float32)
    norms = [Affine(token, token)] * 25
    weights = TransformerWeights(
        pretraining, "vit", 12, 16, 1e-6, token, positions, False, layer(768, 768), [block] * 12, norms
    )
    return ViT(weights, 224, torch.device("meta"), torch.float32)


@pytest.mark.parametrize("name", ["convprompt", "l2p", "dualprompt", "coda", "ease", "inflora"])
def test_the_ceiling_counts_nearly_all_that_a_step_computes_and_no_more(name):
    vit = vit_b_without_values()
    settings = METHODS[name].settings_type()
    method = METHODS[name](settings, vit, torch.Generator())
    method.restore_task(PastTask("ab", {"generators": 5, "compared_by": "none"}))
    training = method.to("meta").requires_grad_(False).start_training(vit, settings)
    unfreeze_trained_parameters(training)

    with FlopCounterMode(display=False) as counter:
        pixels = torch.empty(16, 3, 224, 224, device="meta")
        training.step(pixels, *training.prepare()).features.sum().backward()
    min_share = 0.96 if name == "ease" else 0.97
    assert min_share < ceiling.step_flops(name, 16) / counter.get_total_flops() <= 1

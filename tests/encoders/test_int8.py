import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional as F

from evergrow import SettingsError
from evergrow.encoders.graph import Graph
from evergrow.encoders.image_tower import image_graph
from evergrow.encoders.int8 import Int8Linear, quantised
from evergrow.encoders.session import Session
from evergrow.encoders.weights import Affine
from evergrow.research.backbones.build import build_backbone
from support import CPU, exported, noise, open_pretrained

SAMPLES, PIXELS = noise(4, 3, 32, 32, seed=1).numpy(), noise(3, 3, 32, 32).numpy()


def errors(weight, samples, inputs):
    """Each token's, as a share of its output."""
    weight, samples, inputs = (np.asarray(each, np.float32) for each in (weight, samples, inputs))
    layer, graph = Affine(weight, noise(len(weight)).numpy()), Graph()
    rounded = Int8Linear(graph, layer, abs(samples).max(0), samples.mean(0))
    graph.output("outputs", rounded(graph.input("tokens", ("batch", *inputs.shape))))
    exact = inputs @ weight.T + layer.bias
    return np.linalg.norm(Session(graph).run(inputs[None])[0][0] - exact, axis=1) / np.linalg.norm(exact, axis=1)


def test_a_huge_channel_costs_the_others_no_precision():
    sizes, weight = torch.ones(128), noise(32, 128)
    sizes[7], weight[:, 7] = 1000, 0.001
    assert errors(weight, F.gelu(noise(50, 128, seed=1)) * sizes, F.gelu(noise(9, 128, seed=2)) * sizes).max() < 0.02


def test_tokens_far_outside_the_samples_are_not_clipped():
    assert errors(noise(32, 128), noise(50, 128, seed=1), noise(3, 128).numpy() * [[0], [1], [500]]).max() < 0.02


def test_the_largest_inputs_and_weights_do_not_overflow():
    assert errors(np.ones((32, 127)), np.ones((5, 127)), np.ones((3, 127))).max() < 0.01


def assert_rounded(graph, layers):
    """So many layers are in int8, the answers stay near, and the first graph is as it was."""
    (exact,), rounded = Session(graph).run(PIXELS), quantised(graph, SAMPLES)
    onnx.checker.check_model(model := onnx.load_from_string(rounded.to_bytes({})), full_check=True)
    assert sum(tensor.data_type == tensor.INT8 for tensor in model.graph.initializer) == layers
    assert 0 < np.linalg.norm(Session(rounded).run(PIXELS)[0] - exact) < 0.05 * np.linalg.norm(exact)
    assert np.array_equal(Session(graph).run(PIXELS)[0], exact)


def test_every_layer_but_the_patch_embedding_is_rounded(backbone, siglip):
    assert_rounded(image_graph(open_pretrained(backbone).weights, 32), 3 * 4 + 1)  # the last block's query is apart
    assert_rounded(image_graph(open_pretrained(siglip).weights, 32, details=True), 3 * 4 + 3)  # the pooling is folded


def test_an_exported_vit_is_rounded_once_for_both_passes_and_its_method_is_not(backbone):
    vit, keys = build_backbone(open_pretrained(backbone), 32, CPU, torch.float32, portable=True), noise(32, 64) / 30

    def encode(pixels):
        stem = vit.stem(pixels)
        return vit(stem, prompts=(vit(stem)[:, 0] @ keys).unflatten(1, (2, -1)))[:, 0]

    assert_rounded(exported(encode, noise(2, 3, 32, 32)), 3 * 4)


def test_a_graph_without_blocks_is_refused():
    graph = Graph()
    graph.output("features", graph.input("pixels", ("batch", 3, 32, 32)).mean(3).mean(2))
    with pytest.raises(SettingsError, match="cannot run in int8"):
        quantised(graph, SAMPLES)

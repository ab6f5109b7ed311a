import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional as F

from evergrow import SettingsError
from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.encoders.graph import Graph
from evergrow.encoders.image_tower import image_graph
from evergrow.encoders.int8 import ChannelStatistics, Int8Linear, quantise
from evergrow.encoders.session import Session
from evergrow.encoders.weights import Affine
from evergrow.research.backbones.build import build_backbone
from support import CPU, array_noise, exported, noise, open_pretrained

SAMPLES = array_noise(4, 3, 32, 32, seed=1)
PIXELS = array_noise(3, 3, 32, 32)
BLOCK_LAYERS = 3 * 4
"""A tiny backbone has three blocks. Each has four layers, once queries, keys and values are fused."""


def largest_relative_error(weight, samples, tokens):
    """Quantise one layer on `samples`, and return the largest error of any token as a share of its output."""
    weight, samples, tokens = (np.asarray(values, np.float32) for values in (weight, samples, tokens))
    layer = Affine(weight, array_noise(len(weight)))
    graph = Graph()
    quantised_layer = Int8Linear(graph, layer, ChannelStatistics(abs(samples).max(0), samples.mean(0)))
    graph.output("outputs", quantised_layer(graph.input("tokens", ("batch", *tokens.shape))))

    (outputs,) = Session(graph).run(tokens[None])
    exact = tokens @ weight.T + layer.bias
    return (np.linalg.norm(outputs[0] - exact, axis=1) / np.linalg.norm(exact, axis=1)).max()


def test_a_huge_channel_does_not_reduce_the_precision_of_the_others():
    magnitudes = torch.ones(128)
    magnitudes[7] = 1000
    weight = noise(32, 128)
    weight[:, 7] = 0.001
    samples = F.gelu(noise(50, 128, seed=1)) * magnitudes
    tokens = F.gelu(noise(9, 128, seed=2)) * magnitudes
    assert largest_relative_error(weight, samples, tokens) < 0.02


def test_tokens_far_outside_the_samples_are_not_clipped():
    tokens = array_noise(3, 128) * [[0], [1], [500]]
    assert largest_relative_error(noise(32, 128), noise(50, 128, seed=1), tokens) < 0.02


def test_the_largest_inputs_and_weights_do_not_overflow():
    assert largest_relative_error(np.ones((32, 127)), np.ones((5, 127)), np.ones((3, 127))) < 0.01


def assert_quantises(graph, layer_count):
    """Check the number of int8 layers, that the embeddings stay close, and that the original graph is unchanged."""
    (exact,) = Session(graph).run(PIXELS)

    quantised = quantise(graph, SAMPLES)

    model = onnx.load_from_string(quantised.to_bytes({}))
    onnx.checker.check_model(model, full_check=True)
    assert sum(tensor.data_type == tensor.INT8 for tensor in model.graph.initializer) == layer_count
    (rounded,) = Session(quantised).run(PIXELS)
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
    assert np.array_equal(Session(graph).run(PIXELS)[0], exact)


def test_every_layer_of_a_vit_is_quantised_except_the_patch_embedding(backbone):
    # The last block computes a query only for the class token, so that layer is not fused.
    assert_quantises(image_graph(open_pretrained(backbone).weights, 32), BLOCK_LAYERS + 1)


def test_every_layer_of_siglip_is_quantised_except_the_patch_embedding(siglip):
    # The pooling adds its output projection and its MLP. Its keys and values are folded away.
    graph = image_graph(open_pretrained(siglip).weights, 32, EmbeddingOptions(details=True))
    assert_quantises(graph, BLOCK_LAYERS + 3)


def test_the_two_passes_of_a_prompt_method_share_their_layers_and_its_keys_stay_in_float32(backbone):
    vit = build_backbone(open_pretrained(backbone), 32, CPU, torch.float32, portable=True)
    keys = noise(32, 64) / 30

    def encode(pixels):
        stem = vit.stem(pixels)
        prompts = (vit(stem)[:, 0] @ keys).unflatten(1, (2, -1))
        return vit(stem, prompts=prompts)[:, 0]

    assert_quantises(exported(encode, noise(2, 3, 32, 32)), BLOCK_LAYERS)


def test_a_graph_without_blocks_is_refused():
    graph = Graph()
    graph.output("features", graph.input("pixels", ("batch", 3, 32, 32)).mean(3).mean(2))
    with pytest.raises(SettingsError, match="cannot run in int8"):
        quantise(graph, SAMPLES)

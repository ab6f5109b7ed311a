import numpy as np
import onnx
import pytest
import torch

from evergrow import SettingsError
from evergrow.encoders.blocks import linear
from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.encoders.graph import Graph
from evergrow.encoders.image_tower import image_graph
from evergrow.encoders.int8 import quantise
from evergrow.encoders.session import Session
from evergrow.encoders.weights import Affine
from evergrow.research.backbones.build import build_backbone
from support import CPU, array_noise, exported, noise, open_pretrained

SAMPLES = array_noise(4, 3, 32, 32, seed=1)
PIXELS = array_noise(3, 3, 32, 32)
BLOCK_LAYERS = 3 * 6 - 1
"""A tiny backbone has three blocks. Each has layers for queries, keys, values and attention's output, and two in its
MLP. The first block's layer for attention's output stays in float32."""


@pytest.fixture(params=[True, False], ids=["portable", "fused"])
def is_portable(request):
    return request.param


@pytest.fixture
def largest_relative_error(is_portable):
    """A function that quantises one layer on `samples`, and returns the largest error of any token as a share of its
    output. `before` is the operation that produces the layer's input."""

    def measure(before, weight, samples, tokens):
        weight, samples, tokens = (np.asarray(values, np.float32) for values in (weight, samples, tokens))
        width = weight.shape[1]
        graph = Graph(is_portable)
        identity = Affine(np.eye(width, dtype=np.float32), np.zeros(width, np.float32))  # it is the "patch embedding"
        rows = before(linear(graph.input("tokens", ("batch", "tokens", width)).reshape(-1, width), identity))
        graph.output("outputs", linear(rows, Affine(weight, array_noise(len(weight))))[None])

        ((exact,),) = Session(graph).run(tokens[None])
        ((rounded,),) = Session(quantise(graph, samples[None])).run(tokens[None])
        return (np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1)).max()

    return measure


def layer_norm(gains, shifts):
    return lambda rows: rows.op("LayerNormalization", np.float32(gains), np.float32(shifts))


def gelu(rows):
    return rows.op("Gelu")


def unchanged(rows):
    return rows


@pytest.mark.parametrize("column_weight", [0.001, 1])
def test_a_huge_channel_after_a_norm_does_not_reduce_the_precision_of_the_others(largest_relative_error, column_weight):
    gains = np.ones(128)
    gains[7] = 30
    shifts = np.zeros(128)
    shifts[9] = 1000
    weight = noise(128, 128)
    weight[:, 7] *= column_weight
    weight[:, 9] = 0.001
    samples = noise(200, 128, seed=1)
    assert largest_relative_error(layer_norm(gains, shifts), weight, samples, noise(9, 128, seed=2)) < 0.025


def test_a_spike_that_no_sample_had_is_not_clipped_after_a_norm(largest_relative_error):
    tokens = 100 * np.eye(128)[[0, 50]] + array_noise(2, 128)
    before = layer_norm(np.ones(128), np.zeros(128))
    assert largest_relative_error(before, noise(128, 128), noise(200, 128, seed=1), tokens) < 0.02


@pytest.mark.parametrize("before", [gelu, unchanged])
def test_tokens_far_outside_the_samples_are_not_clipped(largest_relative_error, before):
    tokens = array_noise(4, 128) * [[0], [1], [500], [-500]]
    assert largest_relative_error(before, noise(128, 128), noise(50, 128, seed=1), tokens) < 0.03


def test_a_single_sample_token_does_not_set_a_fixed_scale(largest_relative_error):
    before = layer_norm(np.ones(128), np.zeros(128))
    assert largest_relative_error(before, noise(128, 128), noise(1, 128, seed=1), noise(9, 128, seed=2)) < 0.02


def test_the_largest_inputs_and_weights_do_not_overflow(largest_relative_error):
    assert largest_relative_error(unchanged, np.ones((128, 127)), np.ones((5, 127)), np.ones((3, 127))) < 0.01


def assert_quantises(graph, layer_count):
    """Check the number of int8 layers, that those after a norm have a fixed scale, that the embeddings stay close,
    and that the original graph is unchanged."""
    (exact,) = Session(graph).run(PIXELS)

    quantised = quantise(graph, SAMPLES)

    model = onnx.load_from_string(quantised.to_bytes({}))
    onnx.checker.check_model(model, full_check=True)
    assert sum(tensor.data_type == tensor.INT8 for tensor in model.graph.initializer) == layer_count
    scales = [node.inputs[1] for node in quantised.nodes if node.operator == "QuantizeLinear"]
    fixed_scales = [name for name in scales if name in quantised.constants]
    assert len(fixed_scales) >= 5  # two per block, except that a ViT's last MLP reads only one token
    (rounded,) = Session(quantised).run(PIXELS)
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
    assert np.array_equal(Session(graph).run(PIXELS)[0], exact)


def test_the_blocks_of_a_vit_are_quantised(backbone):
    assert_quantises(image_graph(open_pretrained(backbone).weights, 32), BLOCK_LAYERS)


def test_the_blocks_and_the_pooling_of_siglip_are_quantised(siglip):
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

    assert_quantises(exported(encode, noise(2, 3, 32, 32)), 3 * 4 - 1)  # PyTorch fuses queries, keys and values


def test_a_graph_without_blocks_is_refused():
    graph = Graph()
    graph.output("features", graph.input("pixels", ("batch", 3, 32, 32)).mean(3).mean(2))
    with pytest.raises(SettingsError, match="cannot run in int8"):
        quantise(graph, SAMPLES)

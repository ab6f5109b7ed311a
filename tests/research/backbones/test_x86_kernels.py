"""The x86 kernels, compared with the stock ones."""

import copy
import platform

import pytest
import torch

from evergrow import SettingsError
from evergrow.encoders.weights import Affine
from evergrow.research.backbones import kernel_choice, kernels, x86_kernels
from support import CPU, assert_same_with_gradients, noise, open_backbone

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="this is not an x86 CPU")


needs_bfloat16 = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()),
    reason="oneDNN has no bfloat16 on this CPU",
)


@pytest.mark.parametrize("max_scores", [1, 200, 10**6])
@pytest.mark.parametrize(("prefix_length", "query_count"), [(0, 11), (5, 11), (7, 2)])
def test_explicit_attention_equals_the_fused_kernel(monkeypatch, max_scores, prefix_length, query_count):
    monkeypatch.setattr(x86_kernels, "MAX_SCORES_PER_THREAD", max_scores)
    qkv = noise(5, 11, 48).requires_grad_()
    prefix = noise(5, 2, 2, prefix_length, 8, seed=1).requires_grad_() if prefix_length else None

    explicit = x86_kernels.attention(qkv, prefix, 2, query_count)
    fused = kernels.attention(qkv, prefix, 2, query_count)

    assert_same_with_gradients(explicit, fused, [qkv, prefix] if prefix_length else [qkv])


@pytest.mark.parametrize("then", ["nothing", "gelu", "residual"])
def test_a_packed_layer_and_its_copy_equal_the_stock_layer(then):
    layer = Affine(noise(6, 9).numpy(), noise(6).numpy())
    inputs = noise(3, 16, 9).requires_grad_()
    residual = noise(3, 16, 6).requires_grad_()
    options = {"nothing": {}, "gelu": {"gelu": "tanh"}, "residual": {"residual": residual}}[then]
    packed = x86_kernels.Linear(layer, CPU, torch.float32)
    expected = kernels.Linear(layer, CPU, torch.float32)(inputs, **options)

    differentiated = [inputs, residual] if then == "residual" else [inputs]
    assert_same_with_gradients(packed(inputs, **options), expected, differentiated)
    torch.testing.assert_close(copy.deepcopy(packed)(inputs.detach(), **options), expected)


@pytest.fixture
def unprobed():
    """Makes the next choice of kernels test them again."""
    kernel_choice._x86_kernels_work.cache_clear()
    yield
    kernel_choice._x86_kernels_work.cache_clear()


@needs_bfloat16
def test_the_self_test_passes_in_any_mode_and_leaves_the_random_state_alone(unprobed, caplog):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert kernel_choice.kernels_for(CPU, torch.float32) is kernels
        assert kernel_choice.kernels_for(CPU, torch.bfloat16) is x86_kernels
    assert caplog.text == ""
    assert torch.equal(state, torch.get_rng_state())


@needs_bfloat16
@pytest.mark.parametrize(
    "changed", [lambda: None, lambda *given: 2 * kernels.attention(*given)], ids=["another signature", "other numbers"]
)
def test_a_changed_operator_causes_one_warning_and_a_fallback_to_the_stock_kernels(
    backbone, unprobed, monkeypatch, caplog, changed
):
    monkeypatch.setattr(x86_kernels, "attention", changed)
    pixels = noise(2, 3, 32, 32)
    for _ in range(2):
        features = open_backbone(backbone, dtype=torch.bfloat16).features(pixels)
        torch.testing.assert_close(features, open_backbone(backbone).features(pixels), atol=0.1, rtol=0)
    assert caplog.text.count("uses PyTorch's own") == 1


def test_an_environment_variable_chooses_the_stock_kernels(monkeypatch):
    monkeypatch.setenv("EVERGROW_KERNELS", "Stock")
    assert kernel_choice.kernels_for(CPU, torch.bfloat16) is kernels
    monkeypatch.setenv("EVERGROW_KERNELS", "off")
    with pytest.raises(SettingsError, match="auto or stock"):
        kernel_choice.kernels_for(CPU, torch.float32)

"""The tuned kernels against stock PyTorch's."""

import copy
import platform

import pytest
import torch

from evergrow import SettingsError
from evergrow.encoders.weights import Affine
from evergrow.research.backbones import kernel_choice, kernels, x86_kernels
from support import CPU, assert_same_with_gradients, noise, open_backbone

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="this is no x86 CPU")


needs_bfloat16 = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()),
    reason="oneDNN has no bfloat16 on this CPU",
)


@pytest.mark.parametrize("scores_at_once", [1, 200, 10**6])
@pytest.mark.parametrize(("rows", "read"), [(0, 11), (5, 11), (7, 2)])
def test_written_out_attention(monkeypatch, scores_at_once, rows, read):
    monkeypatch.setattr(x86_kernels, "MAX_SCORES_PER_THREAD", scores_at_once)
    qkv, prefix = noise(5, 11, 48).requires_grad_(), noise(5, 2, 2, rows, 8, seed=1).requires_grad_() if rows else None
    tuned, stock = (attend(qkv, prefix, 2, read) for attend in (x86_kernels._Attention.apply, kernels.attention))
    assert_same_with_gradients(tuned, stock, [qkv, prefix] if rows else [qkv])


@pytest.mark.parametrize("then", ["nothing", "gelu", "residual"])
def test_a_linear_layer_and_its_copy(then):
    layer, inputs, residual = (
        Affine(noise(6, 9).numpy(), noise(6).numpy()),
        noise(3, 16, 9).requires_grad_(),
        noise(3, 16, 6).requires_grad_(),
    )
    named = {"gelu": "tanh" if then == "gelu" else None, "residual": residual if then == "residual" else None}
    tuned, stock = (module.Linear(layer, CPU, torch.float32) for module in (x86_kernels, kernels))
    expected = stock(inputs, **named)
    assert_same_with_gradients(tuned(inputs, **named), expected, [inputs, residual] if then == "residual" else [inputs])
    torch.testing.assert_close(copy.deepcopy(tuned)(inputs.detach(), **named), expected)


@pytest.fixture
def unprobed():
    kernel_choice._x86_kernels_work.cache_clear()
    yield
    kernel_choice._x86_kernels_work.cache_clear()


@needs_bfloat16
def test_they_pass_their_own_probe_in_any_mode_and_draw_no_random_number(unprobed, caplog):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert kernel_choice.kernels_for(CPU, torch.float32) is kernels
        assert kernel_choice.kernels_for(CPU, torch.bfloat16) is x86_kernels
    assert (caplog.text, torch.equal(state, torch.get_rng_state())) == ("", True)


@needs_bfloat16
@pytest.mark.parametrize(
    "changed", [lambda: None, lambda *given: 2 * kernels.attention(*given)], ids=["another signature", "other numbers"]
)
def test_an_operator_that_has_changed_is_said_once_and_replaced(backbone, unprobed, monkeypatch, caplog, changed):
    monkeypatch.setattr(x86_kernels, "attention", changed)
    pixels = noise(2, 3, 32, 32)
    for _ in range(2):
        features = open_backbone(backbone, dtype=torch.bfloat16).features(pixels)
        torch.testing.assert_close(features, open_backbone(backbone).features(pixels), atol=0.1, rtol=0)
    assert caplog.text.count("uses PyTorch's own") == 1


def test_the_switch(monkeypatch):
    monkeypatch.setenv("EVERGROW_KERNELS", "Stock")
    assert kernel_choice.kernels_for(CPU, torch.bfloat16) is kernels
    monkeypatch.setenv("EVERGROW_KERNELS", "off")
    with pytest.raises(SettingsError, match="auto or stock"):
        kernel_choice.kernels_for(CPU, torch.float32)

"""The tuned kernels against stock PyTorch's."""

import copy
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from evergrow import SettingsError
from evergrow.backbones import kernel_choice, kernels, onednn, x86_kernels
from evergrow.backbones.weights import Affine
from support import FIRST, assert_same_with_gradients, noise, pictures

CPU = torch.device("cpu")

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="this is no x86 CPU")


@pytest.mark.parametrize("scores_at_once", [1, 200, 10**6])
@pytest.mark.parametrize(("rows", "read"), [(0, 11), (5, 11), (7, 2)])
def test_written_out_attention(monkeypatch, scores_at_once, rows, read):
    monkeypatch.setattr(x86_kernels, "SCORES_AT_ONCE", scores_at_once)
    qkv, prefix = noise(5, 11, 48).requires_grad_(), noise(5, 2, 2, rows, 8, seed=1).requires_grad_() if rows else None
    tuned, stock = (attend(qkv, prefix, 2, read) for attend in (x86_kernels._Attention.apply, kernels.attention))
    assert_same_with_gradients(tuned, stock, [qkv, prefix] if rows else [qkv])


@pytest.mark.parametrize("then", ["nothing", "gelu", "residual"])
@pytest.mark.parametrize("packed", [onednn.InnerProduct, onednn.Convolution])
def test_a_linear_layer_and_its_copy(monkeypatch, packed, then):
    monkeypatch.setattr(onednn, "pack", packed)  # so that any x86 CPU runs both
    layer, inputs, residual = (
        Affine(noise(6, 9), noise(6)),
        noise(3, 16, 9).requires_grad_(),
        noise(3, 16, 6).requires_grad_(),
    )
    named = {"gelu": "tanh" if then == "gelu" else None, "residual": residual if then == "residual" else None}
    tuned, stock = (module.Linear(layer, CPU, torch.float32) for module in (x86_kernels, kernels))
    expected = stock(inputs, **named)
    assert_same_with_gradients(tuned(inputs, **named), expected, [inputs, residual] if then == "residual" else [inputs])
    torch.testing.assert_close(copy.deepcopy(tuned)(inputs.detach(), **named), expected)


def test_a_convolution_takes_inputs_of_any_shape():
    weight = noise(768, 768) / 28
    packed = onednn.Convolution(weight)
    for shape in [(1, 1), (8, 1), (2, 65), (1, 512), (0, 65), (2, 331)]:
        inputs = noise(*shape, 768, seed=1)
        torch.testing.assert_close(packed(inputs), inputs @ weight.T, atol=1e-4, rtol=0)
        summed = packed.with_residual(inputs, inputs, weight[0])
        torch.testing.assert_close(summed, inputs + inputs @ weight.T + weight[0], atol=1e-4, rtol=0)


def test_a_blank_token_fills_a_row_and_leaves_no_trace():
    weight, inputs = noise(8, 16), noise(1, 331, 16, seed=1)  # 331 is a prime, and too long for one row
    packed = onednn.Convolution(weight)
    assert 331 % packed._row(inputs)
    torch.testing.assert_close(packed(inputs), inputs @ weight.T, atol=1e-4, rtol=0)
    assert "_inner_product" not in vars(packed)


@pytest.mark.parametrize("approximation", ["none", "tanh"])
def test_the_gelu_in_place(monkeypatch, approximation):
    monkeypatch.setattr(x86_kernels, "VALUES_AT_ONCE", 7)
    values = torch.cat([4 * noise(100), torch.tensor([0, -1e4, 1e4, -1e30, 1e30])])
    expected = torch.nn.functional.gelu(values.double(), approximate=approximation).float()
    torch.testing.assert_close(x86_kernels.gelu_in_place(values, approximation), expected)


@pytest.fixture
def unprobed():
    kernel_choice._x86_kernels_work.cache_clear()
    yield
    kernel_choice._x86_kernels_work.cache_clear()


def test_they_pass_their_own_probe_in_any_mode_and_draw_no_random_number(unprobed, caplog):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert kernel_choice.kernels_for(CPU, torch.float32) is x86_kernels
        kernel_choice.kernels_for(CPU, torch.bfloat16)
    assert (caplog.text, torch.equal(state, torch.get_rng_state())) == ("", True)


@pytest.mark.parametrize(
    ("owner", "name", "changed"),
    [
        (onednn, "POINTWISE", ([0, 0], [1, 1], [1, 1])),
        (onednn, "_activation", lambda _: ("relu", [], "")),
        (onednn.InnerProduct, "with_residual", lambda *_: None),
    ],
    ids=["another signature", "other numbers", "a rare path"],
)
def test_an_operator_that_has_changed_is_said_once_and_replaced(
    tiny, unprobed, monkeypatch, caplog, owner, name, changed
):
    monkeypatch.setattr(owner, name, changed)
    assert [tiny("fast").learn(pictures(FIRST)).evaluate(pictures(FIRST)).accuracy for _ in range(2)] == [1, 1]
    assert caplog.text.count("uses PyTorch's own") == 1


def test_the_switch(monkeypatch):
    monkeypatch.setenv("EVERGROW_KERNELS", "Stock")
    assert kernel_choice.kernels_for(CPU, torch.float32) is kernels
    monkeypatch.setenv("EVERGROW_KERNELS", "off")
    with pytest.raises(SettingsError, match="auto or stock"):
        kernel_choice.kernels_for(CPU, torch.float32)


def test_another_thread_than_the_one_that_packed_gets_the_convolution_too():
    packed = onednn.Convolution(torch.zeros(768, 768))
    onednn._layout.cache_clear()
    onednn._row_for.cache_clear()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(packed._row, torch.empty(*onednn.SHORT_ROWS, 768)).result()

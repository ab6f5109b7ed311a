"""The tuned kernels against stock PyTorch's."""

import copy

import pytest
import torch

from evergrow.backbone import kernels, onednn, x86_kernels
from evergrow.backbone.checkpoint import Affine
from support import assert_same_with_gradients, noise

CPU = torch.device("cpu")

pytestmark = pytest.mark.skipif(not x86_kernels.serve(CPU, torch.float32), reason="this is no x86 CPU with oneDNN")


@pytest.mark.parametrize("scores_at_once", [1, 200, 10**6])
@pytest.mark.parametrize(("rows", "read"), [(0, 11), (5, 11), (7, 2)])
def test_written_out_attention(monkeypatch, scores_at_once, rows, read):
    monkeypatch.setattr(x86_kernels, "SCORES_AT_ONCE", scores_at_once)
    qkv, prefix = noise(5, 11, 48).requires_grad_(), noise(5, 2, 2, rows, 8, seed=1).requires_grad_() if rows else None
    tuned, stock = (attend(qkv, prefix, 2, read) for attend in (x86_kernels._Attention.apply, kernels.attention))
    assert_same_with_gradients(tuned, stock, [qkv, prefix] if rows else [qkv])


@pytest.mark.parametrize("then", ["nothing", "gelu", "onto"])
@pytest.mark.parametrize("packed", [onednn.InnerProduct, onednn.Convolution])
def test_a_linear_layer_and_its_copy(monkeypatch, packed, then):
    monkeypatch.setattr(onednn, "pack", packed)  # so that any x86 CPU runs both
    layer, inputs, onto = (
        Affine(noise(6, 9), noise(6)),
        noise(3, 16, 9).requires_grad_(),
        noise(3, 16, 6).requires_grad_(),
    )
    named = {"gelu": then == "gelu", "onto": onto if then == "onto" else None}
    tuned, stock = (module.Linear(layer, CPU, torch.float32) for module in (x86_kernels, kernels))
    expected = stock(inputs, **named)
    assert_same_with_gradients(tuned(inputs, **named), expected, [inputs, onto] if then == "onto" else [inputs])
    torch.testing.assert_close(copy.deepcopy(tuned)(inputs.detach(), **named), expected)


def test_a_convolution_takes_inputs_of_any_shape():
    weight = noise(768, 768) / 28
    packed = onednn.Convolution(weight)
    for shape in [(1, 1), (8, 1), (2, 65), (1, 512), (0, 65), (2, 331)]:
        inputs = noise(*shape, 768, seed=1)
        torch.testing.assert_close(packed(inputs), inputs @ weight.T, atol=1e-4, rtol=0)
        summed = packed.onto(inputs, inputs, weight[0])
        torch.testing.assert_close(summed, inputs + inputs @ weight.T + weight[0], atol=1e-4, rtol=0)

"""The two costly parts of a block, for bfloat16 on x86 CPUs. They compute what those of `kernels` do."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.weights import Affine
from evergrow.research.backbones import kernels

MOST_TOKENS = 1536
"""Past this, written-out attention needs too much memory, and the fused kernel takes over."""
SCORES_AT_ONCE = 600_000
"""So many attention scores stay in one thread's cache from one operator to the next."""
KEY_MULTIPLE = 16
"""A softmax over rows that end within a vector register takes half as long again."""
ROWS_HINT = 512
"""oneDNN packs a weight for about so many rows of inputs, and any number works."""

ops = torch.ops.mkldnn


class Linear(kernels.Linear):
    """Its weight is packed once in oneDNN's layout, where PyTorch would repack it on each call."""

    def __init__(self, layer: Affine, device: torch.device, dtype: torch.dtype) -> None:
        self.packed = ops._reorder_linear_weight(torch.as_tensor(layer.weight).to(dtype).contiguous(), ROWS_HINT)
        self.bias = torch.as_tensor(layer.bias).to(dtype, copy=True)

    def __call__(self, inputs: Tensor, *, gelu: str | None = None, residual: Tensor | None = None) -> Tensor:
        inputs = inputs.to(self.bias.dtype).contiguous()
        if gelu and not inputs.requires_grad:
            return ops._linear_pointwise(inputs, self.packed, self.bias, "gelu", [], gelu)
        if residual is not None and residual.dtype != inputs.dtype:
            return residual + self(inputs)
        outputs = _Linear.apply(inputs, residual, self)
        return F.gelu(outputs, approximate=gelu) if gelu else outputs

    @property
    def weight(self) -> Tensor:
        return self.packed.to_dense()

    @cached_property
    def transposed(self) -> Tensor:
        """Only the backward pass needs this, so prediction never makes it."""
        return ops._reorder_linear_weight(self.weight.T.contiguous(), ROWS_HINT)

    def __reduce__(self) -> tuple[Any, ...]:
        """A packed tensor cannot be copied."""
        return Linear, (
            Affine(self.weight.float().numpy(), self.bias.float().numpy()),
            self.bias.device,
            self.bias.dtype,
        )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, residual: Tensor | None, layer: Linear) -> Tensor:
        context.layer = layer
        if residual is None:
            return ops._linear_pointwise(inputs, layer.packed, layer.bias, "none", [], "")
        return ops._linear_pointwise.binary(inputs, residual.contiguous(), layer.packed, layer.bias, "add")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        grad_inputs = ops._linear_pointwise(gradient.contiguous(), context.layer.transposed, None, "none", [], "")
        return grad_inputs, gradient if context.needs_input_grad[1] else None, None


def attention(qkv: Tensor, prefix: Tensor | None, heads: int, read: int) -> Tensor:
    if qkv.shape[1] > MOST_TOKENS:
        return kernels.attention(qkv, prefix, heads, read)
    return _Attention.apply(qkv, prefix, heads, read)


class _Attention(torch.autograd.Function):
    """Written out, a few images at a time. That beats the fused kernel several times over, but only in bfloat16."""

    @staticmethod
    def forward(context: Any, qkv: Tensor, prefix: Tensor | None, heads: int, read: int) -> Tensor:
        parts = _by_head(qkv, heads)
        batch, _, _, tokens, width = parts.shape
        start = 0 if prefix is None else prefix.shape[3]
        end = start + tokens
        images = max(1, SCORES_AT_ONCE * torch.get_num_threads() // (heads * read * end))
        outputs, saved = qkv.new_empty(batch, read, heads, width), []
        for first in range(0, batch, images):
            part = parts[(some := slice(first, first + images))]
            queries = torch.mul(part[:, 0, :, :read], width**-0.5, out=qkv.new_empty(len(part), heads, read, width))
            sides = qkv.new_empty(2, len(part), heads, end + -end % KEY_MULTIPLE, width)  # keys, values
            if prefix is not None:
                sides[..., :start, :] = prefix[some].transpose(0, 1)
            sides[..., start:end, :] = part[:, 1:].transpose(0, 1)
            sides[..., end:, :] = 0
            weights = queries @ sides[0].mT
            weights[..., end:] = -torch.inf
            torch.softmax(weights, 3, out=weights)
            outputs[some] = (weights @ sides[1]).transpose(1, 2)
            if any(context.needs_input_grad):
                saved += [queries, sides, weights]
        context.save_for_backward(*saved)
        context.layout = heads, images, start, end
        return outputs.flatten(2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (heads, images, start, end), saved = context.layout, iter(context.saved_tensors)
        grad_outputs = gradient.unflatten(2, (heads, -1)).transpose(1, 2)
        batch, _, read, width = grad_outputs.shape
        grad_qkv = gradient.new_empty(batch, end - start, 3 * heads * width)
        grad_prefix = gradient.new_empty(batch, 2, heads, start, width)
        split = (tensor.split(images) for tensor in (grad_outputs, _by_head(grad_qkv, heads), grad_prefix))
        for grad_output, grad_part, grad_rows, queries, sides, weights in zip(*split, saved, saved, saved, strict=True):
            grad_output = grad_output.contiguous()
            grad_values = weights.mT @ grad_output
            grad_scores = grad_output @ sides[1].mT
            torch._softmax_backward_data(grad_scores, weights, 3, weights.dtype, grad_input=grad_scores)
            torch.mul(grad_scores @ sides[0], width**-0.5, out=grad_part[:, 0, :, :read])
            grad_part[:, 0, :, read:] = 0
            for side, grad_side in enumerate([grad_scores.mT @ queries, grad_values]):
                grad_rows[:, side], grad_part[:, 1 + side] = grad_side[:, :, :start], grad_side[:, :, start:end]
        return grad_qkv, grad_prefix if start else None, None, None


def _by_head(qkv: Tensor, heads: int) -> Tensor:
    """Give a view of (batch, tokens, 3 * width) as (batch, 3, heads, tokens, width / heads)."""
    return qkv.unflatten(2, (3, heads, -1)).permute(0, 2, 3, 1, 4)

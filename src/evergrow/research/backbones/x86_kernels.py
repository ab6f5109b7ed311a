"""The two costly parts of a block for bfloat16 on x86 CPUs. They compute the same as those of `kernels`."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.weights import Affine
from evergrow.research.backbones import kernels

MAX_TOKENS = 1536
"""With more tokens, explicit attention needs too much memory, and PyTorch's fused kernel takes over."""
MAX_SCORES_PER_THREAD = 600_000
"""The number of attention scores that stay in one thread's cache from one operator to the next."""
KEY_MULTIPLE = 16
"""The keys are padded to a multiple of this. A softmax takes 1.5 times as long if its rows end inside a register."""
ROWS_HINT = 512
"""oneDNN packs a weight for about this many rows of input. Any other number of rows still works."""

onednn = torch.ops.mkldnn


class Linear(kernels.Linear):
    """A frozen linear layer whose weight is packed once in oneDNN's layout. PyTorch would repack it on each call."""

    def __init__(self, layer: Affine, device: torch.device, dtype: torch.dtype) -> None:
        self.packed = onednn._reorder_linear_weight(torch.as_tensor(layer.weight).to(dtype).contiguous(), ROWS_HINT)
        self.bias = torch.as_tensor(layer.bias).to(dtype, copy=True)

    def __call__(self, inputs: Tensor, *, gelu: str | None = None, residual: Tensor | None = None) -> Tensor:
        inputs = inputs.to(self.bias.dtype).contiguous()
        if gelu and not inputs.requires_grad:  # the fused GELU has no backward pass
            return onednn._linear_pointwise(inputs, self.packed, self.bias, "gelu", [], gelu)
        if residual is not None and residual.dtype != inputs.dtype:  # the fused addition needs equal types
            return residual + self(inputs)
        outputs = _Linear.apply(inputs, residual, self)
        return F.gelu(outputs, approximate=gelu) if gelu else outputs

    @property
    def weight(self) -> Tensor:
        return self.packed.to_dense()

    @cached_property
    def packed_transpose(self) -> Tensor:
        """Only the backward pass needs this, so a prediction never computes it."""
        return onednn._reorder_linear_weight(self.weight.T.contiguous(), ROWS_HINT)

    def __reduce__(self) -> tuple[Any, ...]:
        """A packed tensor cannot be copied, so a copy of the layer is packed again."""
        layer = Affine(self.weight.float().numpy(), self.bias.float().numpy())
        return Linear, (layer, self.bias.device, self.bias.dtype)


class _Linear(torch.autograd.Function):
    """The weight is frozen, so only the inputs and the residual receive gradients."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, residual: Tensor | None, layer: Linear) -> Tensor:
        context.layer = layer
        if residual is None:
            return onednn._linear_pointwise(inputs, layer.packed, layer.bias, "none", [], "")
        return onednn._linear_pointwise.binary(inputs, residual.contiguous(), layer.packed, layer.bias, "add")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        transpose = context.layer.packed_transpose
        grad_inputs = onednn._linear_pointwise(gradient.contiguous(), transpose, None, "none", [], "")
        grad_residual = gradient if context.needs_input_grad[1] else None
        return grad_inputs, grad_residual, None


def attention(qkv: Tensor, prefix: Tensor | None, heads: int, query_count: int) -> Tensor:
    if qkv.shape[1] > MAX_TOKENS:
        return kernels.attention(qkv, prefix, heads, query_count)
    return _Attention.apply(qkv, prefix, heads, query_count)


class _Attention(torch.autograd.Function):
    """Attention as explicit matrix products, on a chunk of images that fits the cache.

    In bfloat16, this is several times faster than the fused kernel. The keys and values of an image are laid out as the
    prefix, then the tokens, then padding.
    """

    @staticmethod
    def forward(context: Any, qkv: Tensor, prefix: Tensor | None, heads: int, query_count: int) -> Tensor:
        qkv_by_head = _by_head(qkv, heads)
        batch, _, _, token_count, head_width = qkv_by_head.shape
        prefix_length = 0 if prefix is None else prefix.shape[3]
        key_count = prefix_length + token_count
        padded_key_count = key_count + -key_count % KEY_MULTIPLE
        scores_per_image = heads * query_count * key_count
        chunk_size = max(1, MAX_SCORES_PER_THREAD * torch.get_num_threads() // scores_per_image)

        outputs = qkv.new_empty(batch, query_count, heads, head_width)
        saved = []
        for start in range(0, batch, chunk_size):
            images = slice(start, start + chunk_size)
            chunk = qkv_by_head[images]
            queries = qkv.new_empty(len(chunk), heads, query_count, head_width)
            torch.mul(chunk[:, 0, :, :query_count], head_width**-0.5, out=queries)
            keys_and_values = qkv.new_empty(2, len(chunk), heads, padded_key_count, head_width)
            if prefix is not None:
                keys_and_values[..., :prefix_length, :] = prefix[images].transpose(0, 1)
            keys_and_values[..., prefix_length:key_count, :] = chunk[:, 1:].transpose(0, 1)
            keys_and_values[..., key_count:, :] = 0
            keys, values = keys_and_values

            weights = queries @ keys.mT
            weights[..., key_count:] = -torch.inf
            torch.softmax(weights, 3, out=weights)
            outputs[images] = (weights @ values).transpose(1, 2)
            if any(context.needs_input_grad):
                saved += [queries, keys_and_values, weights]

        context.save_for_backward(*saved)
        context.sizes = (heads, chunk_size, prefix_length, key_count)
        return outputs.flatten(2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        heads, chunk_size, prefix_length, key_count = context.sizes
        grad_outputs = gradient.unflatten(2, (heads, -1)).transpose(1, 2)
        batch, _, query_count, head_width = grad_outputs.shape
        grad_qkv = gradient.new_empty(batch, key_count - prefix_length, 3 * heads * head_width)
        grad_qkv_by_head = _by_head(grad_qkv, heads)
        grad_prefix = gradient.new_empty(batch, 2, heads, prefix_length, head_width)

        saved = context.saved_tensors
        for number, start in enumerate(range(0, batch, chunk_size)):
            images = slice(start, start + chunk_size)
            queries, (keys, values), weights = saved[3 * number : 3 * number + 3]
            grad_output = grad_outputs[images].contiguous()
            grad_values = weights.mT @ grad_output
            grad_scores = grad_output @ values.mT
            torch._softmax_backward_data(grad_scores, weights, 3, weights.dtype, grad_input=grad_scores)
            grad_keys = grad_scores.mT @ queries

            grad_chunk = grad_qkv_by_head[images]
            torch.mul(grad_scores @ keys, head_width**-0.5, out=grad_chunk[:, 0, :, :query_count])
            grad_chunk[:, 0, :, query_count:] = 0
            for index, grad in enumerate([grad_keys, grad_values]):
                grad_prefix[images, index] = grad[:, :, :prefix_length]
                grad_chunk[:, 1 + index] = grad[:, :, prefix_length:key_count]
        return grad_qkv, (grad_prefix if prefix_length else None), None, None


def _by_head(qkv: Tensor, heads: int) -> Tensor:
    """Return a view of (batch, tokens, 3 * width) as (batch, 3, heads, tokens, width / heads)."""
    return qkv.unflatten(2, (3, heads, -1)).permute(0, 2, 3, 1, 4)

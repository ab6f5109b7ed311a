"""The two costly parts of a block in stock PyTorch. They are used everywhere except in bfloat16 on an x86 CPU."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.weights import Affine


class Linear:
    """A frozen linear layer. Its weights are cast to `dtype` once, and its inputs on each call."""

    def __init__(self, layer: Affine, device: torch.device, dtype: torch.dtype) -> None:
        self._weight = torch.as_tensor(layer.weight).to(device, dtype, copy=True)
        self.bias = torch.as_tensor(layer.bias).to(device, dtype, copy=True)

    @property
    def weight(self) -> Tensor:
        return self._weight

    def __call__(self, inputs: Tensor, *, gelu: str | None = None, residual: Tensor | None = None) -> Tensor:
        """Apply the layer. Then apply the GELU whose approximation `gelu` names, or add `residual`, but not both."""
        outputs = F.linear(inputs.to(self.weight.dtype).contiguous(), self.weight, self.bias)
        if gelu:
            return F.gelu(outputs, approximate=gelu)
        if residual is not None:
            return residual + outputs
        return outputs


def attention(qkv: Tensor, prefix: Tensor | None, heads: int, query_count: int) -> Tensor:
    """Return the attention outputs of the first `query_count` tokens, (batch, query_count, width).

    Args:
        qkv: The queries, keys and values side by side, (batch, tokens, 3 * width).
        prefix: Extra keys and values to attend to, (batch, 2, heads, length, width / heads).
    """
    by_head = qkv.unflatten(2, (3, heads, -1))
    queries, keys, values = (part.transpose(1, 2) for part in by_head.unbind(2))
    if prefix is not None:
        prefix_keys, prefix_values = prefix.to(qkv.dtype).unbind(1)
        keys = torch.cat([prefix_keys, keys], dim=2)
        values = torch.cat([prefix_values, values], dim=2)
    attended = F.scaled_dot_product_attention(queries[:, :, :query_count], keys, values)
    return attended.transpose(1, 2).flatten(2)

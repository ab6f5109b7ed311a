"""The two costly parts of a block, in stock PyTorch: for all but bfloat16 on an x86 CPU."""

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.weights import Affine


class Linear:
    """A frozen layer, cast once. Inputs are cast to it."""

    def __init__(self, layer: Affine, device: torch.device, dtype: torch.dtype) -> None:
        self._weight, self.bias = (torch.as_tensor(tensor).to(device, dtype, copy=True) for tensor in layer)

    @property
    def weight(self) -> Tensor:
        return self._weight

    def __call__(self, inputs: Tensor, *, gelu: str | None = None, residual: Tensor | None = None) -> Tensor:
        """Apply the layer, and then either add `residual`, or apply the GELU whose approximation `gelu` names."""
        outputs = F.linear(inputs.to(self.weight.dtype).contiguous(), self.weight, self.bias)
        return F.gelu(outputs, approximate=gelu) if gelu else outputs if residual is None else residual + outputs


def attention(qkv: Tensor, prefix: Tensor | None, heads: int, read: int) -> Tensor:
    """Turn (batch, tokens, 3 * width) into the outputs of the first `read` tokens, (batch, read, width)."""
    queries, keys, values = (part.transpose(1, 2) for part in qkv.unflatten(2, (3, heads, -1)).unbind(2))
    if prefix is not None:
        prefix_keys, prefix_values = prefix.to(qkv.dtype).unbind(1)
        keys, values = torch.cat([prefix_keys, keys], dim=2), torch.cat([prefix_values, values], dim=2)
    return F.scaled_dot_product_attention(queries[:, :, :read], keys, values).transpose(1, 2).flatten(2)

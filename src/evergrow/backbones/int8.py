"""A frozen layer whose matrix product runs on 8-bit integers.

Each token is scaled by its own range, so no image affects another, and no input is ever clipped. A transformer's
inputs have a few channels that are hundreds of times larger than the rest. Those stay in float32, and the sizes of the
others are evened out between inputs and weights, as in SmoothQuant (Xiao et al., 2023). Samples only tell the sizes.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evergrow.backbones import kernels
from evergrow.backbones.kernel_choice import is_x86
from evergrow.backbones.x86_kernels import gelu_in_place
from evergrow.errors import SettingsError, one_line

CHANNELS_AN_OUTLIER = 64
"""One input channel in so many stays in float32."""
STEPS = 254
"""A token's range has so many, which leaves one for moving the levels onto 0."""
LARGEST_WEIGHT, TINY = 127, 1e-12


class Linear(kernels.Linear):
    """Takes (batch, tokens, width), on the CPU."""

    def __init__(self, layer: kernels.Linear, samples: Tensor) -> None:
        """`samples` are inputs that the layer might get, (tokens, width)."""
        weight, sizes = layer.weight, samples.abs().amax(0)
        self._outliers = sizes.topk(max(1, len(sizes) // CHANNELS_AN_OUTLIER)).indices
        shares = weight.abs()
        shares = shares.div_(shares.amax(1, keepdim=True).clamp(min=TINY)).amax(0)
        smoothing = (_floored(sizes, sizes.median()) / _floored(shares, shares.median() / 10)).sqrt()
        self._gains = smoothing.reciprocal().index_fill(0, self._outliers, 0)

        smoothed = weight * smoothing.index_fill(0, self._outliers, 0)
        # AVX2 adds each two neighbouring products in 16 bits, so their weights must not add up to more either.
        pairs = F.pad(smoothed, (0, len(sizes) % 2)).unflatten(1, (-1, 2)).unbind(2)
        largest = torch.maximum(smoothed.abs().amax(1), (pairs[0] + pairs[1]).abs().amax(1))
        self._scales = (largest / LARGEST_WEIGHT).clamp(min=TINY)
        levels = smoothed.div_(self._scales[:, None]).round_()
        self._levels = levels.to(torch.int8).T.contiguous()

        # The bias makes up for what rounding the weights does to the mean input.
        mean = samples.mean(0).index_fill(0, self._outliers, 0)
        self.bias = layer.bias + weight @ mean - self._scales * (levels @ (mean * self._gains))
        self._rest = torch.vstack([weight[:, self._outliers].T, -self._scales * levels.sum(1), self.bias])
        """These are the weights of the outliers, of a token's offset, and of the number one."""

    def __call__(self, inputs: Tensor, *, gelu: str | None = None, residual: Tensor | None = None) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            outputs = exported_linear(inputs, self._gains, self._outliers, self._levels, self._scales, self._rest)
            return F.gelu(outputs, approximate=gelu) if gelu else outputs if residual is None else residual + outputs
        outputs = self._linear(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        return gelu_in_place(outputs, gelu) if gelu else outputs if residual is None else outputs.add_(residual)

    def __getstate__(self) -> dict[str, Any]:
        """A packed tensor cannot be copied."""
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    @cached_property
    def _packed(self) -> Tensor:
        return _pack(self._levels)

    def _linear(self, tokens: Tensor) -> Tensor:
        smoothed = tokens * self._gains  # the outliers' places hold 0, so every token's range has it
        lowest = smoothed.amin(1, keepdim=True)
        steps = (smoothed.amax(1, keepdim=True) - lowest).clamp(min=TINY) / STEPS
        zeros = (-lowest / steps).round()  # 0 has a level of its own, since most of a GELU's outputs are near it
        levels = smoothed.mul_(steps.reciprocal()).add_(zeros + 0.5)
        levels = levels.to(torch.int16).to(torch.uint8)  # the direct cast takes three times as long
        others = torch.cat([tokens.index_select(1, self._outliers), zeros * steps, torch.ones_like(steps)], dim=1)
        return _packed_product(levels, self._packed, self._scales).mul_(steps).addmm_(others, self._rest)


@torch.library.custom_op("evergrow::int8_linear", mutates_args=())
def exported_linear(
    inputs: Tensor, gains: Tensor, outliers: Tensor, levels: Tensor, scales: Tensor, rest: Tensor
) -> Tensor:
    """Stand for the layer in a traced graph. The exporter writes it in ONNX's own operators."""
    raise NotImplementedError


@exported_linear.register_fake
def _(inputs: Tensor, gains: Tensor, outliers: Tensor, levels: Tensor, scales: Tensor, rest: Tensor) -> Tensor:
    return inputs.new_empty(*inputs.shape[:2], len(scales))


def require_kernels() -> None:
    """Refuse a machine whose PyTorch has no exact integer product. The operators are private, and may change."""
    try:
        if not is_x86():
            raise NotImplementedError("it needs an x86 CPU")
        inputs, weights = torch.full((32, 64), 255, dtype=torch.uint8), torch.full((64, 16), 64, dtype=torch.int8)
        if not (_packed_product(inputs, _pack(weights), torch.ones(16)) == 64 * 255 * 64).all():
            raise ArithmeticError("its products are wrong")
    except Exception as error:  # a changed operator can fail in any way
        raise SettingsError(
            f"int8 does not run with torch {torch.__version__} on this machine ({one_line(error, 120)}). "
            "Leave --precision out, or predict from a file that `evergrow export --int8` wrote."
        ) from error


def _floored(values: Tensor, least: Tensor) -> Tensor:
    return values.clamp(min=max(TINY, float(least)))


def _pack(levels: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(levels.T.contiguous(), None)


def _packed_product(inputs: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    zeros = torch.zeros(1, dtype=torch.int64)
    return torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )

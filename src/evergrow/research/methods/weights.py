"""Weights. New ones are drawn from a generator that the caller passes, so torch's global random state is never used."""

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F


def serialised(module: nn.Module) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()})


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def uniform(*shape: int, bound: float, rng: torch.Generator) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=rng))


def truncated_normal(*shape: int, std: float, rng: torch.Generator) -> nn.Parameter:
    """Draw weights that are cut off at ±2, and not at two deviations, as in timm."""
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=std, generator=rng))


def orthogonal_rows(count: int, earlier: Tensor, rng: torch.Generator) -> Tensor:
    """Give random unit vectors, orthogonal to one another and to the rows of `earlier`.

    A space of width n has room for only n such vectors. Past that, each is orthogonal to the n - 1 before it.
    """
    rows = earlier.detach().cpu().double()
    width = rows.shape[1]
    for _ in range(count):
        taken, _ = torch.linalg.qr(rows[max(0, len(rows) - width + 1) :].T)  # (width, at most width - 1)
        row = torch.randn(width, generator=rng, dtype=torch.float64)
        rows = torch.cat([rows, F.normalize(row - taken @ (taken.T @ row), dim=0)[None]])
    return rows[len(earlier) :].float()

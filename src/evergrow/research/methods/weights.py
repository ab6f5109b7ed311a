"""Initialising and serialising weights.

Every initialiser draws from a generator that the caller passes in, so PyTorch's global random state is never used.
"""

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F


def serialised(module: nn.Module) -> bytes:
    """Return the module's state dict in the safetensors format."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    return safetensors.torch.save(tensors)


def uniform(*shape: int, bound: float, rng: torch.Generator) -> nn.Parameter:
    """Return a parameter drawn uniformly between -bound and bound."""
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=rng))


def truncated_normal(*shape: int, std: float, rng: torch.Generator) -> nn.Parameter:
    """Return a normally distributed parameter. As in timm, it is truncated at ±2, not at two standard deviations."""
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=std, generator=rng))


def orthogonal_rows(count: int, earlier: Tensor, rng: torch.Generator) -> Tensor:
    """Return random unit vectors, (count, width), that are orthogonal to each other and to the rows of `earlier`.

    At most `width` vectors can be mutually orthogonal. Beyond that, each is orthogonal to the width - 1 before it.
    """
    rows = earlier.detach().cpu().double()
    width = rows.shape[1]
    for _ in range(count):
        first_recent = max(0, len(rows) - (width - 1))
        basis, _ = torch.linalg.qr(rows[first_recent:].T)  # (width, at most width - 1)
        row = torch.randn(width, generator=rng, dtype=torch.float64)
        row = row - basis @ (basis.T @ row)
        rows = torch.cat([rows, F.normalize(row, dim=0)[None]])
    return rows[len(earlier) :].float()

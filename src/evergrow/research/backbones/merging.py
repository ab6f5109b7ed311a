"""Token merging in PyTorch. `evergrow.encoders.merging` describes it."""

import torch
from torch import Tensor
from torch.nn import functional as F


def merged(tokens: Tensor, sizes: Tensor, keys: Tensor, importance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    keys, length = F.normalize(keys.float(), dim=2), tokens.shape[1]
    costs, targets = (
        (1 - keys[:, ::2] @ keys[:, 1::2].mT) * (importance[:, ::2, None] + importance[:, None, 1::2])
    ).min(2)
    sources = costs.argsort(dim=1, stable=True)[:, :count]
    targets, sources = 2 * targets.gather(1, sources) + 1, 2 * sources
    kept = torch.zeros_like(sizes).scatter(1, sources, 1).argsort(dim=1, stable=True)[:, : length - count, None]
    own, arriving = sizes[:, :, None].gather(1, kept), (kept == targets[:, None]) * sizes.gather(1, sources)[:, None]
    total, tokens = own + arriving.sum(2, keepdim=True), tokens.float()
    moved = arriving / total @ tokens.take_along_dim(sources[:, :, None], 1)
    return own / total * tokens.take_along_dim(kept, 1) + moved, total[:, :, 0]

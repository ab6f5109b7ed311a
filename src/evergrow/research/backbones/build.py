"""Choosing a pretrained backbone's architecture in PyTorch, and putting it on a device."""

import torch

from evergrow.encoders.pretrained import Pretrained
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.siglip import Siglip
from evergrow.research.backbones.timm_model import TimmModel
from evergrow.research.backbones.vit import ViT


def build_backbone(
    pretrained: Pretrained, image_size: int, device: torch.device, dtype: torch.dtype, portable: bool = False
) -> Backbone:
    """Raises BackboneError or SettingsError. A `portable` backbone uses only stock PyTorch's operators and layouts."""
    weights = pretrained.weights
    if weights is None:
        return TimmModel(pretrained, image_size, device, dtype, portable)
    if weights.pooling:
        return Siglip(weights, image_size, device, dtype, portable)
    return ViT(weights, image_size, device, dtype, portable)

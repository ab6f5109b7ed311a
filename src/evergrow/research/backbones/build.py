"""Putting a pretrained backbone on a device, in PyTorch."""

import torch

from evergrow.encoders.pretrained import Pretrained
from evergrow.research.backbones.base import Backbone
from evergrow.research.backbones.siglip import Siglip
from evergrow.research.backbones.timm_model import TimmModel
from evergrow.research.backbones.vit import ViT


def build_backbone(
    pretrained: Pretrained, image_size: int, device: torch.device, dtype: torch.dtype, portable: bool = False
) -> Backbone:
    """`portable` keeps to stock PyTorch's operators, which export needs. Raises BackboneError or SettingsError."""
    if (weights := pretrained.weights) is None:
        return TimmModel(pretrained, image_size, device, dtype, portable)
    return (Siglip if weights.pooling else ViT)(weights, image_size, device, dtype, portable)

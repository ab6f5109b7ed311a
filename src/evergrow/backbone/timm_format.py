"""ViT checkpoints as timm saves them."""

import re
from typing import Any

from pydantic import BaseModel, PositiveFloat, PositiveInt

from evergrow.backbone.checkpoint import Block, Checkpoint, Statistics, WeightFile, unsupported
from evergrow.errors import some

# timm's config gives only the architecture's name, and many variants compute differently with the same weights.
# So only the plain names are accepted.
PLAIN = re.compile(r"vit_(tiny|small|base|large|huge)_patch(\d+)_(\d+)")
SIZES = {  # width, blocks, heads
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "global_pool", "drop_rate", "drop_path_rate", "dynamic_img_size"}


class Pretraining(BaseModel):
    mean: Statistics
    std: Statistics


class Config(BaseModel):
    architecture: str
    pretrained_cfg: Pretraining
    global_pool: str = "token"
    model_args: dict[str, Any] = {}


class Arguments(BaseModel):
    embed_dim: PositiveInt
    depth: PositiveInt
    num_heads: PositiveInt
    patch_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    img_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    mlp_ratio: PositiveFloat = 4
    qkv_bias: bool = True


def statistics(raw_config: dict[str, Any]) -> tuple[Statistics, Statistics]:
    pretraining = Config.model_validate(raw_config).pretrained_cfg
    return pretraining.mean, pretraining.std


def arguments(backbone: str, raw_config: dict[str, Any]) -> Arguments:
    """What timm would build this architecture with."""
    config = Config.model_validate(raw_config)
    if not (name := PLAIN.fullmatch(config.architecture)):
        raise unsupported(backbone, f"the architecture {config.architecture}")
    if (pooling := config.model_args.get("global_pool", config.global_pool)) not in ("token", ""):
        raise unsupported(backbone, f"the pooling {pooling}")
    if unknown := sorted(config.model_args.keys() - Arguments.model_fields.keys() - HARMLESS_ARGUMENTS):
        raise unsupported(backbone, f"the arguments {some(unknown)}")
    width, depth, heads = SIZES[name[1]]
    named = {"embed_dim": width, "depth": depth, "num_heads": heads, "patch_size": name[2], "img_size": name[3]}
    return Arguments.model_validate(named | config.model_args)


def read(raw_config: dict[str, Any], file: WeightFile) -> Checkpoint:
    given = arguments(file.backbone, raw_config)
    width, hidden = given.embed_dim, int(given.embed_dim * given.mlp_ratio)
    patch, image_size = (_square(file.backbone, size) for size in (given.patch_size, given.img_size))
    blocks = [
        Block(
            qkv=file.affine(f"blocks.{index}.attn.qkv", 3 * width, width, bias=given.qkv_bias),
            out=file.affine(f"blocks.{index}.attn.proj", width, width),
            up=file.affine(f"blocks.{index}.mlp.fc1", hidden, width),
            down=file.affine(f"blocks.{index}.mlp.fc2", width, hidden),
        )
        for index in range(given.depth)
    ]
    norms = [f"blocks.{index}.norm{place}" for index in range(given.depth) for place in (1, 2)]
    checkpoint = Checkpoint(
        family="vit",
        heads=given.num_heads,
        patch=patch,
        norm_eps=1e-6,
        class_token=file.take("cls_token", 1, 1, width)[0, 0],
        positions=file.positions("pos_embed", image_size, patch, width),
        antialias=True,
        embedding=file.affine("patch_embed.proj", width, 3, patch, patch),
        blocks=blocks,
        norms=[file.affine(name, width) for name in [*norms, "norm"]],
    )
    file.finish(unused=["head.", "pre_logits."])
    return checkpoint


def _square(backbone: str, size: int | tuple[int, int]) -> int:
    height, width = (size, size) if isinstance(size, int) else size
    if height != width:
        raise unsupported(backbone, f"inputs or patches of {height} by {width}")
    return height

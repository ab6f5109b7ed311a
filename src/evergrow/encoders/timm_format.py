"""Checkpoints as timm saves them. Its plain ViTs are read for evergrow's own ViT."""

import re
from typing import Any

from pydantic import BaseModel, PositiveFloat, PositiveInt

from evergrow.encoders.pretraining import Pretraining, Statistics
from evergrow.encoders.weight_file import WeightFile
from evergrow.encoders.weights import Block, TransformerWeights

# timm's config gives only the architecture's name, and many variants compute differently with the same weights.
# So only the plain names run on evergrow's own ViT.
PLAIN = re.compile(r"vit_(tiny|small|base|large|huge)_patch(\d+)_(\d+)")
SIZES = {  # width, blocks, heads
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "global_pool", "drop_rate", "drop_path_rate", "dynamic_img_size"}


class PretrainedConfig(BaseModel):
    mean: Statistics
    std: Statistics
    input_size: tuple[PositiveInt, PositiveInt, PositiveInt] = (3, 224, 224)
    fixed_input_size: bool = False
    classifier: str | list[str] | None = None

    def classifier_prefixes(self) -> tuple[str, ...]:
        names = [self.classifier] if isinstance(self.classifier, str) else self.classifier or []
        return tuple(f"{name}." for name in names)


class TimmConfig(BaseModel):
    architecture: str
    pretrained_cfg: PretrainedConfig
    global_pool: str | None = "token"
    model_args: dict[str, Any] = {}


class Arguments(BaseModel):
    embed_dim: PositiveInt
    depth: PositiveInt
    num_heads: PositiveInt
    patch_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    img_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    mlp_ratio: PositiveFloat = 4
    qkv_bias: bool = True


def plain_vit(config: TimmConfig) -> Arguments | None:
    """Give what timm would build this architecture with, or None unless it is a plain, square ViT."""
    pooling = config.model_args.get("global_pool", config.global_pool)
    unknown = config.model_args.keys() - Arguments.model_fields.keys() - HARMLESS_ARGUMENTS
    if not (name := PLAIN.fullmatch(config.architecture)) or pooling not in ("token", "") or unknown:
        return None
    width, depth, heads = SIZES[name[1]]
    named = {"embed_dim": width, "depth": depth, "num_heads": heads, "patch_size": name[2], "img_size": name[3]}
    arguments = Arguments.model_validate(named | config.model_args)
    return (
        arguments if all(len(set(_sides(size))) == 1 for size in (arguments.patch_size, arguments.img_size)) else None
    )


def read(given: Arguments, file: WeightFile, pretraining: Pretraining) -> TransformerWeights:
    width, hidden = given.embed_dim, int(given.embed_dim * given.mlp_ratio)
    patch, image_size = (_sides(size)[0] for size in (given.patch_size, given.img_size))
    blocks = [
        Block(
            qkv=file.affine(f"blocks.{index}.attn.qkv", 3 * width, width, bias=given.qkv_bias).thirds(),
            out=file.affine(f"blocks.{index}.attn.proj", width, width),
            up=file.affine(f"blocks.{index}.mlp.fc1", hidden, width),
            down=file.affine(f"blocks.{index}.mlp.fc2", width, hidden),
        )
        for index in range(given.depth)
    ]
    norms = [f"blocks.{index}.norm{place}" for index in range(given.depth) for place in (1, 2)]
    weights = TransformerWeights(
        pretraining=pretraining,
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
    return weights


def _sides(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size

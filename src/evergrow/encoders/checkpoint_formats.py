"""The three formats of checkpoint that are read into `TransformerWeights`.

Each section has a format's configuration and its reader: ViT and DINOv2 from transformers, SigLIP from transformers,
and the plain ViTs of timm. The defaults of a configuration are those of the library, which leaves them out of its file.
"""

import re
from typing import Any, NamedTuple

from pydantic import BaseModel, PositiveFloat, PositiveInt

from evergrow.encoders.checkpoint_files import WeightFile, unsupported_error
from evergrow.encoders.weights import Affine, Block, PerChannel, Pooling, Pretraining, TransformerWeights

# ViT and DINOv2, as transformers saves them.


class ProcessorConfig(BaseModel):
    """The part of preprocessor_config.json that says how pixels are normalised. SigLIP has the same file."""

    do_normalize: bool = True
    image_mean: PerChannel | None = None
    image_std: PerChannel | None = None


class ViTFamily(NamedTuple):
    """What differs between ViT and DINOv2: the names of a block's layers, the layer scale, and some defaults."""

    name: str
    norm_names: tuple[str, str]
    up_name: str
    down_name: str
    has_layer_scale: bool
    norm_eps: float
    mean: PerChannel
    std: PerChannel


VIT_FAMILIES = {
    "vit": ViTFamily(
        name="vit",
        norm_names=("layernorm_before", "layernorm_after"),
        up_name="intermediate.dense",
        down_name="output.dense",
        has_layer_scale=False,
        norm_eps=1e-12,
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    ),
    "dinov2": ViTFamily(
        name="dinov2",
        norm_names=("norm1", "norm2"),
        up_name="mlp.fc1",
        down_name="mlp.fc2",
        has_layer_scale=True,
        norm_eps=1e-6,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    ),
}


class ViTConfig(BaseModel):
    """ViT states the width of its MLP as `intermediate_size`, and DINOv2 as `mlp_ratio`."""

    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    image_size: PositiveInt
    patch_size: PositiveInt
    intermediate_size: PositiveInt = 3072
    mlp_ratio: PositiveFloat = 4
    layer_norm_eps: PositiveFloat | None = None
    hidden_act: str = "gelu"
    qkv_bias: bool = True
    use_swiglu_ffn: bool = False


def read_vit(
    family: ViTFamily, raw_config: dict[str, Any], file: WeightFile, pretraining: Pretraining
) -> TransformerWeights:
    config = ViTConfig.model_validate(raw_config)
    activation = "SwiGLU" if config.use_swiglu_ffn else config.hidden_act
    if activation != "gelu":
        raise unsupported_error(file.backbone_name, f"the activation {activation}")
    file.remove_prefix(f"{family.name}.")
    width = config.hidden_size
    patch = config.patch_size
    token_count = 1 + (config.image_size // patch) ** 2

    blocks = []
    norms = []
    for index in range(config.num_hidden_layers):
        prefix = f"encoder.layer.{index}"
        blocks.append(_read_vit_block(file, prefix, family, config))
        norms += [file.take_norm(f"{prefix}.{name}", width) for name in family.norm_names]
    weights = TransformerWeights(
        pretraining=pretraining,
        family=family.name,
        heads=config.num_attention_heads,
        patch=patch,
        norm_eps=config.layer_norm_eps or family.norm_eps,
        class_token=file.take("embeddings.cls_token", 1, 1, width)[0, 0],
        positions=file.take("embeddings.position_embeddings", 1, token_count, width)[0],
        antialias=False,
        embedding=file.take_linear("embeddings.patch_embeddings.projection", width, 3, patch, patch),
        blocks=blocks,
        norms=[*norms, file.take_norm("layernorm", width)],
    )
    file.check_all_taken(ignored_prefixes=["classifier.", "pooler.", "embeddings.mask_token"])
    return weights


def _read_vit_block(file: WeightFile, prefix: str, family: ViTFamily, config: ViTConfig) -> Block:
    width = config.hidden_size
    mlp_width = int(width * config.mlp_ratio) if family.name == "dinov2" else config.intermediate_size
    qkv = [
        file.take_linear(f"{prefix}.attention.attention.{part}", width, width, has_bias=config.qkv_bias)
        for part in ("query", "key", "value")
    ]
    out = file.take_linear(f"{prefix}.attention.output.dense", width, width)
    up = file.take_linear(f"{prefix}.{family.up_name}", mlp_width, width)
    down = file.take_linear(f"{prefix}.{family.down_name}", width, mlp_width)
    if family.has_layer_scale:
        out = _fold_layer_scale(out, file, f"{prefix}.layer_scale1")
        down = _fold_layer_scale(down, file, f"{prefix}.layer_scale2")
    return Block(qkv, out, up, down)


def _fold_layer_scale(layer: Affine, file: WeightFile, scale_name: str) -> Affine:
    """Multiply DINOv2's layer scale into the linear layer before it, so that its blocks run like a ViT's."""
    scale = file.take(f"{scale_name}.lambda1", len(layer.bias))
    return Affine(layer.weight * scale[:, None], layer.bias * scale)


# SigLIP, as transformers saves it. SigLIP 2 has the same format, except in its variants with a flexible resolution.

SIGLIP_MODEL_TYPES = ("siglip", "siglip_vision_model")
SIGLIP_MEAN = (0.5, 0.5, 0.5)
SIGLIP_STD = (0.5, 0.5, 0.5)
GELU_APPROXIMATIONS = {"gelu_pytorch_tanh": "tanh", "gelu": "none"}


class SiglipConfig(BaseModel):
    """The configuration of either tower."""

    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 16
    layer_norm_eps: PositiveFloat = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"
    max_position_embeddings: PositiveInt = 64
    projection_size: PositiveInt | None = None


def read_siglip(raw_config: dict[str, Any], file: WeightFile, pretraining: Pretraining) -> TransformerWeights:
    """Read the image tower. `text_tower` reads the other one when it is needed."""
    config = SiglipConfig.model_validate(raw_config.get("vision_config") or raw_config)
    file.remove_prefix("vision_model.")
    width = config.hidden_size
    patch = config.patch_size

    blocks = []
    norms = []
    for index in range(config.num_hidden_layers):
        block, block_norms = read_siglip_block(file, index, config)
        blocks.append(block)
        norms += block_norms
    weights = TransformerWeights(
        pretraining=pretraining,
        family="siglip",
        heads=config.num_attention_heads,
        patch=patch,
        norm_eps=config.layer_norm_eps,
        class_token=None,
        positions=file.take("embeddings.position_embedding.weight", (config.image_size // patch) ** 2, width),
        antialias=False,
        embedding=file.take_linear("embeddings.patch_embedding", width, 3, patch, patch),
        blocks=blocks,
        norms=[*norms, file.take_norm("post_layernorm", width), file.take_norm("head.layernorm", width)],
        gelu=GELU_APPROXIMATIONS[config.hidden_act],
        pooling=_read_siglip_pooling(file, config),
    )
    file.check_all_taken(ignored_prefixes=["text_model.", "logit_"])
    return weights


def read_siglip_block(file: WeightFile, index: int, config: SiglipConfig) -> tuple[Block, list[Affine]]:
    """Read a block of either tower, and its two norms."""
    if config.hidden_act not in GELU_APPROXIMATIONS:
        raise unsupported_error(file.backbone_name, f"the activation {config.hidden_act}")
    prefix = f"encoder.layers.{index}"
    width = config.hidden_size
    qkv = [file.take_linear(f"{prefix}.self_attn.{part}_proj", width, width) for part in ("q", "k", "v")]
    out = file.take_linear(f"{prefix}.self_attn.out_proj", width, width)
    up, down = _read_mlp(file, prefix, width, config.intermediate_size)
    norms = [file.take_norm(f"{prefix}.layer_norm{number}", width) for number in (1, 2)]
    return Block(qkv, out, up, down), norms


def _read_siglip_pooling(file: WeightFile, config: SiglipConfig) -> Pooling:
    width = config.hidden_size
    fused = Affine(
        file.take("head.attention.in_proj_weight", 3 * width, width),
        file.take("head.attention.in_proj_bias", 3 * width),
    )
    to_query, to_keys, to_values = fused.split_qkv()
    out = file.take_linear("head.attention.out_proj", width, width)
    up, down = _read_mlp(file, "head", width, config.intermediate_size)
    probe = file.take("head.probe", 1, 1, width)[0, 0]
    return Pooling(probe, to_query, Block([to_keys, to_values], out, up, down))


def _read_mlp(file: WeightFile, prefix: str, width: int, mlp_width: int) -> tuple[Affine, Affine]:
    """SigLIP and timm use the same names for these two layers."""
    up = file.take_linear(f"{prefix}.mlp.fc1", mlp_width, width)
    down = file.take_linear(f"{prefix}.mlp.fc2", width, mlp_width)
    return up, down


# Checkpoints of timm. Its configuration has only the name of the architecture, and many variants of the ViT compute
# differently with the same weights. So only the plain names are read here. timm itself runs all other models.

TIMM_PLAIN_VIT = re.compile(r"vit_(?P<size>tiny|small|base|large|huge)_patch(?P<patch>\d+)_(?P<image_size>\d+)")
TIMM_SIZES = {
    "tiny": {"embed_dim": 192, "depth": 12, "num_heads": 3},
    "small": {"embed_dim": 384, "depth": 12, "num_heads": 6},
    "base": {"embed_dim": 768, "depth": 12, "num_heads": 12},
    "large": {"embed_dim": 1024, "depth": 24, "num_heads": 16},
    "huge": {"embed_dim": 1280, "depth": 32, "num_heads": 16},
}
TIMM_HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "global_pool", "drop_rate", "drop_path_rate", "dynamic_img_size"}
"""A model with these arguments, or those of `TimmViTArguments`, is still a plain ViT."""


class TimmPretrainedConfig(BaseModel):
    mean: PerChannel
    std: PerChannel
    input_size: tuple[PositiveInt, PositiveInt, PositiveInt] = (3, 224, 224)
    fixed_input_size: bool = False
    classifier: str | list[str] | None = None

    def classifier_prefixes(self) -> tuple[str, ...]:
        if isinstance(self.classifier, str):
            return (f"{self.classifier}.",)
        return tuple(f"{name}." for name in self.classifier or [])


class TimmConfig(BaseModel):
    architecture: str
    pretrained_cfg: TimmPretrainedConfig
    global_pool: str | None = "token"
    model_args: dict[str, Any] = {}


class TimmViTArguments(BaseModel):
    embed_dim: PositiveInt
    depth: PositiveInt
    num_heads: PositiveInt
    patch_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    img_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    mlp_ratio: PositiveFloat = 4
    qkv_bias: bool = True


def timm_vit_arguments(config: TimmConfig) -> TimmViTArguments | None:
    """Return the arguments that timm would build this model with, or None unless it is a plain, square ViT."""
    name = TIMM_PLAIN_VIT.fullmatch(config.architecture)
    uses_class_token = config.model_args.get("global_pool", config.global_pool) in ("token", "")
    unknown_arguments = config.model_args.keys() - TimmViTArguments.model_fields.keys() - TIMM_HARMLESS_ARGUMENTS
    if not name or not uses_class_token or unknown_arguments:
        return None
    from_name = {**TIMM_SIZES[name["size"]], "patch_size": name["patch"], "img_size": name["image_size"]}
    arguments = TimmViTArguments.model_validate(from_name | config.model_args)
    if _is_square(arguments.patch_size) and _is_square(arguments.img_size):
        return arguments
    return None


def read_timm_vit(arguments: TimmViTArguments, file: WeightFile, pretraining: Pretraining) -> TransformerWeights:
    width = arguments.embed_dim
    patch = _side(arguments.patch_size)
    token_count = 1 + (_side(arguments.img_size) // patch) ** 2

    blocks = []
    norms = []
    for index in range(arguments.depth):
        prefix = f"blocks.{index}"
        qkv = file.take_linear(f"{prefix}.attn.qkv", 3 * width, width, has_bias=arguments.qkv_bias).split_qkv()
        out = file.take_linear(f"{prefix}.attn.proj", width, width)
        up, down = _read_mlp(file, prefix, width, int(width * arguments.mlp_ratio))
        blocks.append(Block(qkv, out, up, down))
        norms += [file.take_norm(f"{prefix}.norm{number}", width) for number in (1, 2)]
    weights = TransformerWeights(
        pretraining=pretraining,
        family="vit",
        heads=arguments.num_heads,
        patch=patch,
        norm_eps=1e-6,
        class_token=file.take("cls_token", 1, 1, width)[0, 0],
        positions=file.take("pos_embed", 1, token_count, width)[0],
        antialias=True,
        embedding=file.take_linear("patch_embed.proj", width, 3, patch, patch),
        blocks=blocks,
        norms=[*norms, file.take_norm("norm", width)],
    )
    file.check_all_taken(ignored_prefixes=["head.", "pre_logits."])
    return weights


def _is_square(size: int | tuple[int, int]) -> bool:
    return isinstance(size, int) or size[0] == size[1]


def _side(square: int | tuple[int, int]) -> int:
    return square if isinstance(square, int) else square[0]

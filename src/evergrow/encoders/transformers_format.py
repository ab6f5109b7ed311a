"""ViT and DINOv2 checkpoints as transformers saves them."""

from typing import Any, NamedTuple

from pydantic import BaseModel, PositiveFloat, PositiveInt

from evergrow.encoders.pretraining import Pretraining, Statistics
from evergrow.encoders.weight_file import WeightFile, unsupported
from evergrow.encoders.weights import Affine, Block, TransformerWeights


class Family(NamedTuple):
    """What differs between the two model types. The numbers are transformers' defaults."""

    name: str
    norms: tuple[str, str]
    up: str
    down: str
    layer_scale: bool
    norm_eps: float
    mean: Statistics
    std: Statistics


FAMILIES = {
    "vit": Family(
        "vit", ("layernorm_before", "layernorm_after"), "intermediate.dense", "output.dense", False, 1e-12,
        (0.5, 0.5, 0.5), (0.5, 0.5, 0.5),
    ),
    "dinov2": Family(
        "dinov2", ("norm1", "norm2"), "mlp.fc1", "mlp.fc2", True, 1e-6,
        (0.485, 0.456, 0.406), (0.229, 0.224, 0.225),
    ),
}  # fmt: skip


class ViTConfig(BaseModel):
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


class Processor(BaseModel):
    do_normalize: bool = True
    image_mean: Statistics | None = None
    image_std: Statistics | None = None


def family_of(backbone: str, config: dict[str, Any]) -> Family:
    if (model_type := str(config.get("model_type"))) not in FAMILIES:
        raise unsupported(backbone, f"the model type {model_type}")
    return FAMILIES[model_type]


def statistics(processor_config: dict[str, Any], mean: Statistics, std: Statistics) -> tuple[Statistics, Statistics]:
    """`mean` and `std` are the model type's usual ones."""
    processor = Processor.model_validate(processor_config)
    if not processor.do_normalize:
        return (0, 0, 0), (1, 1, 1)
    return processor.image_mean or mean, processor.image_std or std


def read(family: Family, raw_config: dict[str, Any], file: WeightFile, pretraining: Pretraining) -> TransformerWeights:
    config = ViTConfig.model_validate(raw_config)
    if config.use_swiglu_ffn or config.hidden_act != "gelu":
        raise unsupported(file.backbone, f"the activation {'SwiGLU' if config.use_swiglu_ffn else config.hidden_act}")
    file.remove_prefix(f"{family.name}.")
    width, patch = config.hidden_size, config.patch_size
    hidden = int(width * config.mlp_ratio) if family.layer_scale else config.intermediate_size

    def scaled(layer: Affine, scale_name: str) -> Affine:
        """Give DINOv2's layer scale, folded into the layer before it."""
        if not family.layer_scale:
            return layer
        scale = file.take(f"{scale_name}.lambda1", width)
        return Affine(layer.weight * scale[:, None], layer.bias * scale)

    blocks, norms = [], []
    for index in range(config.num_hidden_layers):
        at = f"encoder.layer.{index}"
        qkv = [
            file.affine(f"{at}.attention.attention.{part}", width, width, bias=config.qkv_bias)
            for part in ("query", "key", "value")
        ]
        blocks.append(
            Block(
                qkv=qkv,
                out=scaled(file.affine(f"{at}.attention.output.dense", width, width), f"{at}.layer_scale1"),
                up=file.affine(f"{at}.{family.up}", hidden, width),
                down=scaled(file.affine(f"{at}.{family.down}", width, hidden), f"{at}.layer_scale2"),
            )
        )
        norms += [file.affine(f"{at}.{name}", width) for name in family.norms]
    weights = TransformerWeights(
        pretraining=pretraining,
        family=family.name,
        heads=config.num_attention_heads,
        patch=patch,
        norm_eps=config.layer_norm_eps or family.norm_eps,
        class_token=file.take("embeddings.cls_token", 1, 1, width)[0, 0],
        positions=file.positions("embeddings.position_embeddings", config.image_size, patch, width),
        antialias=False,
        embedding=file.affine("embeddings.patch_embeddings.projection", width, 3, patch, patch),
        blocks=blocks,
        norms=[*norms, file.affine("layernorm", width)],
    )
    file.finish(unused=["classifier.", "pooler.", "embeddings.mask_token"])
    return weights

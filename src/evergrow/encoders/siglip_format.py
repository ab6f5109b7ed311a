"""SigLIP checkpoints as transformers saves them. SigLIP 2 has the same form, except with a flexible resolution."""

from itertools import chain
from typing import Any

from pydantic import BaseModel, PositiveFloat, PositiveInt

from evergrow.encoders.pretraining import Pretraining
from evergrow.encoders.weight_file import WeightFile, unsupported
from evergrow.encoders.weights import Affine, Block, Pooling, TransformerWeights

MODEL_TYPES = ("siglip", "siglip_vision_model")
STATISTICS = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
GELUS = {"gelu_pytorch_tanh": "tanh", "gelu": "none"}


class SiglipConfig(BaseModel):
    """The settings of either tower. The defaults are transformers', which leaves them out of a file."""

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


def read_block(file: WeightFile, index: int, config: SiglipConfig) -> tuple[Block, list[Affine]]:
    """Take a block of either tower, and its two norms."""
    if config.hidden_act not in GELUS:
        raise unsupported(file.backbone, f"the activation {config.hidden_act}")
    at, width = f"encoder.layers.{index}", config.hidden_size
    *qkv, out = (file.affine(f"{at}.self_attn.{part}_proj", width, width) for part in ("q", "k", "v", "out"))
    norms = [file.affine(f"{at}.layer_norm{number}", width) for number in (1, 2)]
    return Block(qkv, out, *_mlp(file, at, config)), norms


def _mlp(file: WeightFile, at: str, config: SiglipConfig) -> tuple[Affine, Affine]:
    width, hidden = config.hidden_size, config.intermediate_size
    return file.affine(f"{at}.mlp.fc1", hidden, width), file.affine(f"{at}.mlp.fc2", width, hidden)


def read(raw_config: dict[str, Any], file: WeightFile, pretraining: Pretraining) -> TransformerWeights:
    """Take the image tower."""
    config = SiglipConfig.model_validate(raw_config.get("vision_config") or raw_config)
    file.remove_prefix("vision_model.")
    width, patch = config.hidden_size, config.patch_size
    blocks, norms = zip(*(read_block(file, index, config) for index in range(config.num_hidden_layers)), strict=True)
    to_query, *to_sides = Affine(
        file.take("head.attention.in_proj_weight", 3 * width, width),
        file.take("head.attention.in_proj_bias", 3 * width),
    ).thirds()
    block = Block(to_sides, file.affine("head.attention.out_proj", width, width), *_mlp(file, "head", config))
    pooling = Pooling(file.take("head.probe", 1, 1, width)[0, 0], to_query, block)
    weights = TransformerWeights(
        pretraining=pretraining,
        family="siglip",
        heads=config.num_attention_heads,
        patch=patch,
        norm_eps=config.layer_norm_eps,
        class_token=None,
        positions=file.take("embeddings.position_embedding.weight", (config.image_size // patch) ** 2, width),
        antialias=False,
        embedding=file.affine("embeddings.patch_embedding", width, 3, patch, patch),
        blocks=list(blocks),
        norms=[*chain(*norms), file.affine("post_layernorm", width), file.affine("head.layernorm", width)],
        gelu=GELUS[config.hidden_act],
        pooling=pooling,
    )
    file.finish(unused=["text_model.", "logit_"])
    return weights

"""SigLIP checkpoints as transformers saves them. SigLIP 2 has the same form, except with a flexible resolution."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import BaseModel, PositiveFloat, PositiveInt

from evergrow.backbones.base import Pretraining, TextTower
from evergrow.backbones.weights import Affine, Block, Pooling, TransformerWeights, WeightFile, unsupported

MODEL_TYPES = ("siglip", "siglip_vision_model")
STATISTICS = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
GELUS = {"gelu_pytorch_tanh": "tanh", "gelu": "none"}


class SiglipConfig(BaseModel):
    """The defaults are transformers', which leaves them out of a file."""

    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 16
    layer_norm_eps: PositiveFloat = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"


def read(raw_config: dict[str, Any], file: WeightFile, pretraining: Pretraining, pinned: str) -> TransformerWeights:
    """`pinned` is the checkpoint's name with its revision, by which its text tower is loaded."""
    config = SiglipConfig.model_validate(raw_config.get("vision_config") or raw_config)
    if config.hidden_act not in GELUS:
        raise unsupported(file.backbone, f"the activation {config.hidden_act}")
    file.remove_prefix("vision_model.")
    width, hidden, patch = config.hidden_size, config.intermediate_size, config.patch_size

    def mlp(at: str) -> tuple[Affine, Affine]:
        return file.affine(f"{at}.mlp.fc1", hidden, width), file.affine(f"{at}.mlp.fc2", width, hidden)

    blocks, norms = [], []
    for at in (f"encoder.layers.{index}" for index in range(config.num_hidden_layers)):
        *qkv, out = (file.affine(f"{at}.self_attn.{part}_proj", width, width) for part in ("q", "k", "v", "out"))
        blocks.append(Block(Affine.joined(qkv), out, *mlp(at)))
        norms += [file.affine(f"{at}.layer_norm{number}", width) for number in (1, 2)]

    weight, bias = (
        file.take("head.attention.in_proj_weight", 3 * width, width),
        file.take("head.attention.in_proj_bias", 3 * width),
    )
    pooling = Pooling(
        probe=file.take("head.probe", 1, 1, width)[0, 0],
        to_query=Affine(weight[:width], bias[:width]),
        block=Block(
            Affine(weight[width:], bias[width:]), file.affine("head.attention.out_proj", width, width), *mlp("head")
        ),
    )
    text_tower = None
    if raw_config["model_type"] == "siglip":
        text_tower = TextTower(pinned, torch.exp(file.take("logit_scale", 1)).item(), file.take("logit_bias", 1).item())
    weights = TransformerWeights(
        pretraining=replace(pretraining, resize="squash", text_tower=text_tower),
        family="siglip",
        heads=config.num_attention_heads,
        patch=patch,
        norm_eps=config.layer_norm_eps,
        class_token=None,
        positions=file.take("embeddings.position_embedding.weight", (config.image_size // patch) ** 2, width),
        antialias=False,
        embedding=file.affine("embeddings.patch_embedding", width, 3, patch, patch),
        blocks=blocks,
        norms=[*norms, file.affine("post_layernorm", width), file.affine("head.layernorm", width)],
        gelu=GELUS[config.hidden_act],
        pooling=pooling,
    )
    file.finish(unused=["text_model."])
    return weights

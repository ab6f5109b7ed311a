"""Tiny backbones and images that a tiny backbone can tell apart."""

import io
import tarfile
import zlib
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.nn import functional as F

from evergrow import Classifier
from evergrow.encoders.graph import Graph
from evergrow.encoders.pretrained import load_pretrained
from evergrow.recipes.components import HEADS, METHODS
from evergrow.research.backbones.build import build_backbone
from evergrow.utils.reporting import Progress

CPU = torch.device("cpu")
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 220, 30),
    "blue": (30, 30, 220),
    "yellow": (220, 220, 30),
    "cyan": (30, 220, 220),
    "black": (20, 20, 20),
    "white": (235, 235, 235),
}
FIRST, SECOND, THIRD = ["green", "red"], ["blue", "cyan", "yellow"], ["black", "white"]
TINY = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
PAIRS = [(method, head) for method in METHODS for head in HEADS if METHODS[method].widens == HEADS[head].widens]
"""These are all the methods and heads that go together."""
TRAINED = [name for name in METHODS if METHODS[name].trains]
EACH_PART = list(zip_longest(METHODS, [*list(HEADS)[:-1], "linear", list(HEADS)[-1]], fillvalue="linear"))
"""Every method and every head is in one of these pairs."""
SMALL_HEADS = {"projected": {"projected_width": 48}, "ranpac": {"projected_width": 48}}
"""These settings keep a head small, by its name or its recipe's."""


def with_head(method):
    """The settings of a method with the usual head of these tests, or else with the one that it needs."""
    return {"method": method} if (method, "prototype") in PAIRS else {"method": method, "head": dict(PAIRS)[method]}


def scrambled(module, seed=0):
    """Random values in every parameter: a library starts biases at 0 and norms at 1, which would hide mistakes."""
    rng = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            noise = torch.randn(parameter.shape, generator=rng) * 0.1
            parameter.copy_(noise + ("norm" in name and name.endswith("weight")))
    return module.eval()


def save_tiny_vit(folder, seed=0):
    from transformers import ViTConfig, ViTModel

    model = scrambled(ViTModel(ViTConfig(**TINY, intermediate_size=64)), seed)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.5, 0.4, 0.3], "image_std": [0.5, 0.3, 0.4]}')
    return model


def save_tiny_siglip(folder):
    from transformers import SiglipConfig, SiglipModel

    from text_support import MOST_TOKENS, SHAPE, save_tokenizer

    text = SHAPE | {"max_position_embeddings": MOST_TOKENS, "bos_token_id": 2, "eos_token_id": 3, "projection_size": 32}
    model = scrambled(SiglipModel(SiglipConfig(text_config=text, vision_config=TINY | {"intermediate_size": 48})))
    model.save_pretrained(folder)
    save_tokenizer(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    return model


def save_tiny_timm(folder, architecture, **arguments):
    import timm
    from timm.models._hub import save_for_hf

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = timm.create_model(architecture, **arguments).eval()
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


def open_pretrained(name):
    return load_pretrained(str(name), Progress())


def open_backbone(name, size=32, dtype=torch.float32):
    return build_backbone(open_pretrained(name), size, CPU, dtype)


def exported(encode, example):
    """A PyTorch function as a graph from `pixels` to `features`."""

    class Network(torch.nn.Module):
        def forward(self, pixels):
            return encode(pixels)

    names = {"input_names": ["pixels"], "output_names": ["features"], "dynamic_shapes": ({0: "batch"},)}
    program = torch.onnx.export(Network().eval(), (example,), opset_version=20, dynamo=True, verbose=False, **names)
    return Graph.of(program.model_proto)


def plain_vit(vit, image, prefix=lambda *_: None, prompts=(), norms=None, update=lambda *_: 0, beside=lambda *_: 0):
    """One image through the backbone, a head at a time. Gives all tokens: the prompts, the class token, the patches.

    `prefix` takes a block, 0 for keys or 1 for values, a head, and the class token as it entered each block so far.
    `update` and `beside` take a block and tokens, and give what is added to its queries, keys and values, or its MLP.
    """

    def linear(inputs, layer):
        return inputs @ layer.weight.T + layer.bias

    def norm(tokens, index):
        return F.layer_norm(tokens, (vit.width,), *(vit.norms if norms is None else norms)[index], vit.norm_eps)

    patches = linear(F.unfold(image, vit.patch, stride=vit.patch).T, vit.embedding)
    tokens = torch.cat([vit.class_token[None], patches]) + vit.positions
    tokens = torch.cat([*(token[None] + vit.positions[0] for token in prompts), tokens])
    entering = []
    for index, block in enumerate(vit.blocks):
        entering.append(tokens[len(prompts)])
        qkv = (linear(normed := norm(tokens, 2 * index), block.qkv) + update(index, normed)).chunk(3, dim=1)
        outputs = []
        for head in range(vit.heads):
            queries, *sides = (part.chunk(vit.heads, dim=1)[head] for part in qkv)
            for side in (0, 1):
                if (rows := prefix(index, side, head, entering)) is not None:
                    sides[side] = torch.cat([rows, sides[side]])
            outputs.append((queries @ sides[0].T / queries.shape[1] ** 0.5).softmax(1) @ sides[1])
        tokens = tokens + linear(torch.cat(outputs, dim=1), block.out)
        tokens = (
            tokens + linear(F.gelu(linear(norm(tokens, 2 * index + 1), block.up)), block.down) + beside(index, tokens)
        )
    return norm(tokens, -1)


def assert_same_with_gradients(fast, plain, parameters):
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-4)
    weights = noise(*fast.shape, seed=1)
    gradients = [torch.autograd.grad(form, parameters, weights, retain_graph=True) for form in (fast, plain)]
    for ours, expected in zip(*gradients, strict=True):
        assert (ours - expected).abs().max() < 1e-4 * expected.abs().max()


def assert_alike(model, expected, within=1e-4):
    """Two models give every class the same confidence, by ratio."""
    images = pictures(expected.classes, 2, start=100)[0]
    ours, theirs = (
        [{top.label: top.confidence for top in best.top} for best in each.predict(images, top_k=9)]
        for each in (model, expected)
    )
    assert ours == [pytest.approx(row, rel=within) for row in theirs]


def weights(model):
    return model._loaded.state.weights


def moves(model, within="method.", **settings):
    """How far a second task moves each tensor that the first left, of those whose names start with `within`."""
    before = model.learn(pictures(FIRST))._loaded.model.tensors("")
    after = model.learn(pictures(SECOND), **settings)._loaded.model.tensors("")
    names = [name for name in before if name.startswith(within)]
    return {name: np.abs(after[name][: len(before[name])] - before[name]).mean() for name in names}


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def array_noise(*shape, seed=0):
    return noise(*shape, seed=seed).numpy()


def picture(colour, number=0):
    rng = np.random.default_rng([zlib.crc32(colour.encode()), number])
    return (COLOURS[colour] + rng.normal(0, 20, (36, 44, 3))).clip(0, 255).astype(np.uint8)


def pictures(colours, count=6, start=0):
    """(images, labels)"""
    pairs = [(picture(colour, number), colour) for colour in colours for number in range(start, start + count)]
    return [image for image, _ in pairs], [label for _, label in pairs]


def write_folders(root, colours, count=6, start=0):
    for colour in colours:
        (root / colour).mkdir(parents=True)
        for number in range(start, start + count):
            Image.fromarray(picture(colour, number)).save(root / colour / f"{number}.png")
    return root


def export_onnx(folder, file, int8=False):
    return Classifier.load(folder, device="cpu", precision="float32").export(file, int8=int8)


def contents(folder):
    """Every file under a folder but its lock, to compare before and after."""
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and file.name != ".lock"}


def packed(folder, archive):
    with tarfile.open(archive, "w" if archive.suffix == ".tar" else "w:gz") as tar:
        tar.add(folder, folder.name)
    return archive


def write_parquet(file, images, labels, names=None, column="label", group=4):
    import io
    import json

    import pyarrow as pa
    import pyarrow.parquet as pq

    def encoded(image):
        if isinstance(image, bytes):
            return image
        Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    table = pa.table({"img": [{"bytes": encoded(image), "path": "x.png"} for image in images], column: labels})
    if names:
        features = {"img": {"_type": "Image"}, column: {"_type": "ClassLabel", "names": names}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, file, row_group_size=group)
    return file


def scene(seed, colour="red"):
    """A picture with coarse shapes of its own, which a copy keeps."""
    shapes = np.random.default_rng(seed).integers(-60, 60, (4, 4, 3)) + 0.6 * np.array(COLOURS[colour]) + 50
    return Image.fromarray(shapes.clip(0, 255).astype(np.uint8)).resize((64, 64), Image.Resampling.BICUBIC)


def scenes(colours, count=6):
    labels = [colour for colour in colours for _ in range(count)]
    return [scene(seed, colour) for seed, colour in enumerate(labels)], labels


def copy_of(image):
    """The bytes of a smaller JPEG of the image."""
    image.resize((48, 48)).save(content := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return content.getvalue()


def screenshot(text):
    """The bytes of a PNG of one and the same window, with this line of text in it."""
    image = Image.new("RGB", (800, 600), (40, 70, 120))
    draw = ImageDraw.Draw(image)
    draw.rectangle((150, 150, 650, 450), "white")
    draw.text((300, 280), text, "black", font_size=18)
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()

"""Helpers that many tests share: tiny random backbones, and plain-coloured images that those can tell apart."""

import io
import json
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
from evergrow.model import backbone_loader
from evergrow.recipes.components import HEADS, METHODS
from evergrow.research.backbones.build import build_backbone
from evergrow.utils.reporting import Progress

CPU = torch.device("cpu")
CPU_FLOAT32 = {"device": "cpu", "precision": "float32"}
"""Arguments for `Classifier` that give the same numbers on every machine."""

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 220, 30),
    "blue": (30, 30, 220),
    "yellow": (220, 220, 30),
    "cyan": (30, 220, 220),
    "black": (20, 20, 20),
    "white": (235, 235, 235),
}

# The classes of three tasks.
FIRST = ["green", "red"]
SECOND = ["blue", "cyan", "yellow"]
THIRD = ["black", "white"]

TINY = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
"""The shape of the tiny backbones, as a transformers config has it."""

PAIRS = [(method, head) for method in METHODS for head in HEADS if METHODS[method].widens == HEADS[head].widens]
"""Every method with every head that it can be combined with."""

EACH_PART = [
    *zip_longest(
        [name for name in METHODS if not METHODS[name].widens],
        [name for name in HEADS if not HEADS[name].widens],
    ),
    *((method, head) for method, head in PAIRS if METHODS[method].widens),
]
EACH_PART = [(method or "l2p", head or "linear") for method, head in EACH_PART]
"""A few of `PAIRS` that include every method and every head."""

TRAINED = [name for name in METHODS if METHODS[name].trains]
"""The methods that have weights to train."""

SMALL_HEADS = {"projected": {"projected_width": 48}, "ranpac": {"projected_width": 48}}
"""Settings that keep a head small, by the name of the head or of its recipe."""


def forget_shared_backbones():
    """Make the next model load its own backbone, as it would in a new process."""
    backbone_loader._loaded_backbones.clear()


def with_head(method):
    """Return the settings for a method. They name a head only if the method cannot use the tests' usual one."""
    if (method, "prototype") in PAIRS:
        return {"method": method}
    return {"method": method, "head": dict(PAIRS)[method]}


# Images


def picture(colour, number=0):
    """Return a noisy uint8 image of one colour, (36, 44, 3). The same arguments always give the same image."""
    rng = np.random.default_rng([zlib.crc32(colour.encode()), number])
    return (COLOURS[colour] + rng.normal(0, 20, (36, 44, 3))).clip(0, 255).astype(np.uint8)


def pictures(colours, count=6, start=0):
    """Return (images, labels) with `count` images per colour, numbered from `start`."""
    images = [picture(colour, number) for colour in colours for number in range(start, start + count)]
    labels = [colour for colour in colours for _ in range(count)]
    return images, labels


def unlabelled_pictures(colours, count=6, start=0):
    images, _ = pictures(colours, count, start)
    return images


def scene(seed, colour="red"):
    """Return a Pillow image with coarse shapes of its own. Unlike the noise in `picture`, they survive resizing."""
    shapes = np.random.default_rng(seed).integers(-60, 60, (4, 4, 3)) + 0.6 * np.array(COLOURS[colour]) + 50
    return Image.fromarray(shapes.clip(0, 255).astype(np.uint8)).resize((64, 64), Image.Resampling.BICUBIC)


def scenes(colours, count=6):
    """Return (images, labels) with `count` different scenes per colour."""
    labels = [colour for colour in colours for _ in range(count)]
    return [scene(seed, colour) for seed, colour in enumerate(labels)], labels


def copy_of(image):
    """Return the bytes of a smaller JPEG of a Pillow image."""
    return _file_bytes(image.resize((48, 48)), "JPEG", quality=95, subsampling=0)


def screenshot(text):
    """Return the bytes of a PNG of a dialog window. Two screenshots differ only in this line of text."""
    image = Image.new("RGB", (800, 600), (40, 70, 120))
    draw = ImageDraw.Draw(image)
    draw.rectangle((150, 150, 650, 450), "white")
    draw.text((300, 280), text, "black", font_size=18)
    return _file_bytes(image, "PNG")


def _file_bytes(image, file_format, **options):
    content = io.BytesIO()
    image.save(content, file_format, **options)
    return content.getvalue()


def noise(*shape, seed=0):
    """Return a tensor of standard normal values."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def array_noise(*shape, seed=0):
    return noise(*shape, seed=seed).numpy()


# Files


def write_folders(root, colours, count=6, start=0):
    """Write `pictures` as root/COLOUR/NUMBER.png, and return `root`."""
    for colour in colours:
        (root / colour).mkdir(parents=True)
        for number in range(start, start + count):
            Image.fromarray(picture(colour, number)).save(root / colour / f"{number}.png")
    return root


def write_parquet(file, images, labels, names=None, column="label", group=4):
    """Write a data set as Hugging Face stores one, and return `file`.

    Args:
        images: Arrays, or the bytes of image files.
        names: The class names, if the labels are indices into them.
        column: The name of the label column.
        group: The number of rows per row group.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    cells = []
    for image in images:
        content = image if isinstance(image, bytes) else _file_bytes(Image.fromarray(image), "PNG")
        cells.append({"bytes": content, "path": "x.png"})
    table = pa.table({"img": cells, column: labels})
    if names:
        features = {"img": {"_type": "Image"}, column: {"_type": "ClassLabel", "names": names}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, file, row_group_size=group)
    return file


def packed(folder, archive):
    """Pack a folder into a tar file, which is compressed unless its suffix is .tar. Return `archive`."""
    with tarfile.open(archive, "w" if archive.suffix == ".tar" else "w:gz") as tar:
        tar.add(folder, folder.name)
    return archive


def contents(folder):
    """Return the bytes of every file under a folder, by path. A model's lock file is left out."""
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and file.name != ".lock"}


# Models


def internals(model):
    """Return the `LoadedModel` inside a `Classifier`, for a check that the public interface cannot make."""
    return model._loaded


def replace_internals(model, loaded):
    """Put another `LoadedModel` inside a `Classifier`."""
    model._predictor = loaded


def weights(model):
    """Return the bytes of the weight file that saving the model would write."""
    return internals(model).state.weights


def moves(model, within="method.", **settings):
    """Teach a new model two tasks, and return how far the second moved each tensor that the first had made.

    Args:
        within: Only tensors whose names start with this prefix, or one of these prefixes, are compared.
        **settings: The second task's settings.
    """
    model.learn(pictures(FIRST))
    before = internals(model).state.tensors("")
    model.learn(pictures(SECOND), **settings)
    after = internals(model).state.tensors("")

    distances = {}
    for name, old in before.items():
        if name.startswith(within):
            new = after[name][: len(old)]  # the second task may have appended rows
            distances[name] = np.abs(new - old).mean()
    return distances


def confidences_by_label(prediction):
    return {candidate.label: candidate.confidence for candidate in prediction.top}


def assert_alike(model, expected, within=1e-4):
    """Assert that two models give every class the same confidence, to within a relative tolerance."""
    images = unlabelled_pictures(expected.classes, 2, start=100)
    for ours, theirs in zip(model.predict(images, top_k=9), expected.predict(images, top_k=9), strict=True):
        assert confidences_by_label(ours) == pytest.approx(confidences_by_label(theirs), rel=within)


def export_onnx(folder, file, int8=False):
    return Classifier.load(folder, **CPU_FLOAT32).export(file, int8=int8)


# Backbones


def scrambled(module, seed=0):
    """Fill every parameter with random values. Libraries start biases at 0 and norms at 1, which would hide bugs."""
    rng = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            is_norm_scale = "norm" in name and name.endswith("weight")
            mean = 1 if is_norm_scale else 0
            parameter.copy_(mean + 0.1 * torch.randn(parameter.shape, generator=rng))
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
    """Export a PyTorch function as an ONNX graph from `pixels` to `features`. `example` is a batch of pixels."""

    class Network(torch.nn.Module):
        def forward(self, pixels):
            return encode(pixels)

    names = {"input_names": ["pixels"], "output_names": ["features"], "dynamic_shapes": ({0: "batch"},)}
    program = torch.onnx.export(Network().eval(), (example,), opset_version=20, dynamo=True, verbose=False, **names)
    return Graph.from_model_proto(program.model_proto)


def plain_vit(vit, image, prefix=lambda *_: None, prompts=(), norms=None, update=lambda *_: 0, beside=lambda *_: 0):
    """Run one image through a ViT in the most direct way, one attention head at a time. Fast code is compared with it.

    Args:
        prefix: Takes a block's index, 0 for keys or 1 for values, a head's index, and the class token as it entered
            each block so far. Returns rows to put in front of those keys or values, or None.
        prompts: Tokens to put in front of the class token.
        norms: LayerNorm weights to use instead of the backbone's.
        update: Takes a block's index and its normalised input. Returns an addition to its queries, keys and values.
        beside: Takes a block's index and its tokens after attention. Returns an addition to its MLP's output.

    Returns:
        All output tokens: first the prompts, then the class token, and then the patches.
    """
    if norms is None:
        norms = vit.norms

    def linear(inputs, layer):
        return inputs @ layer.weight.T + layer.bias

    def norm(tokens, index):
        return F.layer_norm(tokens, (vit.width,), *norms[index], vit.norm_eps)

    patches = linear(F.unfold(image, vit.patch, stride=vit.patch).T, vit.embedding)
    tokens = torch.cat([vit.class_token[None], patches]) + vit.positions
    prompt_tokens = [prompt[None] + vit.positions[0] for prompt in prompts]
    tokens = torch.cat([*prompt_tokens, tokens])

    class_tokens = []
    for index, block in enumerate(vit.blocks):
        class_tokens.append(tokens[len(prompts)])
        normalised = norm(tokens, 2 * index)
        qkv = linear(normalised, block.qkv) + update(index, normalised)
        head_outputs = []
        for head in range(vit.heads):
            queries, keys, values = (part.chunk(vit.heads, dim=1)[head] for part in qkv.chunk(3, dim=1))
            key_prefix = prefix(index, 0, head, class_tokens)
            if key_prefix is not None:
                keys = torch.cat([key_prefix, keys])
            value_prefix = prefix(index, 1, head, class_tokens)
            if value_prefix is not None:
                values = torch.cat([value_prefix, values])
            attention = (queries @ keys.T / queries.shape[1] ** 0.5).softmax(1)
            head_outputs.append(attention @ values)
        tokens = tokens + linear(torch.cat(head_outputs, dim=1), block.out)

        hidden = F.gelu(linear(norm(tokens, 2 * index + 1), block.up))
        tokens = tokens + linear(hidden, block.down) + beside(index, tokens)
    return norm(tokens, -1)


def assert_same_with_gradients(fast, plain, parameters):
    """Assert that two ways of computing a tensor agree, both in their values and in their gradients."""
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-4)
    output_gradient = noise(*fast.shape, seed=1)
    fast_gradients = torch.autograd.grad(fast, parameters, output_gradient, retain_graph=True)
    plain_gradients = torch.autograd.grad(plain, parameters, output_gradient, retain_graph=True)
    for ours, expected in zip(fast_gradients, plain_gradients, strict=True):
        assert (ours - expected).abs().max() < 1e-4 * expected.abs().max()

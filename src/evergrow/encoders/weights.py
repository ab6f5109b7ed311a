"""A pretrained transformer in one form, whichever library saved it. Both ONNX Runtime and PyTorch start from this.

Most weights are views of a memory-mapped checkpoint, so they cost no memory until they are read.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evergrow.encoders.embeddings import EmbeddingOptions, Floats
from evergrow.errors import SettingsError, as_option

PerChannel = tuple[float, float, float]
"""One number each for red, green and blue."""

DETAILS_MEAN_WEIGHT = 0.7
DETAILS_SPREAD_WEIGHT = 1.5
"""The *details* are the statistics of the patches that the setting `details` appends to an embedding. With these two
weights, they vary from photo to photo about as much as the unit-length pooled embedding."""


@dataclass(frozen=True)
class TextTower(ABC):
    """A text encoder that shares the backbone's embedding space. Its weights are read only by `embed`.

    Attributes:
        scale: The factor from the cosine between an image and a text to their logit.
    """

    scale: float

    @abstractmethod
    def embed(self, texts: Sequence[str], cut: bool = False) -> Floats:
        """Return unit vectors, (texts, width). A text that is too long raises LanguageError, unless `cut` is set."""

    @abstractmethod
    def fetch(self) -> None:
        """Download what `embed` needs, so that it works offline later. A failure is only a warning."""


@dataclass(frozen=True)
class Pretraining:
    """How a backbone was trained, and so what input it expects.

    Attributes:
        mean, std: The statistics by which pixels from 0 to 1 were normalised.
        resize: Whether it saw the centre square of each image, or the whole image squashed into a square.
    """

    name: str
    mean: PerChannel
    std: PerChannel
    resize: Literal["crop", "squash"] = "crop"
    text_tower: TextTower | None = None


class Affine(NamedTuple):
    """A linear layer, whose weight is (outputs, inputs), or a LayerNorm, whose weight is (width,)."""

    weight: Floats
    bias: Floats

    @classmethod
    def concatenate(cls, layers: Sequence["Affine"]) -> "Affine":
        """Return one linear layer whose output is the outputs of these layers side by side."""
        weight = np.concatenate([read_unmapped(layer.weight) for layer in layers])
        bias = np.concatenate([read_unmapped(layer.bias) for layer in layers])
        return cls(weight, bias)

    def split_qkv(self) -> tuple["Affine", "Affine", "Affine"]:
        """Split a fused layer into the layers for queries, keys and values."""
        query, key, value = map(Affine, np.split(self.weight, 3), np.split(self.bias, 3))
        return query, key, value


class Block(NamedTuple):
    """The linear layers of one transformer block.

    Attributes:
        qkv: The layers for queries, keys and values. Fusing them makes a copy, which only PyTorch needs.
        out: The projection after attention.
        up, down: The two layers of the MLP.
    """

    qkv: Sequence[Affine]
    out: Affine
    up: Affine
    down: Affine

    def fused_layers(self) -> tuple[Affine, Affine, Affine, Affine]:
        return Affine.concatenate(self.qkv), self.out, self.up, self.down


class Pooling(NamedTuple):
    """Attention pooling: a last block in which one learned token, the probe, attends to the patches.

    The query is the same for every image, so `block.qkv` has only the layers for keys and values.
    """

    probe: Floats
    to_query: Affine
    block: Block

    @property
    def query(self) -> Floats:
        """The probe's query, (width,). It is summed in float64, so that it is the same on every machine."""
        product = (self.to_query.weight * self.probe.astype(np.float64)).sum(1)
        return (product + self.to_query.bias).astype(np.float32)

    def folded_query(self, heads: int) -> Floats:
        """Return the query multiplied into the key layer, (width, heads). It turns a token into each head's score.

        The bias of the keys is left out. It adds the same number to every score, which the softmax ignores.
        """
        to_keys = self.block.qkv[0].weight
        width = len(to_keys)
        folded = self.query.reshape(heads, 1, -1) @ to_keys.reshape(heads, -1, width)
        return np.ascontiguousarray(folded[:, 0].T) * (width // heads) ** -0.5


@dataclass(frozen=True)
class TransformerWeights:
    """An image tower. It has either a class token (ViT, DINOv2) or attention pooling (SigLIP).

    Attributes:
        family: "vit", "dinov2" or "siglip".
        patch: The side of a patch, in pixels.
        class_token: (width,).
        positions: The position embeddings of any class token, and then of the patches, (tokens, width).
        antialias: Whether the checkpoint's own library antialiases when it resizes `positions`.
        embedding: The patch embedding, as a linear layer with 3 * patch * patch inputs.
        norms: Two LayerNorms per block, then the final one, and then that of the pooling's MLP, if there is one.
        gelu: The GELU's approximation as PyTorch names it, "none" or "tanh".
    """

    pretraining: Pretraining
    family: str
    heads: int
    patch: int
    norm_eps: float
    class_token: Floats | None
    positions: Floats
    antialias: bool
    embedding: Affine
    blocks: list[Block]
    norms: list[Affine]
    gelu: str = "none"
    pooling: Pooling | None = None

    @property
    def width(self) -> int:
        return self.positions.shape[1]

    @property
    def depth(self) -> int:
        return len(self.blocks)

    def supported(self, options: EmbeddingOptions) -> EmbeddingOptions:
        """Return the options that take effect. A tower with a class token has no details and merges no tokens."""
        return options if self.pooling else EmbeddingOptions()

    def embedding_width(self, options: EmbeddingOptions) -> int:
        return 2 * self.width if self.supported(options).details else self.width

    def first_blocks(self, count: int) -> "TransformerWeights":
        """Return the tower without its later blocks. Only its patch embeddings keep their meaning."""
        norms = [*self.norms[: 2 * count], *self.norms[2 * self.depth :]]
        return replace(self, blocks=self.blocks[:count], norms=norms)

    def stacked_norms(self) -> Floats:
        """Return the weights and biases of the norms as one array, (norms, 2, width)."""
        return np.array(self.norms)

    def tensors(self) -> Iterator[Floats]:
        """Yield every tensor. Stored models recognise their backbone by a hash in this order, so never change it."""
        if self.class_token is not None:
            yield self.class_token
        yield self.positions
        yield from self.embedding
        for block in self.blocks:
            for layer in block.fused_layers():
                yield from layer
        for norm in self.norms:
            yield from norm
        if self.pooling:
            yield self.pooling.probe
            for layer in (self.pooling.to_query, *self.pooling.block.fused_layers()):
                yield from layer


# Which block supplies the details, and which blocks merge tokens. ONNX Runtime and PyTorch must agree on these.


def details_block(depth: int) -> int:
    """Return the block, counted from 1, whose patches the details are computed from."""
    return 2 * depth // 3


def merge_schedule(tokens: int, depth: int, share: float) -> list[int]:
    """Return the number of tokens that each block merges.

    The first five twelfths of the blocks merge none, because merging early is no better than using a smaller image.
    """
    counts = []
    for index in range(depth):
        count = int(share * tokens) if index >= 5 * depth // 12 else 0
        counts.append(count)
        tokens -= count
    return counts


# Position embeddings for another image size than the one that a transformer was trained at.


def check_image_size(image_size: int, patch: int) -> None:
    if image_size % patch:
        below = max(patch, image_size // patch * patch)
        raise SettingsError(
            f"The image size {image_size} is not a multiple of the backbone's patch size, {patch}. "
            f"Use {as_option('image_size', below)} or {below + patch}."
        )


def resize_positions(positions: Floats, image_size: int, patch: int, antialias: bool) -> Floats:
    """Interpolate the position embeddings of the patches, and keep that of any class token. Raises SettingsError."""
    check_image_size(image_size, patch)
    side = image_size // patch
    trained_side = math.isqrt(len(positions))
    class_row, patches = np.split(positions, [len(positions) - trained_side**2])
    if side != trained_side:
        matrix = _bicubic_matrix(trained_side, side, antialias)
        resized_rows = (matrix @ patches.reshape(trained_side, -1)).reshape(side, trained_side, -1)
        patches = (matrix @ resized_rows).reshape(side**2, -1).astype(np.float32)
    return np.concatenate([class_row, patches])


def _bicubic_matrix(old: int, new: int, antialias: bool) -> NDArray[np.float64]:
    """Return the matrix, (new, old), that resizes one axis as PyTorch's bicubic interpolation does."""
    if antialias:
        # This is Pillow's filter, which widens when it shrinks an axis, and is cut off at the edges.
        slope = -0.5
        stretch = max(1, old / new)
        taps = np.arange(old)
    else:
        # This filter is sharper, and reads up to two samples past each edge, where the edge's value repeats.
        slope = -0.75
        stretch = 1
        taps = np.arange(-2, old + 2)
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    distance = np.abs(taps - centres[:, None]) / stretch
    near = (slope + 2) * distance**3 - (slope + 3) * distance**2 + 1
    far = slope * (distance - 1) * (distance - 2) ** 2
    tap_weights = np.select([distance < 1, distance < 2], [near, far])
    weights = tap_weights @ np.eye(old)[taps.clip(0, old - 1)]
    return weights / weights.sum(1, keepdims=True)


# Views of a memory-mapped file. Once a page has been touched, it counts as memory until the file is closed.


class FileLocation(NamedTuple):
    file: Path
    offset: int


def location_in_file(array: NDArray[Any]) -> FileLocation | None:
    """Return where an array's bytes are stored, or None unless it is a contiguous view of a mapped file."""
    mapped: Any = array
    while isinstance(mapped.base, np.ndarray):
        mapped = mapped.base
    if isinstance(mapped, np.memmap) and mapped.filename and array.flags.c_contiguous:
        return FileLocation(Path(mapped.filename), mapped.offset + array.ctypes.data - mapped.ctypes.data)
    return None


def read_unmapped(array: NDArray[Any]) -> NDArray[Any]:
    """Return an array's values without touching a mapped page, so that their memory is freed along with the result."""
    location = location_in_file(array)
    if not location:
        return array
    return np.fromfile(location.file, array.dtype, array.size, offset=location.offset).reshape(array.shape)

"""Reading a safetensors file as NumPy arrays."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from evergrow.encoders.pretraining import Floats
from evergrow.encoders.weights import Affine
from evergrow.errors import BackboneError, first_few

REMEDY = "Use a ViT, DINOv2 or SigLIP in transformers' format, or any model in timm's."
BFLOAT16 = np.dtype("<u2")
"""NumPy has no such type. Its bits are the upper half of a float32's."""
TYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": BFLOAT16.str,
    "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?",
}  # fmt: skip


class WeightFile:
    """Hands out a file's tensors by name and shape, and refuses a file that lacks any or has any left over.

    The file is mapped, and a float32 tensor is a view of it. So nothing is read before it is used.
    """

    def __init__(self, backbone: str, file: Path) -> None:
        self.backbone = backbone
        with safe_open(file, "np") as checked:  # the library checks the header, but would copy every tensor
            names = checked.keys()
        content = np.asarray(np.memmap(file.resolve(), mode="c"))
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        header = json.loads(content[8:start].tobytes())
        self._data, self._left = content[start:], {name: header[name] for name in names}

    def remove_prefix(self, prefix: str) -> None:
        """A model with more on top keeps its backbone under a prefix."""
        self._left = {name.removeprefix(prefix): stored for name, stored in self._left.items()}

    def keep_prefix(self, prefix: str) -> None:
        """Forget all tensors but those under a prefix."""
        self._left = {name: stored for name, stored in self._left.items() if name.startswith(prefix)}
        self.remove_prefix(prefix)

    def rows(self, name: str, rows: NDArray[np.int64]) -> Floats:
        """Read only these rows of a matrix."""
        if (rows >= len(matrix := self._stored(name))).any():
            raise BackboneError(f"The tokenizer of {self.backbone} is not its own. Use the one that was saved with it.")
        return _as_float32(matrix[rows])

    def take(self, name: str, *shape: int) -> Floats:
        tensor = self._stored(name)
        if tensor.shape != shape:
            raise BackboneError(
                f"In the backbone {self.backbone}, {name} has the shape {tensor.shape}, and config.json calls "
                f"for {shape}. Use the configuration that was saved with the weights."
            )
        return _as_float32(tensor)

    def affine(self, name: str, outputs: int, *inputs: int, bias: bool = True) -> Affine:
        """Take a linear layer, a convolution as a linear layer, or a norm, which has no `inputs`."""
        weight = self.take(f"{name}.weight", outputs, *inputs)
        return Affine(
            weight.reshape(outputs, -1) if inputs else weight,
            self.take(f"{name}.bias", outputs) if bias else np.zeros(outputs, np.float32),
        )

    def positions(self, name: str, image_size: int, patch: int, width: int) -> Floats:
        return self.take(name, 1, 1 + (image_size // patch) ** 2, width)[0]

    def tensors(self, without: tuple[str, ...]) -> Iterator[Floats]:
        """Give all that are left, by name, except those whose names start with any of `without`."""
        return (_as_float32(self._view(name)) for name in sorted(self._left) if not name.startswith(without))

    def finish(self, unused: Iterable[str]) -> None:
        """`unused` starts the names of what follows the features or serves only pretraining."""
        if unknown := sorted(name for name in self._left if not name.startswith(tuple(unused))):
            raise BackboneError(f"The backbone {self.backbone} has unknown weights: {first_few(unknown, 3)}. {REMEDY}")

    def _stored(self, name: str) -> NDArray[Any]:
        """Give a tensor as it is stored, and count it as taken."""
        if name not in self._left:
            raise BackboneError(f"The backbone {self.backbone} lacks the weight {name}. Use a complete checkpoint.")
        tensor = self._view(name)
        del self._left[name]
        return tensor

    def _view(self, name: str) -> NDArray[Any]:
        if (entry := self._left[name])["dtype"] not in TYPES:
            raise unsupported(self.backbone, f"weights of the type {entry['dtype']}")
        return self._data[slice(*entry["data_offsets"])].view(TYPES[entry["dtype"]]).reshape(entry["shape"])


def _as_float32(tensor: NDArray[Any]) -> Floats:
    if tensor.dtype == BFLOAT16:
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    return np.require(tensor, np.float32, ["ALIGNED"])


def unsupported(backbone: str, what: str) -> BackboneError:
    return BackboneError(f"The backbone {backbone} has {what}, which evergrow cannot run. {REMEDY}")

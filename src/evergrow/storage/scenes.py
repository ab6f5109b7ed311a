"""Scenes: what a model keeps of the photos that its locators have learned from.

A scene is a sample of one photo's patch embeddings, in a safetensors file of its own with these columns:

    examples    int64, (examples,)       the hash of each box's example, or for a normal photo that of the photo itself
    boxes       float32, (examples, 4)   the boxes, as fractions of the photo's sides
    photo       int64, (2,)              the photo's hash, and the number of patches along each side of its grid
    positions   int16, (patches,)        each patch's index in the grid
    weights     float16, (patches,)      the number of the grid's patches that each one stands for
    scales      float32, (patches,)      the factor by which each patch's codes are multiplied
    codes       int8, (patches, width)   the embeddings
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evergrow.storage.column_file import ColumnFile


class PatchSample(NamedTuple):
    """Some of a photo's patches, with the photo's boxes.

    `embeddings` are the decoded codes, and `side` is the number of patches along each side of the grid. The other
    fields are the columns with the same names.
    """

    embeddings: NDArray[np.float32]
    positions: NDArray[np.int64]
    weights: NDArray[np.float32]
    side: int
    boxes: NDArray[np.float32]


class Scene(ColumnFile):
    small_names = ("examples", "boxes", "photo")
    large_names = ("positions", "weights", "scales", "codes")

    @classmethod
    def of(cls, photo: int, examples: ArrayLike, sample: PatchSample) -> Self:
        scales = np.abs(sample.embeddings).max(1).clip(min=1e-6) / 127
        columns = {
            "examples": np.array(examples, np.int64),
            "boxes": np.array(sample.boxes, np.float32),
            "photo": np.array([photo, sample.side], np.int64),
            "positions": sample.positions.astype(np.int16),
            "weights": sample.weights.astype(np.float16),
            "scales": scales.astype(np.float32),
            "codes": np.round(sample.embeddings / scales[:, None]).astype(np.int8),
        }
        return cls.from_columns(columns)

    @property
    def photo(self) -> int:
        return int(self._small_columns["photo"][0])

    @property
    def examples(self) -> NDArray[np.int64]:
        return self._small_columns["examples"]

    @property
    def boxes(self) -> NDArray[np.float32]:
        return self._small_columns["boxes"]

    def sample(self) -> PatchSample:
        columns = self._all_columns()
        return PatchSample(
            embeddings=columns["codes"] * columns["scales"][:, None],
            positions=columns["positions"].astype(np.int64),
            weights=columns["weights"].astype(np.float32),
            side=int(columns["photo"][1]),
            boxes=columns["boxes"],
        )

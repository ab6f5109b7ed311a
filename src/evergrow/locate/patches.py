"""The locators' backbone, which turns photos into grids of patch embeddings. It is loaded when it is first needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from evergrow.data.images.batches import Images
from evergrow.encoders.backbone import LoadedBackbone
from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.hardware import settle_precision
from evergrow.encoders.pretrained import find_pretrained, load_pretrained
from evergrow.errors import BackboneError, ImageError, as_option
from evergrow.heads.arrays import Rows
from evergrow.storage.schema import BackboneRecord, Preprocessing
from evergrow.storage.snapshot import backbone_folder
from evergrow.utils.files import path_from, real_path
from evergrow.utils.hardware import Hardware
from evergrow.utils.reporting import Progress

DEFAULT_BACKBONE = "facebook/dinov2-small"
USUAL_DEPTH = 12
"""The locators name their blocks as in a backbone of this depth. Another depth gets the proportional blocks."""


class PatchGrid(NamedTuple):
    """One photo's patch embeddings, (side, side, width), and whether the photo is one flat colour."""

    embeddings: Rows
    is_blank: bool


def identify_backbone(source: str, progress: Progress) -> BackboneRecord:
    """Read a backbone for the locators, which may download it, and return what a model records of it."""
    folder = path_from("locator", source)
    pretrained = load_pretrained(str(real_path(folder)) if folder.is_dir() else source, progress, "locator")
    if not pretrained.weights:
        raise BackboneError(
            f"{source} has no patch embeddings, so it cannot locate. "
            f"Give {as_option('locator')} a plain ViT, DINOv2 or SigLIP, or leave it out."
        )
    return pretrained.record


@dataclass(frozen=True)
class PatchEncoder:
    """The backbone with this record, on the hardware that the user has chosen."""

    backbone: BackboneRecord
    hardware: Hardware
    shows_download: bool
    """Whether a progress bar is shown if the backbone has to be downloaded."""

    def batches(
        self, images: Images, blocks: Sequence[int], side: int, progress: Progress, title: str, start: int = 0
    ) -> Iterator[dict[int, PatchGrid | ImageError]]:
        """Yield the grids or errors of one batch at a time, by index. The blocks' embeddings are concatenated."""
        encoder, own_blocks = _load_encoder(self, tuple(blocks), side)
        for batch in encoder.batches(images, progress, title, start):
            results: dict[int, PatchGrid | ImageError] = dict(batch.errors)
            for row, index in enumerate(batch.indices):
                embeddings = np.concatenate([batch.encoding.patches[block][row] for block in own_blocks], axis=-1)
                results[index] = PatchGrid(embeddings, bool(batch.blank[row]))
            yield dict(sorted(results.items()))

    def grids(
        self, images: Images, blocks: Sequence[int], side: int, progress: Progress, title: str
    ) -> Iterator[PatchGrid]:
        """Yield each image's grid. Raises the error of the first image that cannot be read."""
        for batch in self.batches(images, blocks, side, progress, title):
            for grid in batch.values():
                if isinstance(grid, ImageError):
                    raise grid
                yield grid


@lru_cache(maxsize=2)  # one for each locator
def _load_encoder(patches: PatchEncoder, blocks: tuple[int, ...], side: int) -> tuple[Encoder, list[int]]:
    """Return an encoder that stops after the last of the blocks, and the blocks' numbers in its backbone."""
    record = patches.backbone
    source = backbone_folder(record) or record.name
    pretrained = find_pretrained(record, source, Progress(patches.shows_download), "locator")
    if not (pretrained and pretrained.weights):
        raise BackboneError(
            f"The backbone {record.name} no longer has the weights that the model has learned to locate with. "
            f"Restore it, or learn with {as_option('locator')} and a copy of the original."
        )
    weights = pretrained.weights
    own_blocks = [max(1, round(block * weights.depth / USUAL_DEPTH)) for block in blocks]
    shortened = replace(pretrained, weights=weights.first_blocks(max(own_blocks)))

    size = side * weights.patch
    mean, std = pretrained.pretraining.mean, pretrained.pretraining.std
    preprocessing = Preprocessing(image_size=size, short_side=size, mean=mean, std=std, resize="squash")
    backbone = LoadedBackbone(shortened, preprocessing, settle_precision(patches.hardware, is_frozen_transformer=True))
    return backbone.encoder(EmbeddingOptions(), patch_blocks=own_blocks), own_blocks

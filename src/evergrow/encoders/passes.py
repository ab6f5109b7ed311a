"""Passes over all of a set of images. One that is killed goes on, and none is made twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import CPU_BATCH_SIZE, batches, blank_pictures, in_groups, refuse_unreadable
from evergrow.data.images.sketches import Sketches, is_blank, sketch_images
from evergrow.data.images.transforms import centred
from evergrow.data.labelled import LabelledImages
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.pretraining import Floats
from evergrow.errors import ImageError, TrainingError, as_option
from evergrow.storage.checkpoints import Checkpoint
from evergrow.storage.records import Preprocessing, digest
from evergrow.utils.hardware import Ranks
from evergrow.utils.reporting import Progress

GLANCE = 32
"""A picture of this side is enough to tell whether it is blank."""


@dataclass(frozen=True)
class Passes:
    """`checkpoint` knows a pass by the encoder's name, and by the images' source and rows."""

    progress: Progress
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    blank_rows: set[int] = field(default_factory=set)
    """The passes so far have found that the images in these rows of their source show nothing."""
    _sketches: dict[int, Sketches] = field(default_factory=dict)

    def embeddings(self, encoder: Encoder, data: LabelledImages, title: str) -> Floats:
        """Raises an error that names every unreadable image."""
        name, start = _pass_name(encoder.name, data), np.empty((len(data), 0), np.float32)
        if encoder.widens:
            kept = self.checkpoint.load(_pass_name(encoder.widens[0], data)).get("features", start[:0])
            if len(kept) == len(data):
                encoder, start = encoder.widens[1], kept
        errors: list[ImageError] = []
        parts = list(self.checkpoint.load(name).values())
        for batch in encoder.batches(data, self.progress, title, sum(map(len, parts))):
            errors += batch.errors.values()
            self.note(data.rows[batch.indices].tolist(), batch.sketches)
            if not errors:
                parts.append(np.hstack([start[batch.indices], batch.embeddings]))
                self.checkpoint.keep(name, lambda: {"features": np.concatenate(parts)})
        refuse_unreadable(errors)
        if not np.isfinite(embeddings := np.concatenate(parts)).all():
            raise TrainingError(
                f"The backbone returned embeddings that are not finite. Try {as_option('precision', 'float32')}."
            )
        return embeddings

    def sketches(self, data: LabelledImages, preprocessing: Preprocessing) -> Sketches:
        """Only images that no pass has seen are decoded for this."""
        missing = [index for index, row in enumerate(data.rows.tolist()) if row not in self._sketches]
        view = centred(**preprocessing.framing())
        for batch in batches(data, view, in_groups(missing, CPU_BATCH_SIZE), preprocessing.image_size):
            refuse_unreadable(batch.errors.values())
            self.note(data.rows[batch.indices].tolist(), sketch_images(batch.pixels))
        return np.stack([self._sketches[row] for row in data.rows.tolist()])

    def note(self, rows: Sequence[int], sketches: Sketches) -> None:
        """Keep what the images in these rows of their source look like."""
        self._sketches.update(zip(rows, sketches, strict=True))
        self.blank_rows.update(compress(rows, is_blank(sketches)))

    def total(self, encoder: Encoder, data: LabelledImages, title: str) -> NDArray[np.float64]:
        """Add up all the rows that `encoder` gives, however many it gives for a batch."""
        name = _pass_name(encoder.name, data)
        state = {"images": np.array(0), "total": np.array(0.0), **self.checkpoint.load(name)}
        for batch in encoder.batches(data, self.progress, title, int(state["images"])):
            refuse_unreadable(batch.errors.values())
            total = state["total"] + batch.embeddings.sum(0, np.float64)
            state = {"images": state["images"] + len(batch.indices), "total": total}
            self.checkpoint.keep(name, state.copy)
        return state["total"]

    def check_readable(self, sets: Sequence[LabelledImages], ranks: Ranks, title: str) -> None:
        """Decode every image, so that a damaged one stops long work before it starts."""
        errors: list[ImageError] = []
        with self.progress.stage(title, sum(map(len, sets))) as advance:
            for images in sets:
                work = partial(batches, images, centred(GLANCE, GLANCE, "bilinear", "squash"), size=GLANCE)
                for batch in ranks.spread(in_groups(range(len(images)), 2 * CPU_BATCH_SIZE), work):
                    errors += batch.errors.values()
                    self.blank_rows.update(images.rows[batch.indices][blank_pictures(batch.pixels)].tolist())
                    advance(len(batch))
        refuse_unreadable(errors)


def _pass_name(encoder: str, data: LabelledImages) -> tuple[str, str, str]:
    return encoder, data.origin, digest(data.rows.tobytes())

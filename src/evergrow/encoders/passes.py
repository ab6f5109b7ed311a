"""Passes over a whole data set. A pass that is interrupted resumes where it stopped, and no pass is made twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from evergrow.data.images.batches import CPU_BATCH_SIZE, batches, blank_pictures, in_groups, refuse_unreadable
from evergrow.data.images.sketches import Sketches, is_blank
from evergrow.data.images.transforms import centred
from evergrow.data.labelled import LabelledImages
from evergrow.encoders.embeddings import Floats
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.views import ViewSource, make_views
from evergrow.errors import ImageError, TrainingError, as_option
from evergrow.storage.checkpoints import Checkpoint
from evergrow.storage.schema import Preprocessing, digest
from evergrow.utils.hardware import Ranks
from evergrow.utils.reporting import Progress

CHECK_IMAGE_SIZE = 32
"""`check_readable` decodes images at this size, which is enough to tell whether they are blank."""
EMBEDDINGS_KEY = "features"
"""The name of the array in a pass's checkpoint."""


@dataclass(frozen=True)
class Passes:
    """Makes the passes of one task, and remembers what they found out about its images.

    A row is an image's position in its source. It stays the same in any subset of the data.

    Attributes:
        checkpoint: Keeps each pass's results under the encoder's name, the images' source and their rows.
        views: Decodes and scales the images for `embeddings`. With `KeptViews`, several passes can share that work.
        blank_rows: The rows of the images that the passes so far have found to be one flat colour.
    """

    progress: Progress
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    views: ViewSource = make_views
    blank_rows: set[int] = field(default_factory=set)
    _sketch_of_row: dict[int, Sketches] = field(default_factory=dict)

    def embeddings(self, encoder: Encoder, data: LabelledImages, title: str) -> Floats:
        """Return the embeddings of all images, (images, width). Raises one error that names every unreadable image."""
        key = _checkpoint_key(encoder.name, data)
        encoder, earlier_columns = self._reuse_earlier_columns(encoder, data)
        parts = list(self.checkpoint.load(key).values())
        done = sum(len(part) for part in parts)
        errors: list[ImageError] = []
        for batch in encoder.batches(data, self.progress, title, start=done, views=self.views):
            errors += batch.errors.values()
            self.note(data.rows[batch.indices].tolist(), batch.sketches)
            if not errors:
                parts.append(np.hstack([earlier_columns[batch.indices], batch.embeddings]))
                self.checkpoint.keep(key, lambda: {EMBEDDINGS_KEY: np.concatenate(parts)})
        refuse_unreadable(errors)

        embeddings = np.concatenate(parts)
        if not np.isfinite(embeddings).all():
            raise TrainingError(
                f"The backbone returned embeddings that are not finite. Try {as_option('precision', 'float32')}."
            )
        return embeddings

    def _reuse_earlier_columns(self, encoder: Encoder, data: LabelledImages) -> tuple[Encoder, Floats]:
        """Return the encoder that still has to run, and the columns that an earlier pass has computed, if any."""
        if encoder.widens:
            earlier_name, encoder_of_new_columns = encoder.widens
            earlier = self.checkpoint.load(_checkpoint_key(earlier_name, data)).get(EMBEDDINGS_KEY)
            if earlier is not None and len(earlier) == len(data):
                return encoder_of_new_columns, earlier
        return encoder, np.empty((len(data), 0), np.float32)

    def sketches(self, data: LabelledImages, preprocessing: Preprocessing) -> Sketches:
        """Return the sketches of all images. Only those that no pass has seen are decoded."""
        rows = data.rows.tolist()
        missing = [index for index, row in enumerate(rows) if row not in self._sketch_of_row]
        for batch, sketches in make_views(data, in_groups(missing, CPU_BATCH_SIZE), preprocessing):
            refuse_unreadable(batch.errors.values())
            self.note(data.rows[batch.indices].tolist(), sketches)
        return np.stack([self._sketch_of_row[row] for row in rows])

    def note(self, rows: Sequence[int], sketches: Sketches) -> None:
        """Remember the sketches of the images in these rows, and which of them are blank."""
        self._sketch_of_row.update(zip(rows, sketches, strict=True))
        self.blank_rows.update(compress(rows, is_blank(sketches)))

    def total(self, encoder: Encoder, data: LabelledImages, title: str) -> NDArray[np.float64]:
        """Return the sum of all rows that the encoder returns. It may return fewer rows than there are images."""
        key = _checkpoint_key(encoder.name, data)
        state = {"images": np.array(0), "total": np.array(0.0), **self.checkpoint.load(key)}
        for batch in encoder.batches(data, self.progress, title, start=int(state["images"])):
            refuse_unreadable(batch.errors.values())
            state = {
                "images": state["images"] + len(batch.indices),
                "total": state["total"] + batch.embeddings.sum(0, np.float64),
            }
            self.checkpoint.keep(key, state.copy)
        return state["total"]

    def check_readable(self, sets: Sequence[LabelledImages], ranks: Ranks, title: str) -> None:
        """Decode every image, so that a damaged one is reported before any long work starts."""
        view = centred(CHECK_IMAGE_SIZE, CHECK_IMAGE_SIZE, "bilinear", "squash")
        errors: list[ImageError] = []
        with self.progress.stage(title, sum(len(images) for images in sets)) as advance:
            for images in sets:
                groups = in_groups(range(len(images)), 2 * CPU_BATCH_SIZE)
                decode = partial(batches, images, view, size=CHECK_IMAGE_SIZE, view_is_quick=True)
                for batch in ranks.spread(groups, decode):
                    errors += batch.errors.values()
                    rows = images.rows[batch.indices]
                    self.blank_rows.update(rows[blank_pictures(batch.pixels)].tolist())
                    advance(len(batch))
        refuse_unreadable(errors)


def _checkpoint_key(encoder_name: str, data: LabelledImages) -> tuple[str, str, str]:
    return encoder_name, data.origin, digest(data.rows.tobytes())

"""One task while it is being learned: its images, their embeddings, and the draft that they go into.

The steps are the same for every model:

1. `Task.fit` adds the classes, and has the model learn the images in its own way.
2. The model puts the photos on record. A benchmark skips this step.
3. `Task.finish` estimates the accuracy, and returns the new model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np

from evergrow.data.images.decoding import capture_time
from evergrow.data.labelled import LabelledImages
from evergrow.encoders.embeddings import CachedEmbedding
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.names import warn_of_empty_names, words_for
from evergrow.encoders.passes import Passes
from evergrow.heads.arrays import Indices, Rows
from evergrow.heads.base import Sample
from evergrow.heads.leave_one_out import LeaveOneOutResult, check_sample
from evergrow.model.draft import Draft
from evergrow.model.examples import as_stored
from evergrow.model.leave_one_out import with_results_counted
from evergrow.model.loaded import LoadedModel
from evergrow.recipes.components import Notes
from evergrow.recipes.recipe import Recipe
from evergrow.storage.checkpoints import Checkpoint
from evergrow.storage.example_chunks import ExampleRows
from evergrow.storage.schema import Change, digest
from evergrow.utils.reporting import Progress


@dataclass
class TaskReport:
    """What came to light while a task was learned.

    Attributes:
        moved: The number of photos that had been learned under another label.
        notes: What the method decided for this task.
        losses: The training curve of each term of the loss. It is empty if nothing was trained.
        lookalikes: The index of each new class that looks like a known class, with the index of that one. It is None
            if the head cannot tell.
        validation: The leave-one-out results. After training they would be too good, so they are from before it.
        validated_images: The images that the rows of `validation` refer to, if those are only some of the task's.
        blank: The indices of the images that are one flat colour.
    """

    moved: int = 0
    notes: Notes = field(default_factory=dict)
    losses: dict[str, list[float]] = field(default_factory=dict)
    lookalikes: dict[int, int] | None = None
    validation: LeaveOneOutResult | None = None
    validated_images: LabelledImages | None = None
    blank: list[int] = field(default_factory=list)


def logged_source(images: LabelledImages) -> str:
    """Return where images came from, as text that JSON can hold."""
    return images.origin.encode(errors="backslashreplace").decode()


class Task:
    """The work on one task. If any step fails, the model is unchanged.

    Args:
        model: The model before the task.
        images: The images to learn.
        recipe: The model's recipe with this task's training settings.
        progress: Where to show the progress.
        checkpoints: A folder in which unfinished work is kept, so that the same task can go on after a kill.
        is_verified: Whether the caller has already read every image, and keeps `checkpoints` for these images alone. A
            benchmark does that once for all its tasks.
        planned_classes: The classes of all tasks of a benchmark, including the later ones.

    Attributes:
        number: The task's number, counting from 1.
        get_encoder: Returns the encoder. Training replaces this, because it changes the embeddings.
    """

    def __init__(
        self,
        model: LoadedModel,
        images: LabelledImages,
        recipe: Recipe,
        progress: Progress,
        checkpoints: Path | None,
        *,
        is_verified: bool = False,
        planned_classes: Sequence[str] = (),
    ) -> None:
        self.model = model
        self.images = images
        self.recipe = recipe
        self.planned_classes = planned_classes
        self._is_verified = is_verified
        self._require_same_on_all_ranks()
        self.number = len(model.model.tasks) + 1
        self.passes = Passes(progress, Checkpoint(checkpoints, self._identity))
        self.draft = Draft(model)
        self.report = TaskReport()
        self.get_encoder: Callable[[], Encoder] = lambda: model.encoder
        self._embeddings: dict[tuple[str, int], Rows] = {}  # by the encoder's name and the image's row in its source

    def use_cached(self, cached_by_index: Mapping[int, CachedEmbedding]) -> None:
        """Take the embeddings and sketches of some images from a cache, so that these are never decoded."""
        for index, cached in cached_by_index.items():
            row = int(self.images.rows[index])
            self._embeddings[self.model.encoder.name, row] = cached.embedding.astype(np.float32)
            self.passes.note([row], cached.sketch[None])

    def fit(self) -> None:
        """Add the task's classes to the draft, and have the model learn its images."""
        draft = self.draft
        names = self.images.classes
        if self.recipe.reads_names():
            warn_of_empty_names(names, self.model.classes.names)
        new_names = [name for name in names if name not in draft.classes.indices]
        draft.add_classes(names, self.images.counts())
        if new_names and (texts := self.model.embed_texts([words_for(name) for name in new_names])):
            draft.head.set_texts(draft.classes.indices_of(new_names), texts)
        self.model.fit(self)

    def fit_head(self) -> None:
        """Add the images' embeddings to the head's running sums."""
        head = self.draft.head
        sample = self.sample(self.images)
        self.report.lookalikes = head.lookalikes(sample)
        head.start_task(sample, np.random.default_rng([self.recipe.training.seed, self.number]))
        head.add(sample)

    def keep_examples(self, keys: Indices) -> None:
        """Append an example of each image to the table. An example has its file's name, but not its folder."""
        images = self.images
        paths = [images.path(index) for index in range(len(images))]
        names = [PureWindowsPath(path).name if path else path for path in paths]  # this reads both kinds of slash
        embeddings = as_stored(self.embeddings(images))
        sketches = self.passes.sketches(images, self.model.backbone.preprocessing)
        times = np.array([capture_time(images[index]) for index in range(len(images))], np.int64)
        self.draft.examples = self.draft.examples.with_rows(ExampleRows(keys, embeddings, names, sketches, times))

    def check_readable(self) -> None:
        """Decode every image, so that a damaged one stops the task before long work starts."""
        if not self._is_verified:
            self.passes.check_readable([self.images], self.model.loader.hardware.ranks, f"Task {self.number}, checking")

    def embeddings(self, images: LabelledImages) -> Rows:
        """Return the embeddings of some or all of the task's images. Each is computed only once per encoder."""
        encoder = self.get_encoder()
        keys = [(encoder.name, row) for row in images.rows.tolist()]
        # In the order of their source, the regions of one photo follow each other, so the photo is decoded once.
        missing = [index for index in np.argsort(images.rows).tolist() if keys[index] not in self._embeddings]
        if missing:
            computed = self.passes.embeddings(encoder, images.subset(missing), f"Task {self.number}, encoding")
            for index, embedding in zip(missing, computed, strict=True):
                self._embeddings[keys[index]] = embedding
        return np.stack([self._embeddings[key] for key in keys])

    def sample(self, images: LabelledImages) -> Sample:
        """Return the embeddings and class indices of some or all of the task's images, as the head takes them."""
        class_indices = np.array(self.draft.classes.indices_of(images.classes))
        return Sample(self.model.rounded_for_head(self.embeddings(images)), class_indices[images.labels])

    def finish(self) -> LoadedModel:
        """Complete the report, and return the model that has learned the task."""
        self.report.blank = np.flatnonzero(np.isin(self.images.rows, list(self.passes.blank_rows))).tolist()
        if self.draft.can_validate_examples:
            learned = self.draft.finish(self._change())
            self._validate_examples(learned)
            return learned
        self._validate_without_examples()
        return self.draft.finish(self._change())

    def _validate_examples(self, learned: LoadedModel) -> None:
        """Leave out each of the new examples, which are the last rows of the table."""
        leave_one_out = learned.model.leave_one_out()
        if not leave_one_out:
            return
        first_row = len(learned.examples) - len(self.images)
        validation = leave_one_out.audited(first_row + np.arange(len(self.images)))
        self.report.validation = validation._replace(rows=validation.rows - first_row) if validation else None
        self.report.validated_images = None

    def _validate_without_examples(self) -> None:
        """Validate the task's images while they are still at hand, and add the results to the classes' estimates."""
        draft = self.draft
        report = self.report
        was_trained = bool(report.losses)
        if draft.lda_head and not was_trained:
            report.validation = check_sample(draft.lda_head, self.sample(self.images))
            report.validated_images = None
        if report.validation and (result := report.validation.without_unknowns(draft.classes.names)):
            draft.classes = with_results_counted(draft.classes, result)

    def _change(self) -> Change:
        return Change(
            kind="learn",
            classes=[self.draft.classes[name].id for name in self.images.classes],
            images=self.images.counts(),
            moved=self.report.moved,
            training=self.recipe.per_task_settings(),
            notes=self.report.notes,
            source=logged_source(self.images),
        )

    def _starting_point(self) -> tuple[str, str | None]:
        return self.model.backbone.record.fingerprint, self.model.model.stamp

    def _identity(self) -> object:
        """Return everything that must be the same for a checkpoint to be resumed."""
        images = True if self._is_verified else self.images.fingerprint()
        return self._starting_point(), self.recipe.to_dict(), self.model.backbone.hardware.precision, images

    def _require_same_on_all_ranks(self) -> None:
        """Under torchrun, refuse a task on which the processes disagree."""
        hardware = self.model.backbone.hardware
        hardware.ranks.require_same(
            images=(self.images.classes, digest(self.images.labels.tobytes())),
            model=self._starting_point(),
            settings=(self.recipe.training, self.recipe.model.model_dump(exclude={"backbone"}), hardware.precision),
        )

"""Learning one task: any training, then the features, and then the head and the examples."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PureWindowsPath

import numpy as np

from evergrow.data.labelled import LabelledImages, most_per_class
from evergrow.encoders.class_texts import words_for
from evergrow.encoders.encoder import Encoder
from evergrow.encoders.names import warn_of_empty_names
from evergrow.encoders.passes import Passes
from evergrow.errors import SettingsError, option
from evergrow.heads.arrays import Indices, Rows
from evergrow.heads.base import Sample
from evergrow.heads.drift import Drift
from evergrow.model.corrected import mark
from evergrow.model.corrections import encoding_again, logged_source
from evergrow.model.draft import Draft, as_stored
from evergrow.model.intake import Intake
from evergrow.model.leave_one_out import Check, left_out
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import METHOD
from evergrow.recipes.recipe import Recipe
from evergrow.recipes.registry import Notes, TrainingBudget
from evergrow.storage.checkpoints import Checkpoint
from evergrow.storage.examples import ExampleRows
from evergrow.storage.records import Change, digest
from evergrow.utils.extras import require_extra
from evergrow.utils.progress import Progress

ANCHORS = 1000
"""So many of a task's images are measured before the backbone's norms are tuned."""
LEAST_MISTAKES, LEAST_PHOTOS = 10, 10
"""With fewer mistakes, or fewer photos a class, a failure shows too little to train on."""


@dataclass
class Outcome:
    """What learning a task brought to light."""

    moved: int = 0
    notes: Notes = field(default_factory=dict)
    losses: dict[str, list[float]] = field(default_factory=dict)
    lookalikes: dict[int, int] | None = None
    """These new classes each look like a known one, by their indices. It is None where the head cannot tell."""
    check: Check | None = None
    """The task's photos were classified so, each as if it had not been learned. Training would flatter that, so it is
    from before any."""
    checked: LabelledImages | None = None
    """The check's rows are those of these images, if it is not of the whole task."""
    blank: list[int] = field(default_factory=list)
    """These of the task's images show nothing."""


def teach(
    loaded: LoadedModel, intake: Intake, recipe: Recipe, progress: Progress, checkpoints: Path | None
) -> tuple[LoadedModel, Outcome]:
    """`recipe` is the model's, with this task's training settings.

    The images of a benchmark are not hashed, so `checkpoints` must then be theirs alone.
    """
    images, hardware = intake.images, loaded.loader.hardware
    start = loaded.backbone.record.fingerprint, loaded.model.stamp
    hardware.ranks.require_same(
        images=(images.classes, digest(images.labels.tobytes())),
        model=start,
        settings=(recipe.training, recipe.model.model_dump(exclude={"backbone"}), hardware.precision),
    )
    checkpoint = Checkpoint(
        checkpoints,
        lambda: (start, recipe.to_dict(), hardware.precision, intake.hashes is None or images.fingerprint()),
    )
    task = _Task(loaded, intake, recipe, Passes(progress, checkpoint))
    return task.learn(), task.outcome


class _Task:
    def __init__(self, loaded: LoadedModel, intake: Intake, recipe: Recipe, passes: Passes) -> None:
        self.loaded, self.intake, self.images, self.recipe, self.passes = loaded, intake, intake.images, recipe, passes
        self.draft, self.outcome, self.number = Draft(loaded), Outcome(), len(loaded.model.tasks) + 1
        self._encoder: Callable[[], Encoder] = lambda: loaded.encoder
        """Gives the encoder as it is after any training so far."""
        self._measured: dict[tuple[str, int], Rows] = {}
        """These are features, by the encoder's name and the image's row."""
        for row, known in intake.measured.items():
            if known.embedding_space == loaded.embedding_space:
                self._measured[loaded.encoder.name, row] = known.embedding.astype(np.float32)
                passes.note([row], known.sketch[None])

    def learn(self) -> LoadedModel:
        draft, images, recipe, outcome = self.draft, self.images, self.recipe, self.outcome
        if self.intake.moving:
            self._move()
        budget = recipe.budget(images.classes, len(images) / (len(images) + draft.classes.images))
        if budget and self.intake.hashes is not None:
            self.passes.check_readable([images], self.loaded.loader.hardware.ranks, f"Task {self.number}, checking")
        self._add_classes()
        tunes_norms = bool(budget) and recipe.method_type.is_plain and recipe.method_type.trains
        anchors = images.thinned(most_per_class(images.counts(), ANCHORS)) if tunes_norms else None
        if anchors and not (recipe.head_type.keeps_readouts or self._fails(anchors)):
            budget = anchors = None
        if budget or not recipe.keeps_examples():
            self._train(budget, anchors)
        if recipe.head_type.revisable:
            self._add_photos()
        if self.intake.hashes is not None:
            self._record()
        is_measured = self.intake.hashes is not None and recipe.keeps_examples() and not draft.network
        if (head := draft.scatter_head) and not (is_measured or outcome.losses):
            outcome.check, outcome.checked = left_out(head, self._sample(images)), None
        if outcome.check and not is_measured and (check := outcome.check.of_classes(draft.classes.names)):
            draft.classes = check.tallied(draft.classes)
        outcome.blank = np.flatnonzero(np.isin(images.rows, list(self.passes.blank_rows))).tolist()
        change = Change(
            kind="learn",
            classes=[draft.classes[name].id for name in images.classes],
            images=images.counts(),
            moved=outcome.moved,
            training=recipe.per_task(),
            notes=outcome.notes,
            source=logged_source(images),
        )
        learned = draft.finish(change)
        if is_measured and (checker := learned.model.checker()):
            first = len(learned.examples) - len(images)
            check, outcome.checked = checker.audited(first + np.arange(len(images))), None
            outcome.check = check and check._replace(rows=check.rows - first)
        return learned

    def _move(self) -> None:
        """Take the photos that move out of their classes. A source that has moved its own file is not corrected."""
        draft, intake, before = self.draft, self.intake, self.draft.classes
        assert intake.hashes is not None
        embeddings_of = encoding_again(self.loaded, self.images, intake.hashes, self._features)
        keys = draft.take_out(intake.moving, embeddings_of, staying=self.images.classes)
        own = [
            source == mark(photo, intake.source) if source else intake.is_source_known
            for photo, _, source in keys.tolist()
        ]
        draft.corrected, self.outcome.moved = draft.corrected.with_photos(keys[~np.array(own)], before), len(keys)

    def _add_classes(self) -> None:
        draft, names = self.draft, self.images.classes
        if self.recipe.reads_names():
            warn_of_empty_names(names, self.loaded.classes.names)
        new = [name for name in names if name not in draft.classes.indices]
        draft.add_classes(names, self.images.counts())
        if new and (texts := self.loaded.texts(list(map(words_for, new)))):
            draft.head.set_texts(draft.classes.indices_of(new), texts)

    def _fails(self, anchors: LabelledImages) -> bool:
        """Say whether the features as they are get enough of the task's photos wrong for training to be worth it."""
        least_error = dict(self.recipe.method)["least_error"]
        if least_error and len(self.images) < LEAST_PHOTOS * len(anchors.classes):
            return False
        if not (least_error and (head := copy.deepcopy(self.draft.scatter_head))):
            return True
        head.add(sample := self._sample(anchors))
        self.outcome.check, self.outcome.checked = (check := left_out(head, sample)), anchors
        return bool(check and (~check.is_right).sum() >= max(LEAST_MISTAKES, least_error * len(anchors)))

    def _train(self, budget: TrainingBudget | None, anchors: LabelledImages | None) -> None:
        """Have the method learn in PyTorch.

        Tuned norms also move the features of earlier classes, whose photos are gone. The `anchors` show how far.
        """
        loaded, draft, images = self.loaded, self.draft, self.images
        if budget and loaded.loader.hardware.precision == "int8":
            raise SettingsError(
                f"This task needs training, which int8 cannot do. Leave {option('precision', 'int8')} out. "
                "The recipes default and fast never train, so they learn in int8."
            )
        if budget and self.recipe.method_type.is_plain:
            require_extra("train", f"This task trains, unlike with {option('recipe', 'default')}. That")
        learner, before = loaded.copy_of_learner(), anchors and self._sample(anchors)
        means = (
            Sample(before.embeddings, anchors.labels).by_class()[3].astype(np.float32) if anchors and before else None
        )
        lesson = learner.learn(images, loaded.model.past_tasks(), self.recipe, budget, self.passes, means)
        self.outcome.notes, self.outcome.losses = lesson.notes, lesson.losses
        method = {name: tensor for name, tensor in learner.tensors().items() if name.startswith(METHOD)}
        self._encoder, drift = cache(lambda: loaded.backbone.encoder(self.recipe, method, lambda: learner)), None
        if anchors and before and loaded.classes.images:
            after = self._features(images)[np.isin(images.rows, anchors.rows)]
            drift = Drift.between(before.embeddings, after)
        if learner.head:
            lesson.add_to_head(lambda: self._features(images), drift)
        elif drift:
            draft.follow(drift)
        draft.network = learner.tensors()
        draft.network_parameters = sum(parameter.numel() for parameter in learner.parameters())

    def _add_photos(self) -> None:
        head, outcome, sample = self.draft.head, self.outcome, self._sample(self.images)
        outcome.lookalikes = head.lookalikes(sample)
        head.start_task(sample, np.random.default_rng([self.recipe.training.seed, self.number]))
        head.add(sample)

    def _record(self) -> None:
        """Put the photos on record. A source's earlier word on them, and any correction of this one, has now lapsed."""
        draft, images, source = self.draft, self.images, self.intake.source
        photos = [photo or 0 for photo in self.intake.hashes or ()]
        names = [path and PureWindowsPath(path).name for path in map(images.path, range(len(images)))]
        rows = [draft.classes[images.classes[label]] for label in images.labels]
        keys: Indices = np.array([(p, row.id, mark(p, source)) for p, row in zip(photos, rows, strict=True)], np.int64)
        labels = [mark(photo, label) for photo, row in zip(photos, rows, strict=True) for label in row.labels]
        draft.corrected = draft.corrected.without([*labels, *keys[:, 2].tolist()])
        if self.recipe.keeps_examples():
            embeddings = as_stored(self._features(images))
            sketches = self.passes.sketches(images, self.loaded.backbone.preprocessing)
            draft.examples = draft.examples.with_rows(ExampleRows(keys, embeddings, names, sketches))
        else:
            draft.examples = draft.examples.with_featureless(keys)

    def _sample(self, images: LabelledImages) -> Sample:
        """The head gets an example's feature as it is stored, so that taking it out again leaves nothing."""
        embeddings, indices = self._features(images), np.array(self.draft.classes.indices_of(images.classes))
        if self.recipe.keeps_examples():
            embeddings = as_stored(embeddings).astype(np.float32)
        return Sample(embeddings, indices[images.labels])

    def _features(self, images: LabelledImages) -> Rows:
        encoder = self._encoder()
        keys = [(encoder.name, row) for row in images.rows.tolist()]
        # In the order of their source, the boxes of a photo share its decoding.
        if missing := [index for index in np.argsort(images.rows).tolist() if keys[index] not in self._measured]:
            embeddings = self.passes.embeddings(
                encoder, images.subset(missing), f"Task {self.number}, measuring classes"
            )
            self._measured.update(zip((keys[index] for index in missing), embeddings, strict=True))
        return np.stack([self._measured[key] for key in keys])

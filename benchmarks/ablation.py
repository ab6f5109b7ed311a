"""Measures what each term of the default head contributes, by switching the terms off one at a time.

    python benchmarks/ablation.py grocery waste coffee tiles textures --cache embeddings.safetensors

Each data set is a folder with `train/`. Test images are never read: every draw holds out a third of each class's
training photos for validation. The head runs without the photo prior and without occasions, which later.py measures.

A *term* is a part of the head that can be switched off. A *situation* is a way of teaching, such as one photo per
class. A *trial* is one situation on one random draw from one data set.

The full head and the head without a term see the same draws, so their difference is paired. Its standard error is
taken over the draws. All figures are in percentage points, and a positive figure means that the term helps.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from embedding_cache import cache_embeddings
from evergrow import Classifier
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.opening import open_labelled
from evergrow.encoders.embeddings import EmbeddingLayout
from evergrow.encoders.names import BLANK, embed_classes, words_for
from evergrow.encoders.pretrained import load_pretrained
from evergrow.heads.arrays import softmax
from evergrow.heads.base import Sample, Texts
from evergrow.heads.calibration import calibrate
from evergrow.heads.config import HeadConfig
from evergrow.heads.language import LanguageHead, LanguageSettings
from evergrow.heads.leave_one_out import ExampleView, LeaveOneOutResult
from evergrow.recipes.recipe import Recipe
from evergrow.utils.reporting import Progress
from growth import auroc, photos_of

RECIPE = Recipe.open("default")
ALL = 20
"""The number of photos per class that stands for "all photos". The four small data sets have about this number."""
MAX_TAUGHT_PHOTOS = 500
"""To save time, a draw from a large data set uses only enough neighbouring classes for this number of photos."""
MAX_VALIDATION_PHOTOS_PER_CLASS = 10
UNRELATED_PHOTOS = 40
"""The number of photos from other data sets that a draw uses as unrelated photos."""
TARGET_FALSE_ALARM_RATE = 0.05
MIN_ZERO_SHOT_ACCURACY = 0.5
"""Situations with name-only classes use only the data sets whose names alone reach this accuracy."""
WRONG_LABEL_SHARE = 0.05
MIN_STANDARD_ERRORS = 3
"""An effect must be this far from zero. The usual two would let chance through, because many effects are compared."""
MIN_EFFECT = 0.1
"""An effect of fewer points than this is too small to matter, however certain it is."""
UNTAUGHT = -1
"""The label of a validation photo from a class of the same data set that was not taught."""
UNRELATED = -2
"""The label of a validation photo from another data set."""


# Embeddings


@dataclass(frozen=True)
class DataSet:
    photos: Sample
    texts: Texts

    @property
    def layout(self) -> EmbeddingLayout:
        return EmbeddingLayout(self.photos.embeddings.shape[1], self.texts.embeddings.shape[1])

    @cached_property
    def has_meaningful_names(self) -> bool:
        similarities = self.layout.text_aligned(self.photos.embeddings) @ self.texts.embeddings.T
        return (similarities.argmax(1) == self.photos.classes).mean() >= MIN_ZERO_SHOT_ACCURACY


def embed_data_set(images: LabelledImages, model: Classifier) -> DataSet:
    """Embed the photos with the model, and the class names as the default recipe does."""
    photos = Sample(model.embed(photos_of(images)), images.labels)
    pretrained = load_pretrained(RECIPE.model.backbone, Progress())
    tower = pretrained.pretraining.text_tower
    words = [words_for(name) for name in images.classes]
    texts = embed_classes(tower, [*words, BLANK], pretrained.weights.width, cut=True)
    return DataSet(photos, Texts(texts[:-1], tower.scale, blank=texts[-1]))


# Trials


@dataclass(frozen=True)
class Trial:
    """The photos and texts to teach, and the photos to validate on."""

    taught: Sample
    texts: Texts
    validation: Sample
    is_calibrated: bool = True
    """A model that has been trained is not calibrated on its examples, so its head relies on the constants alone."""
    mislabelled_rows: np.ndarray | None = None
    width_share: float = 1
    """The width of these embeddings, as a share of their width before `compressed`."""

    def compressed(self) -> "Trial":
        """Return an equivalent trial with narrower embeddings, which is many times faster to fit.

        The head depends only on inner products within the text-aligned part, and within the remaining columns. So each
        of the two is rewritten in a basis of what is taught, plus one column for the length of whatever is left over.
        """
        taught_count = len(self.taught.classes)
        embeddings = np.vstack([self.taught.embeddings, self.validation.embeddings])
        texts = np.vstack([self.texts.embeddings, self.texts.blank])
        layout = EmbeddingLayout(embeddings.shape[1], texts.shape[1])
        text_aligned = layout.text_aligned(embeddings)
        details = np.delete(embeddings, layout.text_columns, axis=1)

        text_basis = np.linalg.qr(np.vstack([text_aligned[:taught_count], texts]).T).Q
        details_basis = np.linalg.qr(details[:taught_count].T).Q
        narrow = np.hstack([in_basis(text_aligned, text_basis), in_basis(details, details_basis)])
        narrow_texts = in_basis(texts, text_basis)
        return replace(
            self,
            taught=Sample(narrow[:taught_count], self.taught.classes),
            texts=Texts(narrow_texts[:-1], self.texts.scale, blank=narrow_texts[-1]),
            validation=Sample(narrow[taught_count:], self.validation.classes),
            width_share=narrow.shape[1] / layout.width,
        )

    def fit(self, config: HeadConfig, settings: LanguageSettings) -> tuple[LanguageHead, LeaveOneOutResult | None]:
        """Teach and calibrate a head, as a model of the default recipe does."""
        # The shrinkage is a multiple of the mean variance per column, which compression has raised.
        config = replace(config, min_shrinkage=config.min_shrinkage * self.width_share)
        head = LanguageHead(settings, self.taught.embeddings.shape[1], config)
        class_count = len(self.texts.embeddings)
        head.grow(class_count)
        head.set_texts(range(class_count), self.texts)
        photo_count = len(self.taught.classes)
        if photo_count == 0:
            return head, None
        head.add(self.taught)
        if not self.is_calibrated:
            return head, None

        hashes = np.random.default_rng(0).permutation(photo_count)
        examples = ExampleView(
            classes=self.taught.classes,
            hashes=hashes,
            former_classes=np.full(photo_count, -1),
            embeddings=lambda rows: self.taught.embeddings[rows],
            surplus_copies=lambda rows, groups: rows[:0],
            in_capture_order=lambda rows: rows[np.argsort(hashes[rows])],
            whole_photos=lambda rows: rows,
        )
        calibration = calibrate(head, examples, [str(index) for index in range(class_count)])
        return head, calibration.by_photo

    def measure(self, config: HeadConfig, settings: LanguageSettings) -> dict[str, float]:
        """Fit a head and return the measures that apply to this trial, as fractions. Higher is always better."""
        head, left_out = self.fit(config, settings)
        logits, novelty = head.scorer()(self.validation.embeddings)
        labels = self.validation.classes
        is_known = labels >= 0
        is_flagged = novelty > 0.5
        measures = {}
        if logits.shape[1] > 1:
            is_own_class = labels[:, None] == np.arange(logits.shape[1])
            brier_scores = np.square(softmax(logits) - is_own_class).sum(1)
            measures["accuracy"] = mean_per_class(logits.argmax(1) == labels, labels)
            measures["Brier score"] = -mean_per_class(brier_scores, labels)
        if (labels == UNTAUGHT).any():
            measures["AUROC"] = auroc(novelty[labels == UNTAUGHT], novelty[is_known])
            measures["false alarms"] = -abs(is_flagged[is_known].mean() - TARGET_FALSE_ALARM_RATE)
            measures["untaught caught"] = is_flagged[labels == UNTAUGHT].mean()
        if (labels == UNRELATED).any():
            measures["unrelated caught"] = is_flagged[labels == UNRELATED].mean()
        if self.mislabelled_rows is not None:
            suspects = left_out.rows[left_out.is_suspect]
            found = np.intersect1d(suspects, self.mislabelled_rows)
            measures["F1 of suspects"] = 2 * len(found) / (len(suspects) + len(self.mislabelled_rows))
        return measures


def in_basis(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the rows' coordinates in an orthonormal basis, followed by the length of their part outside it."""
    coordinates = rows @ basis
    return np.column_stack([coordinates, np.linalg.norm(rows - coordinates @ basis.T, axis=1)])


def mean_per_class(values: np.ndarray, labels: np.ndarray) -> float:
    """Average over the photos of each taught class, and then over the classes."""
    return np.mean([values[labels == label].mean() for label in np.unique(labels[labels >= 0])])


class Draw:
    """One random division of a data set into photos to teach and photos to validate on. Its classes are shuffled."""

    def __init__(self, data: DataSet, unrelated: np.ndarray, situation: "Situation", rng: np.random.Generator) -> None:
        self.data = data
        self.rng = rng
        self.unrelated = rng.permutation(unrelated)[:UNRELATED_PHOTOS]
        all_classes = np.arange(len(data.texts.embeddings))
        class_count = situation.max_taught_photos // situation.photos_per_class
        run_of_classes = np.roll(all_classes, rng.integers(len(all_classes)))[:class_count]
        self.classes = rng.permutation(run_of_classes)
        self.size = len(self.classes)
        self.teachable_rows = []
        self.validation_rows = []
        for index in self.classes:
            # Neighbouring files are often shots of one scene, so a consecutive third is held out.
            rows = np.flatnonzero(data.photos.classes == index)
            rows = np.roll(rows, rng.integers(len(rows)))
            held_out, others = np.split(rows, [len(rows) // 3])
            self.validation_rows.append(held_out[:MAX_VALIDATION_PHOTOS_PER_CLASS])
            others = rng.permutation(others)
            if situation.teaches_similar_photos:
                embeddings = data.photos.embeddings[others]
                others = others[np.linalg.norm(embeddings - embeddings[0], axis=1).argsort()]
            self.teachable_rows.append(others[: situation.photos_per_class])

    def trial(self, labels: np.ndarray | None = None, max_photos: np.ndarray | None = None) -> Trial:
        """Build a trial.

        Args:
            labels: The label that each class is taught under, or UNTAUGHT. By default each class has its own. A label
                that several classes share has no text.
            max_photos: The largest number of photos to teach of each class.
        """
        if labels is None:
            labels = np.arange(self.size)
        if max_photos is None:
            max_photos = np.full(self.size, ALL)
        max_photos = np.where(labels == UNTAUGHT, 0, max_photos)
        taught_rows = [rows[:count] for rows, count in zip(self.teachable_rows, max_photos, strict=True)]
        validation = self._sample(self.validation_rows, labels)
        if UNTAUGHT in labels:
            embeddings = np.vstack([validation.embeddings, self.unrelated])
            validation = Sample(embeddings, np.append(validation.classes, np.full(len(self.unrelated), UNRELATED)))

        texts = np.zeros((labels.max() + 1, self.data.layout.text_width), np.float32)
        for label in range(len(texts)):
            classes = self.classes[labels == label]
            if len(classes) == 1:
                texts[label] = self.data.texts.embeddings[classes[0]]
        return Trial(self._sample(taught_rows, labels), self.data.texts._replace(embeddings=texts), validation)

    def first_third(self) -> np.ndarray:
        return np.arange(self.size) < round(self.size / 3)

    def labels_without_last_third(self) -> np.ndarray:
        return np.where(self.first_third()[::-1], UNTAUGHT, np.arange(self.size))

    def _sample(self, rows_per_class: list[np.ndarray], labels: np.ndarray) -> Sample:
        counts = [len(rows) for rows in rows_per_class]
        return Sample(self.data.photos.embeddings[np.concatenate(rows_per_class)], np.repeat(labels, counts))


# Situations


def every_class(draw: Draw) -> Trial:
    return draw.trial()


def a_third_with_one_photo(draw: Draw) -> Trial:
    return draw.trial(max_photos=np.where(draw.first_third(), 1, ALL))


def a_third_without_names(draw: Draw) -> Trial:
    trial = draw.trial()
    trial.texts.embeddings[draw.first_third()] = 0
    return trial


def a_third_with_one_photo_and_no_names(draw: Draw) -> Trial:
    trial = a_third_with_one_photo(draw)
    trial.texts.embeddings[draw.first_third()] = 0
    return trial


def one_stray_photo(draw: Draw) -> Trial:
    """Teach one photo of the first class as the only photo of the last class, and validate on the first class."""
    last = draw.size - 1
    trial = draw.trial(max_photos=np.where(np.arange(draw.size) == last, 0, ALL))
    labels = trial.taught.classes.copy()
    labels[0] = last
    validation = trial.validation.select(trial.validation.classes == 0)
    return replace(trial, taught=trial.taught._replace(classes=labels), validation=validation)


def a_third_with_swapped_names(draw: Draw) -> Trial:
    trial = draw.trial()
    texts = trial.texts.embeddings
    texts[draw.first_third()] = np.roll(texts[draw.first_third()], 1, axis=0)
    return trial


def a_third_untaught(draw: Draw) -> Trial:
    return draw.trial(draw.labels_without_last_third())


def a_third_untaught_without_calibration(draw: Draw) -> Trial:
    return replace(a_third_untaught(draw), is_calibrated=False)


def a_third_untaught_without_names(draw: Draw) -> Trial:
    trial = a_third_untaught(draw)
    trial.texts.embeddings[:] = 0
    return trial


def single_class(draw: Draw) -> Trial:
    return draw.trial(np.where(np.arange(draw.size) == 0, 0, UNTAUGHT))


def names_alone(draw: Draw) -> Trial:
    return draw.trial(draw.labels_without_last_third(), max_photos=np.zeros(draw.size, int))


def a_third_by_name(draw: Draw) -> Trial:
    return draw.trial(max_photos=np.where(draw.first_third(), 0, ALL))


def a_third_by_name_and_a_third_untaught(draw: Draw) -> Trial:
    return draw.trial(draw.labels_without_last_third(), max_photos=np.where(draw.first_third(), 0, ALL))


def two_mixed_classes(draw: Draw) -> Trial:
    return draw.trial(np.arange(draw.size) % 2)


def mixed_classes_of_eight(draw: Draw) -> Trial:
    return draw.trial(np.arange(draw.size) % max(2, draw.size // 8))


def half_as_one_class(draw: Draw, photos_of_one_other_class: int = ALL) -> Trial:
    labels = np.minimum(np.arange(draw.size), draw.size // 2)
    return draw.trial(labels, max_photos=np.where(labels == 0, photos_of_one_other_class, ALL))


def small_class_beside_all_others(draw: Draw, photos: int) -> Trial:
    is_other = np.arange(draw.size) > 0
    return draw.trial(is_other.astype(int), max_photos=np.where(is_other, ALL, photos))


def indistinguishable_classes(draw: Draw) -> Trial:
    """Give every photo one of two labels at random. The right confidence is then 50 %."""
    trial = two_mixed_classes(draw)
    taught = trial.taught._replace(classes=draw.rng.permutation(trial.taught.classes))
    validation = trial.validation._replace(classes=draw.rng.permutation(trial.validation.classes))
    return replace(trial, taught=taught, validation=validation)


def some_wrong_labels(draw: Draw) -> Trial:
    trial = draw.trial()
    labels = trial.taught.classes.copy()
    rows = draw.rng.choice(len(labels), round(WRONG_LABEL_SHARE * len(labels)), replace=False)
    labels[rows] = (labels[rows] + draw.rng.integers(1, draw.size, len(rows))) % draw.size
    return replace(trial, taught=trial.taught._replace(classes=labels), mislabelled_rows=rows)


@dataclass(frozen=True)
class Situation:
    build: Callable[[Draw], Trial]
    photos_per_class: int
    max_taught_photos: int = MAX_TAUGHT_PHOTOS
    needs_meaningful_names: bool = False
    teaches_similar_photos: bool = False
    """Whether each class is taught from one photo and its nearest neighbours, as if all were shots of one scene."""


SITUATIONS = {
    "1 photo": Situation(every_class, 1),
    "5 photos": Situation(every_class, 5),
    "all photos": Situation(every_class, ALL),
    "all photos and classes": Situation(every_class, ALL, max_taught_photos=2000),
    "uneven classes": Situation(a_third_with_one_photo, ALL),
    "small classes without names": Situation(a_third_with_one_photo_and_no_names, ALL),
    "a stray photo": Situation(one_stray_photo, ALL),
    "some names missing": Situation(a_third_without_names, 2),
    "some names swapped": Situation(a_third_with_swapped_names, 2),
    "unknowns, 1 photo": Situation(a_third_untaught, 1),
    "unknowns, 2 photos": Situation(a_third_untaught, 2),
    "unknowns, 5 photos": Situation(a_third_untaught, 5),
    "unknowns, all photos": Situation(a_third_untaught, ALL),
    "unknowns, similar photos": Situation(a_third_untaught, 5, teaches_similar_photos=True),
    "unknowns, uncalibrated": Situation(a_third_untaught_without_calibration, ALL),
    "unknowns, no names": Situation(a_third_untaught_without_names, 5),
    "single class, 1 photo": Situation(single_class, 1),
    "single class, 5 photos": Situation(single_class, 5),
    "names alone": Situation(names_alone, 5, needs_meaningful_names=True),
    "some by name, 1 photo": Situation(a_third_by_name, 1, needs_meaningful_names=True),
    "some by name, all photos": Situation(a_third_by_name, ALL, needs_meaningful_names=True),
    "some by name, unknowns": Situation(a_third_by_name_and_a_third_untaught, 5, needs_meaningful_names=True),
    "mixed classes": Situation(two_mixed_classes, ALL),
    "many mixed classes": Situation(mixed_classes_of_eight, ALL, max_taught_photos=2000),
    "half as one class": Situation(half_as_one_class, ALL),
    "half as one class, 1 photo": Situation(partial(half_as_one_class, photos_of_one_other_class=1), ALL),
    "1 photo beside many": Situation(partial(small_class_beside_all_others, photos=1), ALL),
    "5 photos beside many": Situation(partial(small_class_beside_all_others, photos=5), ALL),
    "random labels": Situation(indistinguishable_classes, 10),
    "wrong labels": Situation(some_wrong_labels, ALL),
    "wrong labels, many classes": Situation(some_wrong_labels, 10, max_taught_photos=2000),
}
PHOTOS = ["1 photo", "5 photos", "all photos"]
UNEVEN = ["uneven classes", "1 photo beside many", "5 photos beside many"]
BORROWERS = ["a stray photo", "small classes without names", "all photos", "half as one class", *UNEVEN]
UNKNOWNS = ["unknowns, 1 photo", "unknowns, 2 photos", "unknowns, 5 photos", "unknowns, all photos"]
SINGLE = ["single class, 1 photo", "single class, 5 photos"]
BY_NAME = ["some by name, 1 photo", "some by name, all photos", "some by name, unknowns"]
NAME_UNKNOWNS = ["names alone", "some by name, unknowns"]
THRESHOLD = [*UNKNOWNS, "unknowns, uncalibrated", "unknowns, no names"]
CALIBRATED_THRESHOLD = [*UNKNOWNS[1:], "unknowns, similar photos"]
WRONG_LABELS = ["wrong labels", "wrong labels, many classes"]
SPLIT = [
    "mixed classes",
    "many mixed classes",
    "half as one class",
    "half as one class, 1 photo",
    "1 photo beside many",
    "5 photos beside many",
]


# Terms


@dataclass(frozen=True)
class Term:
    """A term of the head: the measure and the situations that it exists for, and the values that switch it off."""

    measure: str
    situations: list[str]
    config: dict[str, object] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=dict)


TERMS = {
    "whitening": Term("accuracy", PHOTOS, {"min_shrinkage": 1e4}),
    "minimum shrinkage": Term("accuracy", ["all photos and classes"], {"min_shrinkage": 1e-3}),
    "less shrinkage with texts": Term("accuracy", PHOTOS, {"shrinkage_samples_per_dim_with_texts": 1}),
    "variance prior": Term("AUROC", UNKNOWNS, {"prior_variance_share": 0}),
    "single-class variance prior": Term("AUROC", SINGLE, {"single_class_variance_share": 0}),
    "minimum signal": Term("Brier score", ["random labels", *UNKNOWNS], {"min_signal_share": 0}),
    # A term of the logit scale is replaced by its typical value, so that the overall scale stays the same.
    "scale by class spacing": Term("Brier score", PHOTOS, {"spacing_exponent": 0, "log_scale_offset": 0.1}),
    "scale by agreement": Term("Brier score", PHOTOS, {"log_scale_per_agreement": 0, "log_scale_offset": 0.15}),
    "scale by photo count": Term("Brier score", PHOTOS, {"log_scale_per_inverse_count": 0, "log_scale_offset": -0.1}),
    "class size correction": Term("accuracy", UNEVEN, {"class_size_correction": False}),
    "lone_cost": Term("Brier score", UNEVEN, settings={"lone_cost": 0}),
    "name prior": Term("accuracy", PHOTOS, {"name_weight": 0}),
    "name weight decay": Term("accuracy", [*PHOTOS, "uneven classes"], {"name_weight_decay": 0}),
    "name borrowing": Term("accuracy", ["some names missing", "some names swapped"], {"own_name_bonus": 1e3}),
    "limit on borrowed names": Term("accuracy", BORROWERS, {"limit_borrowed_names": False}),
    "name offset by agreement": Term("accuracy", UNEVEN, {"name_offset_per_agreement": 0}),
    "name offset by fit": Term("accuracy", [*PHOTOS, "some names missing"], {"name_offset_per_fit": 0}),
    "novelty from distance": Term("AUROC", UNKNOWNS, {"distance_weight": 0}),
    "novelty from cosine": Term("AUROC", UNKNOWNS, {"max_cosine_deviation": 0}),
    "novelty from names": Term("AUROC", UNKNOWNS, {"name_novelty_weight": 0}),
    "cap on the cosine term": Term("unrelated caught", UNKNOWNS, {"max_cosine_deviation": math.inf}),
    "measured cosine deviation": Term("untaught caught", THRESHOLD, {"prior_cosine_photos": 1e9}),
    "threshold margins": Term("false alarms", THRESHOLD, {"threshold_deviations": 0}),
    "minimum threshold": Term("false alarms", THRESHOLD, {"min_threshold": 0}),
    "lead of classes with photos": Term("accuracy", BY_NAME, {"photo_class_lead": 0}),
    "minimum bonus": Term("accuracy", BY_NAME, {"min_photo_class_bonus": -math.inf}),
    "novelty penalty": Term("accuracy", BY_NAME, {"novelty_penalty": 0}),
    "gate on the novelty penalty": Term("Brier score", BY_NAME, {"gate_novelty_penalty": False}),
    "minimum name cosine": Term("unrelated caught", NAME_UNKNOWNS, {"min_name_cosine": -1}),
    "name cosine above taught photos": Term("untaught caught", NAME_UNKNOWNS, {"name_cosine_margin": -1}),
    "splitting for a gain": Term("accuracy", SPLIT, {"min_split_gain": math.inf}),
    "splitting dominant classes": Term("accuracy", SPLIT, {"min_dominant_class_photos": math.inf}),
    "greedy k-means++": Term("accuracy", SPLIT, {"kmeans_seed_trials": 1}),
    "minimum subcluster size": Term("accuracy", SPLIT, {"min_subcluster_photos": 1}),
    "penalty on many subclusters": Term("accuracy", SPLIT, {"free_subclusters": math.inf}),
    "threshold calibration": Term("false alarms", CALIBRATED_THRESHOLD, {"threshold_prior_photos": 1e9}),
    "threshold prior": Term("untaught caught", CALIBRATED_THRESHOLD, {"threshold_prior_photos": 0}),
    "limit on lowering the threshold": Term("false alarms", CALIBRATED_THRESHOLD, {"min_threshold_shift": -math.inf}),
    "logit scale calibration": Term("Brier score", [*PHOTOS, "random labels"], {"logit_scales": (1,)}),
    "logit scale penalty": Term("Brier score", [*PHOTOS, "some names missing"], {"logit_scale_penalty": 0}),
    "stricter suspects": Term("F1 of suspects", WRONG_LABELS, {"max_suspect_share_per_rival": 1e9}),
}


@dataclass(frozen=True)
class Effect:
    """What a term changes in one measure of one situation, in points."""

    situation: str
    measure: str
    gain: float
    standard_error: float

    @property
    def is_clear(self) -> bool:
        return abs(self.gain) > max(MIN_EFFECT, MIN_STANDARD_ERRORS * self.standard_error)

    def __str__(self) -> str:
        return f"{self.gain:+.2f} ± {self.standard_error:.2f} {self.measure} ({self.situation})"


def trials_of(situation: Situation, data_sets: list[DataSet], draw_number: int) -> list[Trial]:
    """Return one trial for each data set that suits the situation."""
    trials = []
    for position, data in enumerate(data_sets):
        if situation.needs_meaningful_names and not data.has_meaningful_names:
            continue
        rng = np.random.default_rng([draw_number, position])
        others = [rng.choice(other.photos.embeddings, UNRELATED_PHOTOS) for other in data_sets if other is not data]
        unrelated = np.vstack([data.photos.embeddings[:0], *others])
        draw = Draw(data, unrelated, situation, rng)
        trials.append(situation.build(draw).compressed())
    return trials


def mean_measures(trials: list[Trial], without: Term | None = None) -> dict[str, float]:
    """Return each measure in points, as the mean over the trials."""
    config = HeadConfig()
    settings = RECIPE.head
    if without:
        config = replace(config, **without.config)
        settings = settings.model_copy(update=without.settings)
    results = [trial.measure(config, settings) for trial in trials]
    return {name: 100 * np.mean([result[name] for result in results]) for name in results[0]}


def ablate(terms: dict[str, Term], data_sets: list[DataSet], draws: int) -> dict[str, list[Effect]]:
    gains = defaultdict(list)
    for situation_name, situation in SITUATIONS.items():
        relevant = {name: term for name, term in terms.items() if situation_name in term.situations}
        if not relevant:
            continue
        for draw_number in range(draws):
            trials = trials_of(situation, data_sets, draw_number)
            if not trials:
                break
            full = mean_measures(trials)
            for term_name, term in relevant.items():
                for measure, value in mean_measures(trials, without=term).items():
                    gains[term_name, situation_name, measure].append(full[measure] - value)

    effects = {name: [] for name in terms}
    for (term_name, situation_name, measure), values in gains.items():
        standard_error = np.std(values, ddof=1) / math.sqrt(len(values))
        effects[term_name].append(Effect(situation_name, measure, np.mean(values), standard_error))
    return effects


def print_table(effects: dict[str, list[Effect]]) -> None:
    """Print each term's largest gain in its own measure, and its largest clear loss in any measure."""
    print("| Term | Largest gain | Largest loss |")
    print("|---|---|---|")
    for name, term_effects in effects.items():
        intended = [effect for effect in term_effects if effect.measure == TERMS[name].measure]
        best = max(intended, key=lambda effect: (effect.is_clear and effect.gain > 0, effect.gain))
        gain = str(best) if best.is_clear and best.gain > 0 else f"not measurable: {best}"
        losses = [effect for effect in term_effects if effect.is_clear and effect.gain < 0]
        loss = min(losses, key=lambda effect: effect.gain, default="")
        print(f"| {name} | {gain} | {loss} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+", help="folders with train/")
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings for later runs")
    parser.add_argument("--draws", type=int, default=30, help="the number of random draws, at least 2")
    parser.add_argument("--only", nargs="+", choices=TERMS, default=list(TERMS), metavar="TERM")
    parser.add_argument("--all-effects", action="store_true", help="also list every effect that was measured")
    arguments = parser.parse_args()
    if arguments.draws < 2:
        parser.error("a standard error needs --draws of at least 2")

    model = Classifier(precision="float32", progress=True)
    with cache_embeddings(arguments.cache):
        data_sets = [embed_data_set(open_labelled(folder / "train"), model) for folder in arguments.data]
    with threadpool_limits(1):
        effects = ablate({name: TERMS[name] for name in arguments.only}, data_sets, arguments.draws)
    print_table(effects)
    if arguments.all_effects:
        for name, term_effects in effects.items():
            print(f"\n{name}", *term_effects, sep="\n  ")


if __name__ == "__main__":
    main()

"""Suggesting the unlabelled photos that are most worth labelling.

The best photos to label are typical ones, spread over everything that occurs. The most novel or most doubtful photos
are a poor choice, because they tend to be oddities, or many shots of one scene.
"""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from evergrow.data.images.batches import Images
from evergrow.data.images.inputs import ImageSource
from evergrow.errors import DataError, ImageError, SettingsError, as_option
from evergrow.heads.arrays import Indices, Rows, evenly_spaced, squared_lengths
from evergrow.heads.base import Sample
from evergrow.heads.clustering import kmeans
from evergrow.model.loaded import LoadedModel
from evergrow.model.photos import hashes_of
from evergrow.model.scoring import PredictionOptions, predict_embeddings
from evergrow.results import Prediction
from evergrow.utils.reporting import Progress, warn

MAX_SUGGESTIONS = 1000
MAX_CANDIDATES = 3000
"""If there are more photos than this, an evenly spaced sample of them is used."""


class Suggestion(NamedTuple):
    photo: ImageSource
    prediction: Prediction


def check_count(count: object) -> None:
    if not (isinstance(count, Integral) and 1 <= int(count) <= MAX_SUGGESTIONS):
        raise SettingsError(
            f"{as_option('count')} cannot be {count!r}. Use a whole number from 1 to {MAX_SUGGESTIONS:,}."
        )


def suggest(model: LoadedModel, photos: Images, count: int, progress: Progress) -> list[Suggestion]:
    """Implement `Classifier.suggest`. Each photo that cannot be read causes a warning."""
    errors: list[ImageError] = []
    candidates = _new_photos(model, photos, errors)
    readable = []
    embeddings = []
    blank = []
    for batch in model.encoder.batches(candidates, progress, "Encoding"):
        errors += batch.errors.values()
        readable += [candidates[index] for index in batch.indices]
        embeddings += list(batch.embeddings)
        blank += list(batch.blank)
    for error in errors:
        warn("%s", error)
    if len(errors) == len(photos):
        raise DataError("None of the photos can be read.")
    if not readable:
        raise DataError("The model has learned all of these photos already. Pass photos that are new to it.")

    all_embeddings = np.stack(embeddings)
    rows = most_representative(all_embeddings, count)
    chosen = [readable[row] for row in rows]
    results = predict_embeddings(model, all_embeddings[rows], np.array(blank)[rows], chosen, PredictionOptions())
    return [Suggestion(result.source, result.predictions[0]) for result in results]


def most_representative(embeddings: Rows, count: int) -> Indices:
    """Divide photos into `count` clusters, and return the row of the most central photo of each.

    The photo of the largest cluster comes first. There are fewer rows only if there are fewer distinct embeddings.
    """
    clusters = kmeans(embeddings, min(count, len(embeddings)))
    groups = Sample(embeddings, clusters).by_class()
    distances = squared_lengths(embeddings - groups.means[clusters])[:, 0]
    rows = [np.where(clusters == cluster, distances, np.inf).argmin() for cluster in groups.classes]
    return np.array(rows)[np.argsort(-groups.counts, kind="stable")]


def _new_photos(model: LoadedModel, photos: Images, errors: list[ImageError]) -> list[ImageSource]:
    """Return the photos to consider: none that the model has learned, and only one of each set of identical files."""
    hashes = hashes_of(photos, errors)
    learned = model.learned_photos.classes_of(hashes)
    first_indices: dict[int, int] = {}
    for index, photo_hash in enumerate(hashes):
        if photo_hash is not None and photo_hash not in learned:
            first_indices.setdefault(photo_hash, index)
    return [photos[index] for index in evenly_spaced(list(first_indices.values()), MAX_CANDIDATES)]

"""Teaching a new model the photos of an old one, under the labels that they have in the old one now."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evergrow.data.formats.document import Choices
from evergrow.data.labelled import LabelledImages
from evergrow.errors import NeedsPhotosError, counted, first_few
from evergrow.model import edits
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.draft import Draft
from evergrow.model.learning import learn, with_validation
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import Model
from evergrow.model.opening import new_model
from evergrow.model.photo_search import find_photos
from evergrow.model.photos import with_found_boxes
from evergrow.recipes.recipe import Recipe
from evergrow.results import Review
from evergrow.storage.example_chunks import PHOTO
from evergrow.utils.reporting import Progress, warn


class Rebuilt(NamedTuple):
    """A new model, and the reviews of the new and the old model on the same photos."""

    model: LoadedModel
    review: Review
    old_review: Review


def rebuild(old: LoadedModel, data: Any, choices: Choices, recipe: Recipe, progress: Progress) -> Rebuilt:
    """Learn those of the old model's photos that `data` holds. If the embeddings are the same, they are reused."""
    images, hashes = _relabelled_photos(old.model, data, choices)
    empty = new_model(recipe, BackboneLoader(recipe, old.loader.hardware, progress))
    if old.search and not empty.can_locate:
        warn("A model of the recipe %s cannot locate, so the new model only classifies.", recipe.name)
    # A model that cannot locate will be shown whole photos, so it must learn whole photos too.
    found_boxes = old.examples.found_boxes if empty.can_locate else {}
    boxes = {index: found_boxes[photo] for index, photo in enumerate(hashes) if photo in found_boxes}
    model, review = learn(empty, with_found_boxes(images, boxes), recipe, progress, cache=old.cached_embedding)
    model = _with_named_classes(model, old.model, images.classes)
    model = _with_records(model, old.model)
    return Rebuilt(model, review, _review_on(old.model, images, hashes))


def _relabelled_photos(model: Model, data: Any, choices: Choices) -> tuple[LabelledImages, list[int]]:
    """Return those of the model's photos that `data` holds, with the model's labels, and their hashes."""
    found = find_photos(model, data, choices)
    keys = model.learned_photos.keys.tolist()
    pairs = [(photo, class_id) for photo, class_id, _ in keys if photo in found.index_by_photo]
    counts = Counter(class_id for _, class_id in pairs)
    missing = {row.name: row.images - counts[row.id] for row in model.classes.rows if row.images > counts[row.id]}
    if missing:
        warn(
            "%s lacks %s that the model has learned, from the classes %s. The new model will not have them.",
            found.images.origin,
            counted(sum(missing.values()), "photo"),
            first_few(list(missing)),
        )

    class_rows = [row for row in model.classes.rows if counts[row.id]]
    label_by_id = {row.id: label for label, row in enumerate(class_rows)}
    indices = [found.index_by_photo[photo] for photo, _ in pairs]
    images = LabelledImages.of(
        found.images.origin,
        [row.name for row in class_rows],
        [label_by_id[class_id] for _, class_id in pairs],
        lambda row: found.images[indices[row]],
    )
    return images, [photo for photo, _ in pairs]


def _with_named_classes(model: LoadedModel, old: Model, learned_names: Sequence[str]) -> LoadedModel:
    """Add the old model's classes that have only a name, and the descriptions of the others."""
    for row in old.classes.rows:
        has_photos = row.name in learned_names
        if not row.by_name or (has_photos and not row.looks_like):
            continue
        try:
            model = edits.add(model, [row.name], row.looks_like)
        except NeedsPhotosError as error:
            if not has_photos:
                warn("The new model does not have the class %s. %s", row.name, error)
    return model


def _with_records(model: LoadedModel, old: Model) -> LoadedModel:
    """Carry over what does not depend on the classifier's backbone.

    The former names, the merges and the corrections are needed when an old folder is learned again. The locators have
    a backbone of their own, so they stay valid.
    """
    draft = Draft(model)
    draft.classes = draft.classes.with_changes(
        {row.name: {"former_names": row.former_names} for row in old.classes.rows}
    )
    draft.corrections = old.corrections
    draft.examples = draft.examples.with_merged_from(old.examples.merged_from)
    if model.can_locate:
        draft.examples = draft.examples.with_found_boxes(old.examples.found_boxes)
        draft.locators = old.locators
        draft.classes = draft.classes.with_changes({row.name: {"is_normal": row.is_normal} for row in old.classes.rows})
    return draft.finish(None)


def _review_on(model: Model, images: LabelledImages, hashes: Sequence[int]) -> Review:
    """Validate a model on some of its photos, if it has an example of every one of them."""
    review = Review(images=len(images))
    rows = np.flatnonzero(np.isin(model.examples.keys[:, PHOTO], hashes))
    leave_one_out = model.leave_one_out()
    if not leave_one_out or len(rows) != len(hashes):
        return review
    validation = leave_one_out.check(rows)
    if validation:
        validation = validation._replace(rows=np.searchsorted(rows, validation.rows))
    return with_validation(review, validation, images, model)

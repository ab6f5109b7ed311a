"""Having another model learn a model's photos, under their corrected labels."""

from collections import Counter
from typing import Any

import numpy as np

from evergrow.data.labelled import LabelledImages
from evergrow.errors import NeedsPhotosError, counted, some
from evergrow.model import corrections
from evergrow.model.draft import Draft
from evergrow.model.finding import photos_in
from evergrow.model.learning import learn
from evergrow.model.leave_one_out import Check
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import Model
from evergrow.recipes.recipe import Recipe
from evergrow.results import Review
from evergrow.storage.examples import PHOTO
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress


def photos_of(model: Model, data: Any, columns: Any) -> tuple[LabelledImages, list[int]]:
    """Give those of the model's photos that `data` holds, with their hashes. Its own labels play no part."""
    found, places = photos_in(model, data, columns)
    keys = [(photo, id_) for photo, id_, _ in model.examples.keys.tolist() if photo in places]
    counts = Counter(id_ for _, id_ in keys)
    if short := {row.name: lack for row in model.classes.rows if (lack := row.images - counts[row.id])}:
        lacking = counted(sum(short.values()), "photo")
        warn(
            "%s lacks %s of the model's, which the new one goes without: of %s.", found.origin, lacking, some([*short])
        )
    labels = {row.id: row.name for row in model.classes.rows if row.id in counts}
    indices = {id_: index for index, id_ in enumerate(labels)}
    sources = [places[photo] for photo, _ in keys]
    images = LabelledImages.of(
        found.origin, list(labels.values()), [indices[id_] for _, id_ in keys], lambda row: found[sources[row]]
    )
    return images, [photo for photo, _ in keys]


def checked(model: Model, photos: list[int]) -> Check | None:
    """Leave out each of these photos in turn, where the model has an example of every one."""
    rows = np.flatnonzero(np.isin(model.examples.keys[: len(model.examples), PHOTO], photos))
    check = checker.check(rows) if len(rows) == len(photos) and (checker := model.checker()) else None
    return check and check._replace(rows=np.searchsorted(rows, check.rows))


def rebuilt(old: LoadedModel, images: LabelledImages, recipe: Recipe, progress: Progress) -> tuple[LoadedModel, Review]:
    """The new model also has the classes that came by name, and knows what was corrected."""
    empty = LoadedModel.new(recipe, old.loader.hardware, progress)
    new, review = learn(empty, images, None, False, recipe, progress, earlier=old)
    for row in (row for row in old.classes.rows if row.by_name and (row.looks_like or row.name not in images.classes)):
        try:
            new = corrections.add(new, [row.name], row.looks_like)
        except NeedsPhotosError as error:
            if row.name not in images.classes:
                warn("The new model goes without %s. %s", row.name, error)
    draft = Draft(new)
    fields = {row.name: row.model_dump(include={"former_names"}) for row in old.classes.rows}
    draft.classes, draft.corrected = draft.classes.changed(fields), old.model.corrected
    draft.examples = draft.examples.with_merged_from(old.examples.merged_from)
    return draft.finish(None), review

"""Finding a model's photos again, so that another model can learn them under their corrected labels."""

from collections import Counter
from pathlib import Path
from typing import Any

from evergrow.data.images.decode import path_of
from evergrow.data.labelled import LabelledImages
from evergrow.data.sources.folders import images_under
from evergrow.data.sources.opening import open_labelled
from evergrow.data.sources.unlabelled import all_of
from evergrow.errors import DataError, NeedsPhotosError, counted, some
from evergrow.model import corrections
from evergrow.model.draft import Draft
from evergrow.model.examples import hashes_of
from evergrow.model.learning import learn
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import Model
from evergrow.model.review import Check, left_out
from evergrow.recipes.recipe import Recipe
from evergrow.results import Review
from evergrow.storage.examples import PHOTO, ExampleRows
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress


def photos_of(model: Model, data: Any, columns: Any) -> tuple[LabelledImages, list[int]]:
    """Give those of the model's photos that `data` holds, with their hashes. Its own labels play no part."""
    is_folder = (path := path_of(data)) and Path(path).is_dir() and any(images_under(Path(path)))
    found = all_of(data, "any") if is_folder else open_labelled(data, expected=model.classes.indices, columns=columns)
    places = {photo: index for index, photo in enumerate(hashes_of(found))}
    keys = [(photo, id_) for photo, id_, _ in model.examples.keys.tolist() if photo in places]
    if not keys:
        hint = " Give the very files." if len(model.examples.keys) else corrections.NO_RECORD
        raise DataError(f"{found.origin} holds none of the photos that the model has on record.{hint}")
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


def checked(loaded: LoadedModel, images: LabelledImages, photos: list[int]) -> Check | None:
    """Leave out each of these photos in turn, where the model has an example of every one."""
    head, parts = loaded.model.head, loaded.examples.without(PHOTO, photos)[1]
    if not (head and head.measures_spread and sum(len(part.keys) for part in parts) == len(photos)):
        return None
    rows = ExampleRows.joined(parts)
    return left_out(head, loaded.scorer, Draft(loaded).sample(rows.keys, rows.features), images)


def rebuilt(old: LoadedModel, images: LabelledImages, recipe: Recipe, progress: Progress) -> tuple[LoadedModel, Review]:
    """The new model also has the classes that came by name, and knows what was corrected."""
    new, review = learn(LoadedModel.new(recipe, old.loader.hardware, progress), images, None, False, recipe, progress)
    for row in (row for row in old.classes.rows if row.by_name and (row.looks_like or row.name not in images.classes)):
        try:
            new = corrections.add(new, [row.name], row.looks_like)
        except NeedsPhotosError as error:
            if row.name not in images.classes:
                warn("The new model goes without %s. %s", row.name, error)
    draft = Draft(new)
    fields = {row.name: row.model_dump(include={"former_names"}) for row in old.classes.rows}
    draft.classes, draft.corrected = draft.classes.changed(fields), old.model.corrected
    return draft.finish(None), review

"""Adding the classes and photos of another model with the same embeddings. That needs no photos."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from evergrow.errors import DataError, ModelError, as_option, counted, first_few
from evergrow.heads.arrays import Indices, Rows
from evergrow.model.classes import ClassTable
from evergrow.model.draft import Draft
from evergrow.model.loaded import LoadedModel
from evergrow.model.photos import PhotoHash
from evergrow.storage.example_chunks import CLASS, PHOTO
from evergrow.storage.schema import Change
from evergrow.utils.reporting import warn


def combine(model: LoadedModel, other: LoadedModel) -> LoadedModel:
    """Return `model` with what `other` knows. A photo that both have counts once, and keeps its class in `model`."""
    _check_compatible(model, other)
    model.recipe.check_classes(other.classes.names, model.classes.indices)
    incoming = _without_shared_photos(other, model)
    locators = model.model.locators.joined(other.model.locators)
    adds_photos_or_classes = any(row.images or row.name not in model.classes.indices for row in incoming.classes.rows)
    if not adds_photos_or_classes and locators.record() == model.model.locators.record():
        return model

    names = incoming.classes.names
    counts = [row.images for row in incoming.classes.rows]
    draft = Draft(model)
    draft.add_classes(names, counts)
    draft.classes = _with_fields_of(incoming.classes, draft.classes, known=model.classes)
    draft.head.absorb(incoming.head, draft.classes.indices_of(names))

    new_ids = {row.id: draft.classes[row.name].id for row in incoming.classes.rows}
    for chunk in incoming.examples.chunks:
        rows = chunk.rows()
        draft.examples = draft.examples.with_rows(rows._replace(keys=_renumbered(rows.keys, new_ids)))
    draft.examples = draft.examples.with_merged_from(incoming.examples.merged_from)
    draft.examples = draft.examples.with_found_boxes(incoming.examples.found_boxes)
    draft.locators = locators
    normal_names = [row.name for row in other.classes.rows if row.is_normal]
    draft.classes = draft.classes.with_changes({name: {"is_normal": True} for name in normal_names})
    draft.base = draft.base.with_photos(_renumbered(incoming.base.keys, new_ids))
    draft.corrections = draft.corrections.joined(incoming.corrections)
    return draft.finish(Change(kind="combine", classes=list(new_ids.values()), images=counts))


def _check_compatible(model: LoadedModel, other: LoadedModel) -> None:
    model.model.require_learned()
    other.model.require_learned()
    model.recipe.check_revisable("Other models cannot be combined with")
    other.recipe.check_revisable("Other models cannot be combined with")
    facts = model.embedding_facts() | {"heads": model.recipe.model.head}
    other_facts = other.embedding_facts() | {"heads": other.recipe.model.head}
    for fact, value in facts.items():
        if value != other_facts.get(fact):
            raise ModelError(
                f"{other.model.place} cannot be combined with this model, since the two have different {fact}. "
                f"Use rebuild to learn one of them again from its photos, and give it the other's "
                f"{as_option('recipe')}, backbone and settings."
            )
    backbones = [side.model.locators.backbone for side in (model, other)]
    if len({backbone.fingerprint for backbone in backbones if backbone}) > 1:
        raise ModelError(
            f"{other.model.place} cannot be combined with this model, since the two locate with different backbones. "
            f"Learn one of them again from its photos, with the other's {as_option('locator')}."
        )


def _without_shared_photos(other: LoadedModel, model: LoadedModel) -> Draft:
    """Return a draft of `other` without the photos that `model` has too."""
    shared = model.learned_photos.classes_of(other.learned_photos.keys[:, PHOTO].tolist())
    unrecorded = sum(side.classes.images - len(side.learned_photos) for side in (model, other))
    if unrecorded:
        warn("%s are not on record, so any that both models learned count twice.", counted(unrecorded, "photo"))
    _warn_of_disagreements(model, other, shared)

    def embeddings_from_examples(photos: Sequence[int]) -> Rows:
        """Where `other` has a shared photo only in its base statistics, the example in `model` stands in for it."""
        rows_by_photo = model.examples.rows_by_photo
        if not rows_by_photo.keys() >= set(photos):
            raise DataError(
                "The two models share photos that neither keeps an example of, so those cannot be counted once. "
                "Use rebuild to learn one of them again from its photos."
            )
        return model.examples.embeddings(np.array([rows_by_photo[photo] for photo in photos]))

    draft = Draft(other)
    draft.remove_photos(shared, embeddings_from_examples)
    return draft


def _warn_of_disagreements(model: LoadedModel, other: LoadedModel, shared: Mapping[PhotoHash, list[int]]) -> None:
    """Warn of shared photos that have another class in `other`. `shared` has their class ids in `model`."""
    disagreements = Counter[str]()
    for photo, other_ids in other.learned_photos.classes_of(shared).items():
        names_here = [model.classes.by_id[class_id].name for class_id in shared[photo]]
        names_there = {other.classes.by_id[class_id].name for class_id in other_ids}
        for name in names_there.difference(names_here):
            disagreements[f"{names_here[0]} here and {name} there"] += 1
    if disagreements:
        photos = counted(disagreements.total(), "photo")
        cases = [f"{count:,} {case}" for case, count in disagreements.items()]
        warn("The two models disagree on %s (%s). Each keeps the class that it has here.", photos, first_few(cases))


def _with_fields_of(incoming: ClassTable, classes: ClassTable, known: ClassTable) -> ClassTable:
    """Add up the validation counts of both tables. A class that is not `known` also brings its other fields."""
    changes = {}
    for row in incoming.rows:
        existing = classes[row.name]
        fields = {
            "checked": existing.checked + row.checked,
            "right": existing.right + row.right,
            "never_blank": existing.never_blank and row.never_blank,
        }
        if row.name not in known.indices:
            fields |= row.model_dump(include={"by_name", "looks_like", "former_names", "never_blank"})
        changes[row.name] = fields
    return classes.with_changes(changes)


def _renumbered(keys: Indices, new_ids: Mapping[int, int]) -> Indices:
    keys = keys.copy()
    keys[:, CLASS] = [new_ids[class_id] for class_id in keys[:, CLASS].tolist()]
    return keys

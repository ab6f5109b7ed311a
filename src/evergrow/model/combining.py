"""Adding what another model on the same features knows, with no photos."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from evergrow.errors import DataError, ModelError, counted, option, some
from evergrow.heads.arrays import Indices, Rows
from evergrow.model.draft import Draft
from evergrow.model.loaded import LoadedModel
from evergrow.storage.examples import CLASS, PHOTO, ExampleRows
from evergrow.storage.records import Change
from evergrow.utils.notices import warn


def combine(loaded: LoadedModel, other: LoadedModel) -> LoadedModel:
    """A photo that both have counts once, and keeps the class that it has in `loaded`."""
    _refuse_unlike(loaded, other)
    loaded.recipe.check_classes(other.classes.names, loaded.classes.indices)
    theirs = _without_shared(loaded, other)
    rows, draft = theirs.classes.rows, Draft(loaded)
    if not any(row.images or row.name not in loaded.classes.indices for row in rows):
        return loaded
    draft.add_classes(names := theirs.classes.names, counts := [row.images for row in rows])
    fields = {}
    for row in rows:
        own = draft.classes[row.name]
        fields[row.name] = {"checked": own.checked + row.checked, "right": own.right + row.right}
        fields[row.name]["never_blank"] = own.never_blank and row.never_blank
        if row.name not in loaded.classes.indices:
            fields[row.name] |= row.model_dump(include={"by_name", "looks_like", "former_names", "never_blank"})
    draft.classes = draft.classes.changed(fields)
    draft.head.absorb(theirs.head, draft.classes.indices_of(names))
    ids = {row.id: draft.classes[row.name].id for row in rows}

    def renumbered(keys: Indices) -> Indices:
        (keys := keys.copy())[:, CLASS] = [ids[id_] for id_ in keys[:, CLASS].tolist()]
        return keys

    for examples in (chunk.rows() for chunk in theirs.examples.chunks):
        draft.examples = draft.examples.with_rows(examples._replace(keys=renumbered(examples.keys)))
    draft.examples = draft.examples.with_featureless(renumbered(theirs.examples.featureless))
    draft.examples = draft.examples.with_merged_from(theirs.examples.merged_from)
    draft.corrected = draft.corrected.joined(theirs.corrected)
    return draft.finish(Change(kind="combine", classes=list(ids.values()), images=counts))


def _refuse_unlike(loaded: LoadedModel, other: LoadedModel) -> None:
    _ = loaded.state, other.state  # a model that has learned nothing says that first
    for each in loaded, other:
        each.recipe.check_revisable("Other models cannot be combined with")
    own, theirs = (each.embedding_facts() | {"heads": each.recipe.model.head} for each in (loaded, other))
    if causes := [fact for fact in own if own[fact] != theirs.get(fact)]:
        raise ModelError(
            f"{other.model.place} cannot be combined with this model, since the two have different {causes[0]}. "
            f"Use rebuild to learn one of them anew from its photos, and give it the other's {option('recipe')}, "
            "backbone and settings."
        )


def _without_shared(loaded: LoadedModel, other: LoadedModel) -> Draft:
    own = loaded.examples.classes_of(other.examples.keys[:, PHOTO].tolist())
    if unrecorded := sum(each.classes.images - len(each.examples.keys) for each in (loaded, other)):
        warn("%s are not on record, so any that both models learned count twice.", counted(unrecorded, "photo"))
    disputed = Counter[str]()
    for photo, ids in other.examples.classes_of(own).items():
        here = [loaded.classes.by_id[id_].name for id_ in own[photo]]
        for name in {other.classes.by_id[id_].name for id_ in ids}.difference(here):
            disputed[f"{here[0]} here and {name} there"] += 1
    if disputed:
        pairs = [f"{count:,} {pair}" for pair, count in disputed.items()]
        photos = counted(disputed.total(), "photo")
        warn("The two models disagree on %s (%s). Each keeps the class that it has here.", photos, some(pairs))

    def embeddings_of(photos: Sequence[int]) -> Rows:
        parts = loaded.examples.without(PHOTO, photos)[1]
        rows = ExampleRows.joined(parts) if parts else None
        found = dict(zip(rows.keys[:, PHOTO].tolist(), rows.embeddings, strict=True)) if rows else {}
        if set(photos) - found.keys():
            raise DataError(
                "The two models share photos that neither keeps an example of, so those cannot be counted once. "
                "Use rebuild to learn one of them anew from its photos."
            )
        return np.stack([found[photo] for photo in photos]).astype(np.float32)

    (theirs := Draft(other)).take_out(own, embeddings_of)
    return theirs

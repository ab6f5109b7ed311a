"""The changes to classes that need no photos: adding by name, renaming, merging and removing.

Each function returns the new model, or the same model if there is nothing to change.
"""

from collections.abc import Sequence

from evergrow.data.class_names import require_distinct
from evergrow.encoders.names import words_for
from evergrow.errors import DataError, NeedsPhotosError, SettingsError, as_option, first_few
from evergrow.model.draft import Draft
from evergrow.model.loaded import LoadedModel
from evergrow.storage.schema import Change
from evergrow.utils.reporting import warn


def add(model: LoadedModel, names: Sequence[str], looks_like: str | None) -> LoadedModel:
    """Add classes by name alone.

    Args:
        looks_like: A description that is embedded in place of the name. The class may then be a known one, and an
            empty text removes its description.
    """
    model.recipe.check_can_add_by_name()
    model.recipe.check_classes(names, model.classes.indices)
    if looks_like == "":
        return _remove_description(model, names[0])
    if not looks_like:
        names = _new_meaningful_names(model, names)
        if not names:
            return model

    words = [looks_like or words_for(name) for name in names]
    texts = model.embed_texts(words, may_cut=not looks_like, with_blank=True)
    if not texts:
        raise NeedsPhotosError(
            f"The backbone {model.recipe.model.backbone} has no text tower, so it cannot know a class by name alone. "
            "Teach the class with photos, or start a model on the default backbone."
        )
    draft = Draft(model)
    draft.add_classes(names, [0] * len(names))
    draft.classes = draft.classes.with_changes({name: {"by_name": True, "looks_like": looks_like} for name in names})
    draft.head.set_texts(draft.classes.indices_of(names), texts)
    return draft.finish(Change(kind="add", classes=[draft.classes[name].id for name in names]))


def rename(model: LoadedModel, old: str, new: str) -> LoadedModel:
    model.classes.require([old])
    if new == old:
        return model
    if new in model.classes.indices:
        raise DataError(f"The model has a class named {new} already. If the two are one, merge {old} into it.")
    require_distinct([new], model.classes.indices.keys() - {old})
    draft = Draft(model)
    draft.classes = draft.classes.joined([old], new)
    _embed_new_name(model, draft, new)
    return draft.finish(Change(kind="rename", classes=[draft.classes[new].id]))


def merge(model: LoadedModel, names: Sequence[str], into: str) -> LoadedModel:
    """Make one class of several. `into` is one of them, another class, or a new name."""
    classes = model.classes
    classes.require(names)
    model.recipe.check_revisable("Classes cannot be merged in")
    # The first of these keeps its place and its id.
    merged = list(dict.fromkeys([into, *names] if into in classes.indices else names))
    if len(merged) < 2:
        raise SettingsError(f"There is nothing to merge {merged[0]} with. Name two classes, or use rename.")
    require_distinct([into], classes.indices.keys() - set(names))
    draft = Draft(model)
    draft.merge_classes(merged, into)
    if into != merged[0]:
        _embed_new_name(model, draft, into)
    return draft.finish(Change(kind="merge", classes=[classes[name].id for name in merged]))


def remove(model: LoadedModel, names: Sequence[str]) -> LoadedModel:
    model.model.require_learned()
    model.recipe.check_revisable("A class cannot be removed from")
    draft = Draft(model)
    removed_keys = draft.remove_classes(names)
    draft.corrections = draft.corrections.with_photos(removed_keys, model.classes)
    return draft.finish(Change(kind="remove", classes=[model.classes[name].id for name in names]))


def _new_meaningful_names(model: LoadedModel, names: Sequence[str]) -> list[str]:
    """Return the names that are not classes yet. Warn of the others, and refuse a name that is only a code."""
    if known := [name for name in names if name in model.classes.indices]:
        warn("The model knows %s already.", first_few(known))
    new_names = [name for name in names if name not in model.classes.indices]
    if codes := [name for name in new_names if not words_for(name)]:
        raise NeedsPhotosError(
            f"{first_few(codes)} means nothing as a name. Say what it looks like with {as_option('looks_like')}, "
            "or give it photos."
        )
    return new_names


def _remove_description(model: LoadedModel, name: str) -> LoadedModel:
    model.classes.require([name])
    row = model.classes[name]
    if not row.looks_like:
        return model
    is_meaningful = bool(words_for(name))
    if not (row.images or is_meaningful):
        raise NeedsPhotosError(f"{name} means nothing as a name, so it needs its description until it has photos.")
    draft = Draft(model)
    draft.classes = draft.classes.with_changes({name: {"by_name": is_meaningful, "looks_like": None}})
    _embed_new_name(model, draft, name)
    return draft.finish(Change(kind="add", classes=[row.id]))


def _embed_new_name(model: LoadedModel, draft: Draft, name: str) -> None:
    """Give the head the text embedding of a class's new name. A class that has a description keeps that instead."""
    row = draft.classes[name]
    if row.looks_like or not draft.head.has_texts():
        return
    words = words_for(name)
    if row.by_name and not words:
        return  # the class may lose its photos and depend on its text again, so a code does not replace the old name
    texts = model.embed_texts([words])
    assert texts
    draft.head.set_texts([draft.classes.indices[name]], texts)

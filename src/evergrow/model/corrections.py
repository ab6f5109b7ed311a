"""The changes to a model other than learning a task. Each gives a new model."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.decode import name_of
from evergrow.data.labelled import LabelledImages, require_distinct
from evergrow.encoders.class_texts import words_for
from evergrow.encoders.passes import Passes
from evergrow.errors import DataError, ImageError, NeedsPhotosError, SettingsError, counted, option, some
from evergrow.heads.arrays import Rows
from evergrow.model.corrected import mark
from evergrow.model.draft import Draft, FeaturesOf
from evergrow.model.examples import hashes_of, photo_of
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import METHOD
from evergrow.storage.examples import CLASS
from evergrow.storage.records import Change
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress

NO_RECORD = " It has no photo on record at all, as is so for a snapshot and for format 1."


def logged_source(images: LabelledImages) -> str:
    """Give where images came from, as text that JSON can hold."""
    return images.origin.encode(errors="backslashreplace").decode()


def add(loaded: LoadedModel, names: Sequence[str], looks_like: str | None) -> LoadedModel:
    """Add classes by name alone. With `looks_like`, a known class gets that description, or with "" loses it."""
    known, recipe = loaded.classes.indices, loaded.recipe
    recipe.check_names()
    recipe.check_classes(names, known)
    if looks_like == "":
        return _undescribed(loaded, *names)
    if not looks_like:
        if again := [name for name in names if name in known]:
            warn("The model knows %s already.", some(again))
        if not (names := [name for name in names if name not in known]):
            return loaded
        if empty := [name for name in names if not words_for(name)]:
            raise NeedsPhotosError(
                f"{some(empty)} means nothing as a name. Say what it looks like with {option('looks_like')}, "
                "or give it photos."
            )
    words = [looks_like or words_for(name) for name in names]
    if not (texts := loaded.texts(words, described=bool(looks_like), blank=True)):
        raise NeedsPhotosError(
            f"The backbone {recipe.model.backbone} has no text tower, so it cannot know a class by name alone. "
            "Teach the class with photos, or start a model on the default backbone."
        )
    (draft := Draft(loaded)).add_classes(names, [0] * len(names))
    draft.classes = draft.classes.changed({name: {"by_name": True, "looks_like": looks_like} for name in names})
    draft.head.set_texts(draft.classes.indices_of(names), texts)
    return draft.finish(Change(kind="add", classes=[draft.classes[name].id for name in names]))


def _undescribed(loaded: LoadedModel, name: str) -> LoadedModel:
    loaded.classes.require([name])
    if not (row := loaded.classes[name]).looks_like:
        return loaded
    if not (row.images or words_for(name)):
        raise NeedsPhotosError(f"{name} means nothing as a name, so it needs its description until it has photos.")
    draft = Draft(loaded)
    draft.classes = draft.classes.changed({name: {"by_name": bool(words_for(name)), "looks_like": None}})
    _read_name(loaded, draft, name)
    return draft.finish(Change(kind="add", classes=[row.id]))


def forget(
    loaded: LoadedModel, images: LabelledImages | None, examples: Sequence[str], progress: Progress
) -> LoadedModel:
    """Take out those of these photos that were learned, and the examples with these ids."""
    _ = loaded.state  # a model that has learned nothing says that first
    loaded.recipe.check_revisable("Photos cannot be taken out of")
    if odd := [example for example in examples if not re.fullmatch(r"[0-9a-fA-F]{16}", example)]:
        raise DataError(f"{some(odd, 3)} is no example's id. An id has 16 digits, from 0 to 9 and from a to f.")
    errors: list[ImageError] = []
    hashes = hashes_of(images, errors) if images else []
    refuse_unreadable(errors)
    photos = [*(_originals(loaded, images, hashes) if images else ()), *map(photo_of, examples)]
    known = loaded.examples.classes_of(photos)
    strangers = [name_of(images[at], at) for at in range(len(hashes)) if images and photos[at] not in known]
    strangers += [example for example in examples if photo_of(example) not in known]
    if not known:
        hint = " Give the files that it learned, or copies that are not cropped or edited." * bool(images)
        hint += f" A box is forgotten with {option('box')}, or by its id." * bool(images)
        hint = hint if len(loaded.examples.keys) else NO_RECORD
        raise DataError(f"The model has no record of {some(strangers, 3)}, so there is nothing to forget.{hint}")
    if strangers:
        warn("The model has no record of %s: %s.", counted(len(strangers), "photo"), some(strangers, 3))
    draft, passes = Draft(loaded), Passes(progress)
    features_of = encoding_again(
        loaded, images, hashes, lambda part: passes.features(loaded.encoder, part, "Forgetting")
    )
    keys = draft.take_out(photos, features_of)
    if not draft.classes.rows:
        raise DataError("That would leave the model with no class. Keep some photos, or start a new model.")
    draft.corrected = draft.corrected.with_photos(keys, loaded.classes)
    counts, source = Counter(sorted(keys[:, CLASS].tolist())), logged_source(images) if images else None
    return draft.finish(Change(kind="forget", classes=list(counts), images=list(counts.values()), source=source))


def _originals(loaded: LoadedModel, images: LabelledImages, hashes: Sequence[int | None]) -> list[int | None]:
    """Give the hashes, with that of its original for each photo that is a copy of just one example."""
    photos, examples, known = list(hashes), loaded.examples, loaded.examples.classes_of(hashes)
    lost, labels = loaded.model.corrected.label_marks(), [name for row in loaded.classes.rows for name in row.labels]

    def is_new(photo: int | None) -> bool:
        """One that has been forgotten already must not take its twin with it."""
        return photo not in known and not (photo and lost and any(mark(photo, label) in lost for label in labels))

    if examples.chunks and (new := [index for index, photo in enumerate(hashes) if is_new(photo)]):
        sketches = Passes(Progress()).sketches(images.subset(new), loaded.state.manifest.preprocessing)
        pairs = []
        for at, (row, *others) in examples.originals_of(sketches).items():
            index, old = new[at], examples.example(row, loaded.classes)
            if others:
                alike = [f"{(each := examples.example(own, loaded.classes))}: {each.example}" for own in (row, *others)]
                warn(
                    "%s is like several photos, so forget the right one by its id: %s.",
                    name_of(images[index], index),
                    some(alike),
                )
            else:
                photos[index] = photo_of(old.example)
                pairs.append(f"{name_of(images[index], index)} is {old}")
        if pairs:
            warn("Found %s by a copy: %s.", counted(len(pairs), "photo"), some(pairs, 3))
    return photos


def encoding_again(
    loaded: LoadedModel,
    images: LabelledImages | None,
    hashes: Sequence[int | None],
    measure: Callable[[LabelledImages], Rows],
) -> FeaturesOf:
    """Find the features of photos that have no example, by encoding those of `images` that have their hashes.

    That is sound only while the features are those that were learned. Tuned norms move them in any task of several
    classes, and taking out a feature that was never put in can ruin a class.
    """

    def features_of(photos: Sequence[int]) -> Rows:
        places, model = {photo: index for index, photo in enumerate(hashes)}, loaded.model
        if not images or set(photos) - places.keys():
            raise DataError("The model keeps no example of that photo, so it needs the photo itself to take it out.")
        later = [task for task in model.tasks if task.change.kind == "learn"][1:]
        could_tune = loaded.recipe.method_type.is_plain and any(len(task.change.classes) > 1 for task in later)
        if could_tune and loaded.backbone.is_tuned_by(model.tensors(METHOD)):
            names = [name_of(images[places[photo]], places[photo]) for photo in photos]
            raise DataError(
                f"The model keeps no example of {some(names, 3)}, and training has changed its features. Taking a "
                f"photo out would harm its class. Use rebuild with {option('recipe', 'default')} to learn the model "
                "anew from its photos, and correct that."
            )
        return measure(images.subset([places[photo] for photo in photos]))

    return features_of


def rename(loaded: LoadedModel, old: str, new: str) -> LoadedModel:
    loaded.classes.require([old])
    if new == old:
        return loaded
    if new in loaded.classes.indices:
        raise DataError(f"The model has a class named {new} already. If the two are one, merge {old} into it.")
    require_distinct([new], loaded.classes.indices.keys() - {old})
    draft = Draft(loaded)
    draft.classes = draft.classes.joined([old], new)
    _read_name(loaded, draft, new)
    return draft.finish(Change(kind="rename", classes=[draft.classes[new].id]))


def merge(loaded: LoadedModel, names: Sequence[str], into: str) -> LoadedModel:
    """`into` is one of these classes, another, or a new name."""
    old = loaded.classes
    old.require(names)
    loaded.recipe.check_revisable("Classes cannot be merged in")
    target, *others = every = list(dict.fromkeys([into] * (into in old.indices) + list(names)))
    if not others:
        raise SettingsError(f"There is nothing to merge {target} with. Name two classes, or rename the one.")
    require_distinct([into], old.indices.keys() - set(names))
    (draft := Draft(loaded)).merge(every, into)
    if into != target:
        _read_name(loaded, draft, into)
    return draft.finish(Change(kind="merge", classes=[old[name].id for name in every]))


def remove(loaded: LoadedModel, names: Sequence[str]) -> LoadedModel:
    _ = loaded.state  # a model that has learned nothing says that first
    loaded.recipe.check_revisable("A class cannot be removed from")
    draft = Draft(loaded)
    draft.corrected = draft.corrected.with_photos(draft.remove(names), loaded.classes)
    return draft.finish(Change(kind="remove", classes=[loaded.classes[name].id for name in names]))


def _read_name(loaded: LoadedModel, draft: Draft, name: str) -> None:
    """Give a class the text of its new name. One that has a description keeps it."""
    row, words = draft.classes[name], words_for(name)
    # A class that came by name may come to depend on its text again, so a name that means nothing leaves that as it is.
    needs_text = not row.looks_like and (words or not row.by_name)
    if needs_text and loaded.recipe.head_type.reads_names and draft.head.has_texts():
        texts = loaded.texts([words])
        assert texts
        draft.head.set_texts([draft.classes.indices[name]], texts)

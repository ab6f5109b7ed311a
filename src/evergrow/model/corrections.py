"""The changes to a model other than learning a task. Each gives a new model."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.decode import name_of
from evergrow.data.images.frames import Frame
from evergrow.data.labelled import LabelledImages, require_distinct
from evergrow.data.regions import RegionSpec
from evergrow.encoders.class_texts import words_for
from evergrow.encoders.passes import Passes
from evergrow.errors import DataError, ImageError, NeedsPhotosError, SettingsError, command, counted, option, some
from evergrow.heads.arrays import Rows
from evergrow.model.draft import Draft, EmbeddingsOf
from evergrow.model.examples import hashes_of, photo_of
from evergrow.model.loaded import LoadedModel
from evergrow.model.model import METHOD
from evergrow.storage.examples import CLASS
from evergrow.storage.records import Change
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress

NO_RECORD = " It has no photo on record at all, as is so for a snapshot and for format 1."
MOST_LOOKALIKES = 5
BOX_OF_A_FRAME = re.compile(r"#t=[^#]*#([\d.,]+)$")
"""This finds the box in the name of an example that was cut from a video's frame."""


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
    photos = _photos_to_forget(loaded, images, hashes, examples)
    draft, passes = Draft(loaded), Passes(progress)
    embeddings_of = encoding_again(
        loaded, images, hashes, lambda part: passes.embeddings(loaded.encoder, part, "Forgetting")
    )
    keys = draft.take_out(photos, embeddings_of)
    if not draft.classes.rows:
        raise DataError("That would leave the model with no class. Keep some photos, or start a new model.")
    draft.corrected = draft.corrected.with_photos(keys, loaded.classes)
    counts, source = Counter(sorted(keys[:, CLASS].tolist())), logged_source(images) if images else None
    return draft.finish(Change(kind="forget", classes=list(counts), images=list(counts.values()), source=source))


def _photos_to_forget(
    loaded: LoadedModel, images: LabelledImages | None, hashes: Sequence[int | None], ids: Sequence[str]
) -> set[int | None]:
    """Return the hashes of the learned photos that were named. Warn of the others, or raise DataError if none is."""
    examples = loaded.examples
    clips = _learned_from_clips(loaded, images, hashes) if images else {}
    frames = [frame for own in clips.values() for frame in own]
    known = set(examples.classes_of([*hashes, *frames, *map(photo_of, ids)]))
    missing = [index for index, photo in enumerate(hashes) if photo not in known and index not in clips]
    names = [name_of(images[index], index) for index in missing] if images else []
    names += [example for example in ids if photo_of(example) not in known]
    if not names:
        return known
    advice = _advice_on_lookalikes(loaded, images, missing, known) if images and missing else ""
    if known:
        warn("The model has no record of %s: %s.%s", counted(len(names), "photo"), some(names, 3), advice)
        return known
    if not len(examples.keys):
        advice = NO_RECORD
    elif missing and not advice:
        advice = f" Give the very files that it learned. A box is forgotten with {option('box')}, or by its id."
    raise DataError(f"The model has no record of {some(names, 3)}, so there is nothing to forget.{advice}")


def _learned_from_clips(
    loaded: LoadedModel, images: LabelledImages, hashes: Sequence[int | None]
) -> dict[int, list[int]]:
    """Return, for the index of each video frame, the hashes of all that was learned from its clip, boxes included."""
    examples = loaded.examples
    found = examples.frames_of_clips(images, hashes)
    if not (frames := [index for index in range(len(images)) if isinstance(images[index], Frame)]):
        return found
    # A box is part of its example's hash, so the boxes to try are read from the examples' names.
    names = (name or "" for chunk in examples.chunks for name in chunk.names)
    for box in {match[1] for match in map(BOX_OF_A_FRAME.search, names) if match}:
        parts = RegionSpec.asked(box).of(images.subset(frames))
        for position, learned in examples.frames_of_clips(parts, hashes_of(parts)).items():
            index = frames[position]
            found[index] = [*found.get(index, ()), *learned]
    return found


def _advice_on_lookalikes(
    loaded: LoadedModel, images: LabelledImages, missing: Sequence[int], leaving: Collection[int | None]
) -> str:
    """Say how to forget the examples that the `missing` images resemble. Only the user knows if they are meant."""
    examples = loaded.examples
    if not examples.chunks:
        return ""
    sketches = Passes(Progress()).sketches(images.subset(missing), loaded.state.manifest.preprocessing)
    sentences = []
    for position, rows in examples.near_duplicates(sketches).items():
        name = name_of(images[missing[position]], missing[position])
        for similar in (examples.example(row, loaded.classes) for row in rows):
            if photo_of(similar.example) not in leaving:
                call = command("forget", loaded.model.place, example=similar.example)
                sentences.append(f"\n{name} resembles {similar}. To forget that one, run `{call}`.")
    if (more := len(sentences) - MOST_LOOKALIKES) > 0:
        sentences[MOST_LOOKALIKES:] = [f"\nThe model has {counted(more, 'more similar photo')}."]
    if sentences:
        sentences.append("\nTo erase a photo for good, also turn undo off, as `--no-undo` does.")
    return "".join(sentences)


def encoding_again(
    loaded: LoadedModel,
    images: LabelledImages | None,
    hashes: Sequence[int | None],
    measure: Callable[[LabelledImages], Rows],
) -> EmbeddingsOf:
    """Find the features of photos that have no example, by encoding those of `images` that have their hashes.

    That is sound only while the features are those that were learned. Tuned norms move them in any task of several
    classes, and taking out a feature that was never put in can ruin a class.
    """

    def embeddings_of(photos: Sequence[int]) -> Rows:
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

    return embeddings_of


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

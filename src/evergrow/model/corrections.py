"""The changes to a model other than learning a task. Each gives a new model."""

import copy
from collections.abc import Sequence

import torch

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.decode import name_of
from evergrow.data.labelled import LabelledImages, require_distinct
from evergrow.errors import DataError, ImageError, NeedsPhotosError, SettingsError, counted, some
from evergrow.heads import HEADS
from evergrow.heads.base import Head, RevisableHead, TextHead
from evergrow.language.class_texts import words_for
from evergrow.model.model import Model, logged_source
from evergrow.model.passes import Passes
from evergrow.model.photos import hashes_of
from evergrow.storage.records import Change, ClassRow
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress


@torch.inference_mode(False)
def add(model: Model, names: Sequence[str], looks_like: str | None) -> Model:
    """Add classes by name alone. With `looks_like`, a class that is known gets that description."""
    known = model.classes.indices
    model.recipe.check_names()
    model.recipe.check_classes(names, known)
    if not looks_like:
        if again := [name for name in names if name in known]:
            warn("The model knows %s already.", some(again))
        if not (names := [name for name in names if name not in known]):
            return model
        if empty := [name for name in names if not words_for(name)]:
            raise NeedsPhotosError(
                f"{some(empty)} means nothing as a name. Say what it looks like with --looks-like, or give it photos."
            )
    words = [looks_like or words_for(name) for name in names]
    if not (texts := model.texts(words, described=bool(looks_like), blank=True)):
        raise NeedsPhotosError(
            f"The backbone {model.recipe.model.backbone} has no text tower, so it cannot know a class by name alone. "
            "Teach the class with photos, or start a model on the default backbone."
        )
    classes = model.classes.with_images(names, [0] * len(names))
    classes = classes.changed({name: {"by_name": True, "looks_like": looks_like} for name in names})
    learner = copy.deepcopy(model.learner)
    learner.set_texts(classes.indices_of(names), texts)
    change = Change(kind="add", classes=[classes[name].id for name in names])
    return model.with_learner(change, classes, model.photos, learner)


@torch.inference_mode(False)
def forget(model: Model, images: LabelledImages, progress: Progress) -> Model:
    """Take out those of these photos that were learned, whatever labels they are given under here."""
    model.load().recipe.check_revisable("Photos cannot be taken out of")
    errors: list[ImageError] = []
    hashes = hashes_of(images, errors)
    refuse_unreadable(errors)
    known = model.photos.classes_of(hashes)
    strangers = [name_of(images[index], index) for index, hash_ in enumerate(hashes) if hash_ not in known]
    if not (learned := model.photos.as_learned(images, hashes, model.classes)):
        raise DataError(
            f"The model has no record of {some(strangers, 3)}, so there is nothing to forget. "
            "It knows a photo by its exact bytes, so give the very files that it learned."
        )
    if strangers:
        warn("The model has no record of %s: %s.", counted(len(strangers), "photo"), some(strangers, 3))
    classes, leaving = model.leaving(learned)
    if not classes.rows:
        raise DataError("That would leave the model with no class. Keep some photos, or start a new model.")
    learner = copy.deepcopy(model.learner)
    with model.extractor.own_precision():
        learner.forget(leaving, Passes(model.extractor, progress).features(learner.method, learned, "Forgetting"))
    ids = [model.classes[name].id for name in learned.classes]
    change = Change(kind="forget", classes=ids, images=learned.counts(), source=logged_source(images))
    return model.with_learner(change, classes, model.photos.without(hashes), learner)


def rename(model: Model, old: str, new: str) -> Model:
    model.classes.require([old])
    if new == old:
        return model
    if new in model.classes.indices:
        raise DataError(f"The model has a class named {new} already. If the two are one, merge {old} into it.")
    require_distinct([new], model.classes.indices.keys() - {old})
    classes = model.classes.changed({old: {"name": new}})
    change = Change(kind="rename", classes=[classes[new].id])
    if not issubclass(HEADS[model.recipe.model.head], TextHead):
        return model.with_classes(change, classes)
    index = classes.indices[new]
    return model.with_head(change, classes, model.photos, lambda head: _read_name(model, head, index, classes[new]))


def merge(model: Model, names: Sequence[str], into: str) -> Model:
    """`into` is one of these classes, another, or a new name."""
    old = model.classes
    old.require(names)
    model.recipe.check_revisable("Classes cannot be merged in")
    target, *others = (old[name] for name in dict.fromkeys([into] * (into in old.indices) + list(names)))
    if not others:
        raise SettingsError(f"There is nothing to merge {target.name} with. Name two classes, or rename the one.")
    require_distinct([into], old.indices.keys() - set(names))
    rows = [target, *others]
    sums = {key: sum(getattr(row, key) for row in rows) for key in ("images", "checked", "right")}
    classes = old.without([row.name for row in others]).changed({target.name: sums | {"name": into}})

    def revise(head: Head) -> None:
        assert isinstance(head, RevisableHead)
        for row in others:
            head.merge(old.indices[row.name], old.indices[target.name])
        head.keep(classes.kept_from(old))
        if into != target.name:
            _read_name(model, head, classes.indices[into], classes[into])

    ids = [row.id for row in rows]
    return model.with_head(Change(kind="merge", classes=ids), classes, model.photos.merged(ids, target.id), revise)


def remove(model: Model, names: Sequence[str]) -> Model:
    _ = model.state  # a model that has learned nothing says that first
    model.recipe.check_revisable("A class cannot be removed from")
    classes = model.classes.without(names)

    def revise(head: Head) -> None:
        assert isinstance(head, RevisableHead)
        head.keep(classes.kept_from(model.classes))

    change = Change(kind="remove", classes=[model.classes[name].id for name in dict.fromkeys(names)])
    return model.with_head(change, classes, model.photos.within(classes), revise)


def _read_name(model: Model, head: Head, index: int, row: ClassRow) -> None:
    """Give a class the text of its new name. One that has a description keeps it."""
    words = words_for(row.name)
    # A class that came by name may come to depend on its text again, so a name that means nothing leaves that as it is.
    if isinstance(head, TextHead) and head.has_texts() and not row.looks_like and (words or not row.by_name):
        texts = model.texts([words])
        assert texts
        head.set_texts([index], texts)

"""Taking learned photos out of a model. Only the very same bytes or pixels identify a photo."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.inputs import name_of
from evergrow.data.labelled import LabelledImages
from evergrow.encoders.passes import Passes
from evergrow.errors import DataError, ImageError, as_command, as_option, counted, first_few
from evergrow.heads.arrays import Rows
from evergrow.model.base_statistics import NO_RECORD_HINT
from evergrow.model.draft import Draft, EmbedAgain
from evergrow.model.loaded import LoadedModel
from evergrow.model.photos import PhotoHash, hashes_of, photo_of
from evergrow.model.task import logged_source
from evergrow.storage.example_chunks import CLASS
from evergrow.storage.schema import Change
from evergrow.utils.reporting import Progress, warn

EXAMPLE_ID = re.compile(r"[0-9a-fA-F]{16}")

MAX_LOOKALIKES = 5
"""A message names at most this many examples that resemble the given photos."""


def forget(
    model: LoadedModel, images: LabelledImages | None, example_ids: Sequence[str], progress: Progress
) -> LoadedModel:
    """Take out those of the images that were learned, and the examples with these ids."""
    model.model.require_learned()
    model.recipe.check_revisable("Photos cannot be taken out of")
    if malformed := [example for example in example_ids if not EXAMPLE_ID.fullmatch(example)]:
        raise DataError(f"{first_few(malformed, 3)} is not the id of an example. An id has 16 hexadecimal digits.")
    errors: list[ImageError] = []
    hashes = hashes_of(images, errors) if images else []
    refuse_unreadable(errors)
    photos = _photos_to_forget(model, images, hashes, example_ids)

    def embed(subset: LabelledImages) -> Rows:
        return Passes(progress).embeddings(model.encoder, subset, "Forgetting")

    draft = Draft(model)
    keys = draft.remove_photos(photos, embedding_again(model, images, hashes, embed))
    if not draft.classes.rows:
        raise DataError("That would leave the model with no class. Keep some photos, or start a new model.")
    draft.corrections = draft.corrections.with_photos(keys, model.classes)
    counts = Counter(sorted(keys[:, CLASS].tolist()))
    source = logged_source(images) if images else None
    return draft.finish(Change(kind="forget", classes=list(counts), images=list(counts.values()), source=source))


def embedding_again(
    model: LoadedModel,
    images: LabelledImages | None,
    hashes: Sequence[PhotoHash],
    embed: Callable[[LabelledImages], Rows],
) -> EmbedAgain:
    """Return a function that gets the embeddings of photos in the base statistics by encoding them again.

    Args:
        images, hashes: The photos that the user gave, which must include those that are asked for.
        embed: Encodes some of `images`.
    """

    def embed_again(photos: Sequence[int]) -> Rows:
        index_by_photo = {photo: index for index, photo in enumerate(hashes)}
        if not images or not index_by_photo.keys() >= set(photos):
            raise DataError("The model keeps no example of that photo, so it needs the photo itself to take it out.")
        indices = [index_by_photo[photo] for photo in photos]
        model.check_same_embeddings([name_of(images[index], index) for index in indices])
        return embed(images.subset(indices))

    return embed_again


def _photos_to_forget(
    model: LoadedModel, images: LabelledImages | None, hashes: Sequence[PhotoHash], example_ids: Sequence[str]
) -> set[PhotoHash]:
    """Return the hashes of the learned photos that were named. Warn of the others, or raise DataError if none is.

    A photo or a video stands for everything that was learned from it.
    """
    parts = _learned_parts(model, images, hashes) if images else {}
    named = [*hashes, *map(photo_of, example_ids)]
    for examples in parts.values():
        named += examples
    learned = set(model.learned_photos.classes_of(named))

    missing = [index for index, photo in enumerate(hashes) if photo not in learned and index not in parts]
    missing_names = [name_of(images[index], index) for index in missing] if images else []
    missing_names += [example for example in example_ids if photo_of(example) not in learned]
    if not missing_names:
        return learned

    advice = _advice_on_lookalikes(model, images, missing, learned) if images and missing else ""
    if learned:
        count = counted(len(missing_names), "photo")
        warn("The model has no record of %s: %s.%s", count, first_few(missing_names, 3), advice)
        return learned
    if not model.learned_photos:
        advice = NO_RECORD_HINT
    elif missing and not advice:
        advice = (
            " Pass the same files that it learned. "
            f"If you taught a box from bytes or pixels in Python, also pass {as_option('box')}."
        )
    raise DataError(f"The model has no record of {first_few(missing_names, 3)}, so there is nothing to forget.{advice}")


def _learned_parts(model: LoadedModel, images: LabelledImages, hashes: Sequence[PhotoHash]) -> dict[int, list[int]]:
    """Return, for the index of each image, the hashes of the boxes and video frames learned from its file."""
    register = model.learned_photos
    parts = defaultdict(list, register.frames_of_clips(images, hashes))
    for index, regions in register.boxes_in(images, model.examples.box_texts()).items():
        parts[index] += regions

    # A box in an image from memory has no name, so only the finder's record can lead to it.
    scenes_by_photo = {scene.photo: scene for scene in model.model.locators.boxed}
    for index, photo in enumerate(hashes):
        if photo in scenes_by_photo:
            parts[index] += scenes_by_photo[photo].examples.tolist()
    return dict(parts)


def _advice_on_lookalikes(
    model: LoadedModel, images: LabelledImages, missing: Sequence[int], leaving: Collection[PhotoHash]
) -> str:
    """Say how to forget the examples that the `missing` images resemble. Only the user knows if they are meant."""
    examples = model.examples
    if not examples.chunks:
        return ""
    sketches = Passes(Progress()).sketches(images.subset(missing), model.state.manifest.preprocessing)
    lines = []
    for position, rows in examples.near_duplicates(sketches).items():
        name = name_of(images[missing[position]], missing[position])
        for row in rows:
            similar = examples.example(row, model.classes)
            if photo_of(similar.example) not in leaving:
                call = as_command("forget", model.model.place, example=similar.example)
                lines.append(f"{name} resembles {similar}. To forget that one, run `{call}`.")
    if not lines:
        return ""
    if len(lines) > MAX_LOOKALIKES:
        lines[MAX_LOOKALIKES:] = [f"The model has {counted(len(lines) - MAX_LOOKALIKES, 'more similar photo')}."]
    lines.append("To erase a photo for good, also turn undo off, as `--no-undo` does.")
    return "".join(f"\n{line}" for line in lines)

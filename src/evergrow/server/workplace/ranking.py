"""The photos that wait, in the groups and the order in which answering them teaches the most."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from evergrow.data.images.formats import CachedEmbedding
from evergrow.data.images.sketches import is_blank
from evergrow.heads.arrays import Rows, batch_slices
from evergrow.model.grouping import group_similar
from evergrow.model.loaded import LoadedModel
from evergrow.model.predictor import UNKNOWN_ABOVE, Predictor
from evergrow.server.workplace.index import Photo
from evergrow.server.workplace.taught import Taught

SURE_FROM = 0.8
MOST_GROUPED = 1000
"""So many unknown photos are grouped at a time. The others follow as those are answered."""

Kind = Literal["failed", "alike", "unknown", "doubtful", "sure", "taught", "unguessed", "aside"]


class Guess(NamedTuple):
    label: str
    confidence: float
    unknown: bool


class Group(NamedTuple):
    kind: Kind
    photos: list[int]
    label: str | None = None
    """All its photos are taken for this class."""


@dataclass(frozen=True)
class Ranking:
    stamp: str | None = None
    guesses: Mapping[int, Guess] = field(default_factory=dict)
    groups: Sequence[Group] = ()
    """Only photos that have a feature, and that the model has not been taught, are in these."""

    def renewed(
        self, taught: Taught, measured: Mapping[int, CachedEmbedding], for_embeddings: Predictor | None
    ) -> "Ranking":
        """Guess only what has not been guessed by this state of the model."""
        kept = self.guesses if self.stamp == taught.stamp else {}
        photos = [photo for photo in measured if photo not in taught.labels]
        guesses = {photo: kept[photo] for photo in photos if photo in kept}
        if taught.model:
            guesses |= _guessed(taught.model, [measured[photo] for photo in photos if photo not in kept])
        unknown = [photo for photo in photos if photo not in guesses or guesses[photo].unknown]
        groups = (
            _alike(unknown, measured, for_embeddings) if unknown and isinstance(for_embeddings, LoadedModel) else []
        )
        grouped = {photo for group in groups for photo in group.photos}
        groups.append(Group("unknown", [photo for photo in unknown if photo not in grouped]))
        doubtful, sure = list[int](), defaultdict[str, list[int]](list)
        for photo, guess in sorted(guesses.items(), key=lambda each: each[1].confidence):
            if not guess.unknown:
                is_sure = guess.confidence >= SURE_FROM and len(taught.classes.answers) > 1
                (sure[guess.label] if is_sure else doubtful).append(photo)
        by_size = sorted(sure.items(), key=lambda each: (-len(each[1]), each[0]))
        groups += [Group("doubtful", doubtful), *(Group("sure", own, label) for label, own in by_size)]
        return Ranking(taught.stamp, guesses, groups)

    def of(self, photos: Sequence[Photo], taught: Taught) -> list[Group]:
        """Give the groups as they are now, which may be after this ranking was made. None is empty."""
        waiting = {each.photo: each for each in photos if each.state == "waiting"}
        failed = [photo for photo, each in waiting.items() if each.error]
        known = [photo for photo, each in waiting.items() if photo in taught.labels and not (each.wish or each.error)]
        left = waiting.keys() - {*failed, *known}
        ranked = [group._replace(photos=[photo for photo in group.photos if photo in left]) for group in self.groups]
        left.difference_update(*(group.photos for group in ranked))
        groups = [
            Group("failed", failed),
            *ranked,
            Group("unguessed", [photo for photo in waiting if photo in left]),
            Group("taught", known),
            Group("aside", [each.photo for each in reversed(photos) if each.state == "aside"]),
        ]
        return [group for group in groups if group.photos]


def _features(photos: Sequence[CachedEmbedding]) -> Rows:
    return np.array([each.embedding for each in photos], np.float32)


def _guessed(model: Predictor, photos: Sequence[CachedEmbedding]) -> dict[int, Guess]:
    guesses, names, tells = {}, model.classes.answers, model.head_facts.tells_unknowns
    for part in (photos[part] for part in batch_slices(len(photos))):
        shares, novelty = model.scored(_features(part), is_blank(np.array([each.sketch for each in part])))
        answers = zip(
            shares.argmax(1).tolist(), shares.max(1).tolist(), (novelty > UNKNOWN_ABOVE).tolist(), strict=True
        )
        for each, (best, share, is_novel) in zip(part, answers, strict=True):
            guesses[each.photo] = Guess(names[best], share, tells and is_novel)
    return guesses


def _alike(unknown: Sequence[int], measured: Mapping[int, CachedEmbedding], model: LoadedModel) -> list[Group]:
    """Photos of one new class look alike only beside others, so the centre is also of those and of taught ones."""
    every, examples = list(measured.values()), model.examples
    others = [_features(every[:: 1 + len(every) // MOST_GROUPED])]
    if len(examples):
        others.append(examples.embeddings(np.arange(0, len(examples), 1 + len(examples) // MOST_GROUPED)))
    embeddings = _features([measured[photo] for photo in unknown[:MOST_GROUPED]])
    return [
        Group("alike", [unknown[row] for row in rows]) for rows in group_similar(embeddings, np.vstack(others).mean(0))
    ]

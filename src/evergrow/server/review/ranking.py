"""Sorting the inbox into groups, in the order in which labelling them teaches the model the most."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evergrow.server.review.index import Photo
from evergrow.view import CachedEmbedding, Guess, ModelView

SURE_FROM = 0.8
"""A guess with a lower confidence is doubtful."""

MAX_GROUPED = 1000
"""This many unknown photos are grouped at a time. The others follow when those have been labelled."""

GroupKind = Literal["suggested", "failed", "alike", "unknown", "doubtful", "sure", "unguessed", "taught", "aside"]
"""The kinds of groups, in the order in which the page shows them."""

UNLABELLED_KINDS = ("alike", "unknown", "doubtful", "sure", "unguessed")


class Group(NamedTuple):
    """Some photos of the inbox. In a group of sure photos, `label` is the guess for all of them."""

    kind: GroupKind
    photos: list[int]
    label: str | None = None


@dataclass(frozen=True)
class Ranking:
    """The guesses of one state of the model, for the waiting photos that have an embedding and are not taught yet."""

    stamp: str | None = None
    guesses: Mapping[int, Guess] = field(default_factory=dict)
    groups: Sequence[Group] = ()

    def updated(self, model: ModelView, embeddings: Mapping[int, CachedEmbedding]) -> "Ranking":
        """Rank the waiting photos that have these embeddings. The guesses of an unchanged model are reused."""
        photos = [photo for photo in embeddings if photo not in model.labels]
        reusable = self.guesses if self.stamp == model.stamp else {}
        guesses = {photo: reusable[photo] for photo in photos if photo in reusable}
        guesses |= model.guess([embeddings[photo] for photo in photos if photo not in reusable])

        unknown = [photo for photo in photos if photo not in guesses or guesses[photo].unknown]
        alike = model.group([embeddings[photo] for photo in unknown[:MAX_GROUPED]], list(embeddings.values()))
        grouped = {photo for group in alike for photo in group}
        groups = [Group("alike", group) for group in alike]
        groups.append(Group("unknown", [photo for photo in unknown if photo not in grouped]))
        groups += _groups_of_known(guesses, has_several_classes=len(model.classes.predictable_names) > 1)
        return Ranking(model.stamp, guesses, groups)

    def current_groups(self, rows: Sequence[Photo], model: ModelView, pending: Collection[int]) -> list[Group]:
        """Return the groups that are not empty. The inbox may have changed since this ranking was made.

        Args:
            rows: All photos of the index.
            pending: The photos that have a pending label.
        """
        failed = []
        taught = []
        others = []
        for row in rows:
            if row.state != "waiting":
                continue
            if row.error:
                failed.append(row.photo)
            elif row.photo in model.labels and row.photo not in pending:
                taught.append(row.photo)
            else:
                others.append(row.photo)

        unranked = set(others)
        groups = [Group("failed", failed)]
        for group in self.groups:
            groups.append(group._replace(photos=[photo for photo in group.photos if photo in unranked]))
            unranked.difference_update(group.photos)
        groups.append(Group("unguessed", [photo for photo in others if photo in unranked]))
        groups.append(Group("taught", taught))
        groups.append(Group("aside", [row.photo for row in reversed(rows) if row.state == "aside"]))
        return [group for group in groups if group.photos]


def unlabelled_photos(groups: Sequence[Group]) -> list[int]:
    return [photo for group in groups if group.kind in UNLABELLED_KINDS for photo in group.photos]


def with_suggested_first(groups: Sequence[Group], suggested: Sequence[int]) -> list[Group]:
    """Move the suggested photos that still wait for a label into a group of their own."""
    if not suggested:
        return list(groups)
    waiting = set(unlabelled_photos(groups))
    moved = dict.fromkeys(photo for photo in suggested if photo in waiting)
    others = [group._replace(photos=[photo for photo in group.photos if photo not in moved]) for group in groups]
    return [group for group in [Group("suggested", list(moved)), *others] if group.photos]


def _groups_of_known(guesses: Mapping[int, Guess], has_several_classes: bool) -> list[Group]:
    """Return the doubtful photos, and then the sure ones of each class. Each group starts with its least sure photo."""
    doubtful = []
    sure_by_class = defaultdict(list)
    for photo in sorted(guesses, key=lambda photo: guesses[photo].confidence):
        guess = guesses[photo]
        if guess.unknown:
            continue
        if guess.confidence >= SURE_FROM and has_several_classes:
            sure_by_class[guess.label].append(photo)
        else:
            doubtful.append(photo)
    largest_first = sorted(sure_by_class, key=lambda label: (-len(sure_by_class[label]), label))
    return [Group("doubtful", doubtful), *(Group("sure", sure_by_class[label], label) for label in largest_first)]

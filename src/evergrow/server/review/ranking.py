"""Sorting the inbox into groups, in the order in which labelling them teaches the model the most."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from evergrow.server.review.index import Photo
from evergrow.view import CachedEmbedding, Guess, ModelView, conditions_seem_changed

SURE_FROM = 0.8
"""A guess with a lower confidence is doubtful."""

MAX_GROUPED = 1000
"""This many unknown photos are grouped at a time. The others follow when those have been labelled."""

MAX_SUGGESTED = 30
"""At most this many photos are picked as worth labelling, and only if more than this many are waiting."""
MAX_SUGGESTED_SHARE = 1 / 3
NEW_SHARE_TO_SUGGEST_AGAIN = 0.1

GroupKind = Literal[
    "suggested", "failed", "found", "alike", "unknown", "doubtful", "sure", "unguessed", "taught", "aside"
]
"""The kinds of groups, in the order in which the page shows them."""

UNLABELLED_KINDS = ("found", "alike", "unknown", "doubtful", "sure", "unguessed")


class Group(NamedTuple):
    """Some photos of the inbox. In a group of sure photos, `label` is the guess for all of them."""

    kind: GroupKind
    photos: list[int]
    label: str | None = None


class Suggestions(NamedTuple):
    """The photos that are most worth labelling, and all those that they were picked from."""

    photos: Sequence[int] = ()
    candidates: frozenset[int] = frozenset()

    def updated(
        self, model: ModelView, embeddings: Mapping[int, CachedEmbedding], guesses: Mapping[int, Guess]
    ) -> "Suggestions":
        """Pick anew if many photos have arrived, or if all picks are labelled and the model is still unsure of many."""
        if len(guesses) <= MAX_SUGGESTED:
            return self
        have_many_arrived = len(guesses.keys() - self.candidates) >= NEW_SHARE_TO_SUGGEST_AGAIN * len(guesses)
        unsure_count = sum(guess.unknown or guess.confidence < SURE_FROM for guess in guesses.values())
        needs_another_round = guesses.keys().isdisjoint(self.photos) and unsure_count > MAX_SUGGESTED
        if not (have_many_arrived or needs_another_round):
            return self
        count = min(MAX_SUGGESTED, round(MAX_SUGGESTED_SHARE * len(guesses)))
        picked = model.suggest([embeddings[photo] for photo in sorted(guesses)], count)
        return Suggestions(picked, frozenset(guesses))


@dataclass(frozen=True)
class Ranking:
    """The guesses of one state of the model, for the waiting photos that have an embedding and are not taught yet."""

    stamp: str | None = None
    guesses: Mapping[int, Guess] = field(default_factory=dict)
    groups: Sequence[Group] = ()
    suggestions: Suggestions = field(default_factory=Suggestions)

    @cached_property
    def has_many_unknown(self) -> bool:
        """Whether so many photos are unknown that conditions seem to have changed."""
        return conditions_seem_changed(sum(guess.unknown for guess in self.guesses.values()), len(self.guesses))

    def updated(
        self,
        model: ModelView,
        embeddings: Mapping[int, CachedEmbedding],
        located: Mapping[int, Guess],
        is_complete: bool,
    ) -> "Ranking":
        """Rank the waiting photos that have these embeddings. The guesses of an unchanged model are reused.

        Args:
            located: The guesses that a model with a locator has made so far.
            is_complete: Whether every waiting photo has been encoded and searched.
        """
        photos = [photo for photo in embeddings if photo not in model.labels]
        if model.locates:
            photos = [photo for photo in photos if photo in located]
            guesses = {photo: located[photo] for photo in photos}
        else:
            reusable = self.guesses if self.stamp == model.stamp else {}
            guesses = {photo: reusable[photo] for photo in photos if photo in reusable}
            guesses |= model.guess([embeddings[photo] for photo in photos if photo not in reusable])

        single = {photo: guess for photo, guess in guesses.items() if not guess.has_objects}
        unknown = [photo for photo in photos if photo not in guesses or (photo in single and single[photo].unknown)]
        # Two parts with different defects still look alike as whole photos.
        to_group = [] if model.judges_by_region else unknown[:MAX_GROUPED]
        alike = model.group([embeddings[photo] for photo in to_group], list(embeddings.values()))
        grouped = {photo for group in alike for photo in group}
        groups = [Group("found", [photo for photo in guesses if photo not in single])]
        groups += [Group("alike", group) for group in alike]
        groups.append(Group("unknown", [photo for photo in unknown if photo not in grouped]))
        can_be_sure = len(model.classes.predictable_names) > 1 or bool(model.classes.normal_ids)
        groups += _groups_of_known(single, can_be_sure)
        suggestions = self.suggestions.updated(model, embeddings, guesses) if is_complete else self.suggestions
        return Ranking(model.stamp, guesses, groups, suggestions)

    def current_groups(self, rows: Sequence[Photo], is_taught: Callable[[int], bool]) -> list[Group]:
        """Return the groups that are not empty, given all rows of the index. It may have changed since this ranking."""
        failed = []
        taught = []
        others = []
        for row in rows:
            if row.state != "waiting":
                continue
            if row.error:
                failed.append(row.photo)
            elif is_taught(row.photo):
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

    def with_suggested_first(self, groups: Sequence[Group]) -> list[Group]:
        """Move the suggested photos that still wait for a label into a group of their own."""
        waiting = {photo for group in groups if group.kind in UNLABELLED_KINDS for photo in group.photos}
        moved = dict.fromkeys(photo for photo in self.suggestions.photos if photo in waiting)
        others = [group._replace(photos=[photo for photo in group.photos if photo not in moved]) for group in groups]
        return [group for group in [Group("suggested", list(moved)), *others] if group.photos]


def _groups_of_known(guesses: Mapping[int, Guess], can_be_sure: bool) -> list[Group]:
    """Return the doubtful photos, and then the sure ones of each class. Each group starts with its least sure photo."""
    doubtful = []
    sure_by_class = defaultdict(list)
    for photo in sorted(guesses, key=lambda photo: guesses[photo].confidence):
        guess = guesses[photo]
        if guess.unknown:
            continue
        if guess.confidence >= SURE_FROM and can_be_sure:
            sure_by_class[guess.label].append(photo)
        else:
            doubtful.append(photo)
    largest_first = sorted(sure_by_class, key=lambda label: (-len(sure_by_class[label]), str(label)))
    return [Group("doubtful", doubtful), *(Group("sure", sure_by_class[label], label) for label in largest_first)]

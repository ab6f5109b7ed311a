"""What a user does with photos in the page, and undoing exactly that.

An action is only saved to the index, which is quick. Its labels join the queue, and are learned in the background.
The page gives each action an id, so an action that is sent twice counts once.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from evergrow.data.class_names import look_alike_key
from evergrow.data.images.boxes import Box, regions_of
from evergrow.data.images.formats import ImageBytes
from evergrow.errors import DataError, counted, first_few
from evergrow.results import NONE_OF_THESE
from evergrow.server.requests import checked_class_name
from evergrow.server.review.index import InboxState, Photo
from evergrow.server.review.store import PhotoStore
from evergrow.view import BoxPlace, ModelView, hashes_of

MAX_UNDOABLE_ACTIONS = 1000

TWO_LABELS = "The same photo came with two labels. Choose the right one."

SAME_LABEL = ""
"""Stands in the place of a label for an action that leaves the label alone. No class can have this name."""


class Effect(NamedTuple):
    """What one action did to one photo. It is a row of the table `effects`. A label of None means no class."""

    photo: int
    action: str
    state_before: InboxState
    label_before: str | None
    action_before: str | None
    label_after: str | None


class Actions:
    """The actions on the photos of one state of the model. Each returns a message for the user."""

    def __init__(self, store: PhotoStore, model: ModelView) -> None:
        self._store = store
        self._index = store.index
        self._model = model

    def label_of(self, photo: int) -> str | None:
        """Return the class that a photo has, or will have once the model has caught up."""
        return self._store.label_of(photo, self._model)

    def class_names(self, labels: Iterable[str], may_be_new: bool) -> dict[str, str]:
        """Return the class that each label means.

        A label that looks like a class's name, as in another letter case, means that class. So does a former name.

        Raises:
            DataError: A label is no valid name, or names no class and `may_be_new` is false.
        """
        classes = self._model.classes
        coming = {look_alike_key(name): name for name in self._coming_classes()}
        names = {}
        for label in labels:
            if label in classes.indices:
                names[label] = label
                continue
            name = checked_class_name(label)
            look = look_alike_key(name)
            existing = self._model.class_looking_like(name) or coming.get(look) or classes.current_name(name)
            if not (existing or may_be_new):
                raise DataError(f"The class {name} has been removed meanwhile, so the label was not saved. Try again.")
            names[label] = existing or coming.setdefault(look, name)
        return names

    def teach(self, action: str, labels: Mapping[int, str], may_be_new: bool, only_waiting: bool = False) -> str:
        """Give photos their labels.

        Args:
            may_be_new: Whether a label may start a new class. Otherwise a class that is gone raises DataError.
            only_waiting: Whether a photo that has been labelled elsewhere meanwhile keeps that label.
        """
        with self._index.transaction():
            names = self.class_names(sorted(set(labels.values())), may_be_new)
            new_classes = self._new_among(names.values())
            photos = [photo for photo in labels if photo in self._index.photos or photo in self._model.labels]
            if not photos:
                raise DataError("The server no longer has those photos, so the label was not saved. Add them again.")

            targets = {}
            labels_before = {}
            for photo in photos:
                row = self._index.photos.get(photo)
                # If the page sends this action again, the reply should read as it did the first time.
                is_resent = row is not None and row.action == action
                if only_waiting and row and not row.is_in_inbox and not is_resent:
                    continue
                targets[photo] = names[labels[photo]]
                labels_before[photo] = None if is_resent else self.label_of(photo)
            self._record(action, "done", targets)

        sentences = self._describe_teaching(targets, labels_before, new_classes)
        if may_be_new:
            for label in sorted(self._model.classes.former_among(names)):
                if names[label] != label:
                    sentences.append(f"{label} is now called {names[label]}.")
        if skipped := len(photos) - len(targets):
            sentences.append(f"{counted(skipped, 'photo')} had been labelled elsewhere meanwhile, and kept that label.")
        return " ".join(sentences)

    def teach_boxes(self, action: str, photo: int, labels: Mapping[Box, str]) -> str:
        """Replace all of a photo's boxes, and any label of the whole photo. Without boxes, it returns to the inbox."""
        store = self._store
        picture = store.pictures.get(photo)
        if not picture:
            raise DataError("The server no longer has that photo, so its boxes were not saved. Add it again.")
        if not self._model.can_locate:
            raise DataError("This model's recipe cannot learn to find objects, so the boxes were not saved.")
        with self._index.transaction():
            names = self.class_names(sorted(set(labels.values())), may_be_new=True)
            new_classes = self._new_among(names.values())
            whole_label = self.label_of(photo)
            if self._register(action):
                state: InboxState = "done" if labels else "waiting"
                self._apply(action, state, {photo: None if whole_label else SAME_LABEL})
                self._index.put([self._index.photos[photo]._replace(error=None, refused_label=None)])
                self._apply_boxes(action, photo, picture, {box: names[label] for box, label in labels.items()})

        if not labels:
            return "Deleted the boxes. The photo waits for a label again."
        sentences = [f"Taught {counted(len(labels), 'box')} as {first_few(sorted(set(names.values())), 3)}."]
        if whole_label:
            sentences.append(f"The photo itself is no longer taught as {whole_label}.")
        return " ".join(sentences + _describe_new_classes(new_classes))

    def take_back(self, action: str, photos: Sequence[int]) -> str:
        """Take the labels off photos that were uploaded with two of them, and put those photos in the inbox."""
        with self._index.transaction():
            if self._register(action):
                self._apply(action, "waiting", {row.photo: None for row in self._rows(photos)})
                self._index.put([row._replace(error=TWO_LABELS) for row in self._rows(photos)])
        return f"Put {counted(len(photos), 'photo')} back in the inbox."

    def forget(self, action: str, photos: Sequence[int]) -> str:
        with self._index.transaction():
            labels = {photo: label for photo in photos if (label := self.label_of(photo))}
            self._record(action, "done", dict.fromkeys(labels))
            # Undoing this learns the photos again, and their pictures may not be here.
            self._store.embeddings.put(filter(None, map(self._model.example_embedding, labels)))
        emptied = self._describe_emptied_classes(Counter(labels.values()))
        return " ".join([f"Forgot {counted(len(labels), 'photo')}.", *emptied])

    def put_aside(self, action: str, photos: Sequence[int]) -> str:
        return f"Put {counted(self._move_in_inbox(action, photos, 'aside'), 'photo')} aside."

    def bring_back(self, action: str, photos: Sequence[int]) -> str:
        return f"Brought {counted(self._move_in_inbox(action, photos, 'waiting'), 'photo')} back."

    def delete(self, photos: Sequence[int]) -> str:
        """Delete photos that were put aside, for good. A photo that has been taught only leaves the inbox."""
        with self._index.transaction():
            rows = [row for row in self._rows(photos) if row.state == "aside"]
            deleted = 0
            for row in rows:
                if self._store.is_taught(row.photo, self._model):
                    self._index.put([row._replace(state="done", action=None)])
                else:
                    self._store.delete(row.photo)
                    deleted += 1
        message = f"Deleted {counted(deleted, 'photo')}."
        if deleted < len(rows):
            message += f" {len(rows) - deleted} had been taught, and can be forgotten in their class."
        return message

    def undo(self, action: str, undone_actions: Sequence[str]) -> str | None:
        """Take back some actions. Return a message only if there is something to explain.

        Args:
            action: The id of this undo itself.
            undone_actions: The ids of the actions to take back, the oldest first.

        Raises:
            DataError: Nothing could be undone.
        """
        restored = 0
        changed_again = 0
        with self._index.transaction():
            if not self._register(action):
                return None
            for undone in reversed(undone_actions):
                if self._register(undone):
                    restored += 1  # that action has not arrived yet, and now it will be ignored when it does
                for row in self._index.execute("SELECT * FROM effects WHERE action = ?", undone):
                    if self._revert(Effect(*row)):
                        restored += 1
                    else:
                        changed_again += 1
                self._index.execute("DELETE FROM effects WHERE action = ?", undone)
            would_be_empty = self._would_be_empty()

        if not restored:
            raise DataError("Nothing was undone: those photos have since been changed again, deleted or erased.")
        if would_be_empty:
            return "A model cannot be empty, so it goes on guessing that class until you teach it another."
        if changed_again:
            return f"{counted(changed_again, 'photo')} had been changed again, and stayed that way."
        return None

    def _move_in_inbox(self, action: str, photos: Sequence[int], state: InboxState) -> int:
        """Change the state of those photos that are in the inbox, and return their number."""
        with self._index.transaction():
            in_inbox = [row.photo for row in self._rows(photos) if row.is_in_inbox]
            self._record(action, state, dict.fromkeys(in_inbox, SAME_LABEL))
        return len(set(in_inbox))

    def _record(self, action: str, state: InboxState, labels: Mapping[int, str | None]) -> None:
        """Work like `_apply`, but do nothing for an action that is known."""
        if self._register(action):
            self._apply(action, state, labels)

    def _apply_boxes(self, action: str, photo: int, picture: ImageBytes, labels: Mapping[Box, str]) -> None:
        """Queue the labels of the boxes that are new or have changed, and the deletion of those that are missing."""
        examples = {box: example for example, box in self._store.boxes.of_photo(photo, self._model).items()}
        new_boxes = [box for box in labels if box not in examples]
        for box, example in zip(new_boxes, hashes_of(regions_of(picture, new_boxes)), strict=True):
            assert example is not None
            examples[box] = example
        for box, example in examples.items():
            if labels.get(box) != self.label_of(example):
                self._index.put([self._store.row_of(example, f"{picture.name}#{box}")])
                self._store.boxes.add(example, BoxPlace(photo, box))
                self._apply(action, "done", {example: labels.get(box)})

    def _apply(self, action: str, state: InboxState, labels: Mapping[int, str | None]) -> None:
        """Give photos a state and a label, and record what they had before."""
        for photo, label in labels.items():
            row = self._store.row_of(photo, self._model.file_name(photo))
            label_before = SAME_LABEL if label == SAME_LABEL else self.label_of(photo)
            self._set(row, state, label, action)
            effect = Effect(photo, action, row.state, label_before, row.action, label)
            self._index.execute("INSERT INTO effects VALUES (?, ?, ?, ?, ?, ?)", *effect)

    def _revert(self, effect: Effect) -> bool:
        """Undo what an action did to a photo. Return False if the photo has been changed again, here or elsewhere."""
        row = self._index.photos[effect.photo]
        if row.action != effect.action:
            return False
        expected_labels = (effect.label_after, self._current_name(effect.label_after))
        if effect.label_after != SAME_LABEL and self.label_of(effect.photo) not in expected_labels:
            return False
        self._set(row, effect.state_before, self._current_name(effect.label_before), effect.action_before)
        return True

    def _set(self, row: Photo, state: InboxState, label: str | None, action: str | None) -> None:
        # Once a user has acted on a collected photo, it no longer counts towards the size limit and is never evicted.
        row = row._replace(state=state, action=action, collected_bytes=0)
        if label == SAME_LABEL:
            self._index.put([row])
        else:
            self._index.put([row._replace(error=None, refused_label=None)])
            self._store.pending.add(row.photo, label, self._model.classes)

    def _register(self, action: str) -> bool:
        """Record an action's id, and drop the oldest ones. Return False if the id is known already."""
        if self._index.execute("SELECT 1 FROM actions WHERE action = ?", action):
            return False
        self._index.execute("INSERT INTO actions (action) VALUES (?)", action)
        statement = "DELETE FROM actions WHERE number <= (SELECT max(number) FROM actions) - ?"
        self._index.execute(statement, MAX_UNDOABLE_ACTIONS)
        return True

    def _rows(self, photos: Iterable[int]) -> list[Photo]:
        return [self._index.photos[photo] for photo in photos if photo in self._index.photos]

    def _coming_classes(self) -> set[str]:
        """Return the classes that the model does not have yet, but that the user has named or given to a photo."""
        names = self._store.pending.class_names().union(self._store.drafts())
        return names - self._model.classes.indices.keys()

    def _new_among(self, names: Iterable[str]) -> set[str]:
        return set(names) - self._coming_classes() - self._model.classes.indices.keys() - {NONE_OF_THESE}

    def _current_name(self, label: str | None) -> str | None:
        """Return what a recorded label is called now, since its class may have been renamed or merged."""
        if not label:
            return label
        return self._model.classes.current_name(label) or label

    def _would_be_empty(self) -> bool:
        """Return whether the pending labels take every photo out of a model that has no class by name alone."""
        rows = self._model.classes.rows
        if not rows or any(row.by_name for row in rows):
            return False
        return not any(self.label_of(photo) for photo in self._model.labels)

    def _describe_teaching(
        self, labels: Mapping[int, str], labels_before: Mapping[int, str | None], new_classes: Collection[str]
    ) -> list[str]:
        if not labels:
            return []
        if labels == labels_before:
            return ["It already had that label."]
        sentences = [f"Taught {counted(len(labels), 'photo')} as {first_few(sorted(set(labels.values())), 3)}."]
        sentences += _describe_new_classes(new_classes)
        moved_from = Counter(before for photo, before in labels_before.items() if before and before != labels[photo])
        if moved_from:
            sentences.append(f"{moved_from.total():,} moved from {first_few(sorted(moved_from), 3)}.")
        leaving = {name: count for name, count in moved_from.items() if name not in labels.values()}
        return sentences + self._describe_emptied_classes(leaving)

    def _describe_emptied_classes(self, leaving: Mapping[str, int]) -> list[str]:
        """Return a sentence about the classes that lose all their photos, given how many leave each class."""
        rows = filter(None, map(self._model.classes.get, leaving))
        emptied = sorted(row.name for row in rows if row.images <= leaving[row.name] and not row.by_name)
        if not emptied:
            return []
        return [f"That leaves {first_few(emptied, 3)} without photos, so that class is removed."]


def _describe_new_classes(names: Collection[str]) -> list[str]:
    verb = "is a new class" if len(names) == 1 else "are new classes"
    return [f"{first_few(sorted(names), 3)} {verb}."] if names else []

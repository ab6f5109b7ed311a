"""What a person does with photos, and taking back exactly that.

An action is committed to the index, which is quick, and the model follows in the background. Its id comes from the
page, so one that is sent twice counts once.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence

from evergrow.data.class_names import look_alike_key
from evergrow.errors import DataError, counted, first_few
from evergrow.server.uploads import class_names
from evergrow.server.workplace.index import Index, Photo, State
from evergrow.server.workplace.pictures import Pictures
from evergrow.server.workplace.taught import Taught

MOST_ACTIONS = 1000
"""So many can be undone."""
UNTOUCHED = ""
"""An action that leaves the model alone has this in the place of a photo's labels."""


class Actions:
    def __init__(self, index: Index, pictures: Pictures, taught: Taught) -> None:
        self._index, self._pictures, self._taught = index, pictures, taught

    def teach(self, action: str, labels: Mapping[int, str], may_be_new: bool, only_waiting: bool = False) -> str:
        """Give what will happen, in words. Raises DataError for a class that is gone, unless it `may_be_new`.

        With `only_waiting`, a photo that has been answered elsewhere meanwhile keeps that answer.
        """
        with self._index.writing():
            known, rows = self._known_names(), self._index.photos
            names = {label: self._spelled(label, known, may_be_new) for label in set(labels.values())}
            new = sorted(set(names.values()) - self._known_names().keys() - set(self._taught.classes.indices))
            if not (present := [photo for photo in labels if photo in rows or photo in self._taught.labels]):
                raise DataError("The server no longer has those photos, so that answer was not taken. Add them again.")
            answered = {
                row.photo for row in map(rows.get, present) if row and row.state == "done" and row.action != action
            }
            targets = {photo: names[labels[photo]] for photo in present if not (only_waiting and photo in answered)}
            before = {
                photo: None if photo in rows and rows[photo].action == action else self._intended(photo)
                for photo in targets
            }
            self._record(action, {photo: ("done", label) for photo, label in targets.items()})
        moved = Counter(str(before[photo]) for photo, label in targets.items() if before[photo] not in (None, label))
        said = ["It had been taught that already."] * bool(targets)
        if any(before[photo] != label for photo, label in targets.items()):
            said = [f"Taught {counted(len(targets), 'photo')} as {first_few(sorted(set(targets.values())), 3)}."]
            said += [f"{first_few(new, 3)} {'is a new class' if len(new) == 1 else 'are new classes'}."] * bool(new)
        said += [f"{moved.total():,} moved from {first_few(sorted(moved), 3)}."] * bool(moved)
        for label in sorted(self._taught.classes.former_among(names)):
            if may_be_new and names[label] != label:
                said.append(f"{label} is now called {names[label]}.")
        if skipped := len(present) - len(targets):
            said.append(f"{counted(skipped, 'photo')} had been answered elsewhere meanwhile, and stayed so.")
        return " ".join([*said, *self._emptied(moved, set(targets.values()))])

    def forget(self, action: str, photos: Sequence[int]) -> str:
        with self._index.writing():
            labels = {photo: label for photo in photos if (label := self._intended(photo))}
            self._record(action, dict.fromkeys(labels, ("done", None)))
            self._index.keep_measured(filter(None, map(self._taught.measured, labels)))  # for undoing it
        return " ".join([f"Forgot {counted(len(labels), 'photo')}.", *self._emptied(Counter(labels.values()), set())])

    def place(self, action: str, photos: Sequence[int], state: State) -> str:
        """Put photos of the inbox aside, or bring them back."""
        with self._index.writing():
            rows = (row for row in map(self._index.photos.get, photos) if row and row.state != "done")
            count = counted(len(self._record(action, {row.photo: (state, UNTOUCHED) for row in rows})), "photo")
        return f"Put {count} aside." if state == "aside" else f"Brought {count} back."

    def delete(self, photos: Sequence[int]) -> str:
        """Only photos that were put aside can go for good. A taught one keeps its picture."""
        with self._index.writing():
            rows = [row for row in map(self._index.photos.get, photos) if row and row.state == "aside"]
            self._index.put([row._replace(state="done", action=None) for row in rows])
            gone = [row.photo for row in rows if not (row.photo in self._taught.labels or row.wish)]
            for photo in gone:
                self._pictures.delete(photo)
                self._index.drop([photo])
        taught = f" {len(rows) - len(gone)} had been taught, and can be forgotten in their class."
        return f"Deleted {counted(len(gone), 'photo')}." + taught * (len(gone) < len(rows))

    def undo(self, action: str, undone: Sequence[str]) -> str | None:
        """Say what could not be undone, if anything. Raises DataError if nothing could.

        An action that has not arrived yet is undone too, by not being taken.
        """
        index, restored, stayed = self._index, 0, 0
        with index.writing():
            if not self._is_new(action):
                return None
            for each in undone[::-1]:
                restored += self._is_new(each)
                effects = index.ask("SELECT * FROM effects WHERE action = ?", each)
                for photo, _, state, label, earlier, after in effects:
                    row, heir = index.photos[photo], after and (self._taught.classes.current_name(after) or after)
                    if row.action != each or (after != UNTOUCHED and self._intended(photo) not in (after, heir)):
                        stayed += 1
                        continue
                    label = label and (self._taught.classes.current_name(label) or label)
                    index.put([self._wishing(row, state, label, earlier)])
                    restored += 1
                index.ask("DELETE FROM effects WHERE action = ?", each)
            is_left_empty = self._taught.classes.rows and not (
                any(row.by_name for row in self._taught.classes.rows) or any(map(self._intended, self._taught.labels))
            )
        if not restored:
            raise DataError("Nothing was undone: those photos have since been changed again, deleted or erased.")
        if is_left_empty:
            return "A model cannot be empty, so it goes on guessing that class until you teach it another."
        return f"{counted(stayed, 'photo')} had been changed again, and stayed so." if stayed else None

    def _record(self, action: str, targets: Mapping[int, tuple[State, str | None]]) -> list[int]:
        """Give the photos that it applies to. One that has been deleted meanwhile is not among them."""
        index = self._index
        photos = [photo for photo in targets if photo in index.photos or photo in self._taught.labels]
        if not self._is_new(action):
            return photos
        for photo in photos:
            row = index.photos.get(photo) or Photo(photo, self._taught.name(photo), "done", time.time())
            state, label = targets[photo]
            before = UNTOUCHED if label == UNTOUCHED else self._intended(photo)
            index.put([self._wishing(row, state, label, action)])
            index.ask(
                "INSERT INTO effects VALUES (?, ?, ?, ?, ?, ?)", photo, action, row.state, before, row.action, label
            )
        return photos

    def _is_new(self, action: str) -> bool:
        if self._index.ask("SELECT 1 FROM actions WHERE action = ?", action):
            return False
        self._index.ask("INSERT INTO actions (action) VALUES (?)", action)
        self._index.ask("DELETE FROM actions WHERE number <= (SELECT max(number) FROM actions) - ?", MOST_ACTIONS)
        return True

    def _intended(self, photo: int) -> str | None:
        """Give the class that it has, or will have once the model has caught up."""
        row = self._index.photos.get(photo)
        return row.label if row and row.wish else self._taught.labels.get(photo)

    def _known_names(self) -> dict[str, str]:
        """Give the classes that the model does not have yet, each with what its look-alikes share."""
        pending = {row.label for row in self._index.photos.values() if row.wish and row.label}
        return {name: look_alike_key(name) for name in pending.union(self._index.drafts())}

    def _spelled(self, label: str, known: dict[str, str], may_be_new: bool) -> str:
        """A name that looks like a class's, as in another letter case, means that class, and so does a former name.

        A new name joins `known`.
        """
        if label in self._taught.classes.indices:
            return label
        look = look_alike_key(name := class_names([label])[0])
        same = self._taught.by_look.get(look) or next((each for each in known if known[each] == look), None)
        if same := same or self._taught.classes.current_name(name):
            return same
        if not may_be_new:
            raise DataError(f"The class {name} has been removed meanwhile, so that answer was not taken. Answer again.")
        known[name] = look
        return name

    def _emptied(self, leaving: Mapping[str, int], staying: set[str]) -> list[str]:
        rows = filter(None, map(self._taught.classes.get, leaving.keys() - staying))
        gone = sorted(row.name for row in rows if row.images <= leaving[row.name] and not row.by_name)
        return [f"That leaves {first_few(gone, 3)} without photos, so it goes."] * bool(gone)

    def _wishing(self, row: Photo, state: State, label: str | None, action: str | None) -> Photo:
        row = row._replace(state=state, action=action, collected_bytes=0)
        if label == UNTOUCHED:
            return row
        was_class = label in self._taught.classes.indices
        return row._replace(label=label, wish="learn" if label else "forget", error=None, was_class=was_class)

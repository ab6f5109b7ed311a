"""`ReviewQueue`: the inbox and the pending labels of one served model, and the thread that works through them."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from evergrow.data.images.formats import ImageBytes
from evergrow.errors import DataError, EvergrowError, ImageError, ModelError
from evergrow.server.errors import message_of
from evergrow.server.jobs import Job, JobProgress
from evergrow.server.review.actions import Actions
from evergrow.server.review.collecting import Collector
from evergrow.server.review.filing import CLASS_REMOVED, Filing
from evergrow.server.review.guessing import Guesser
from evergrow.server.review.learning import Entries, Learner
from evergrow.server.review.originals import Originals
from evergrow.server.review.pictures import INCOMING, open_pictures
from evergrow.server.review.ranking import Group
from evergrow.server.review.store import PhotoStore
from evergrow.server.review.usage import Usage
from evergrow.server.served import ServedModel
from evergrow.server.worker import Worker
from evergrow.utils.reporting import warn
from evergrow.view import EarlierStates, ModelView, short_hash

MAX_WAITING = 20_000
MAX_WARNINGS = 10

IDLE_SECONDS = 1
"""How often the thread looks whether a command has changed the model."""
RETRY_SECONDS = 5
"""How long the thread waits after a fault."""
HOLD_SECONDS = 20
"""How long learning waits for the next request of an upload that comes in several."""


class ReviewQueue:
    """Routes only write to the store and wake the thread, so they answer quickly. The thread then does these in turn:

    1. It follows the model: it files the pictures, and deletes what has been erased.
    2. It learns some of the pending labels.
    3. It saves the counts of predictions, and the collected photos.
    4. It encodes some new photos, and renews the guesses and the groups of the inbox.

    Attributes:
        model: The state of the model that the thread has last seen.
        guesser: It has the guesses and groups that the thread has last made.
        collector: It is None without `--collect`.

    Raises:
        SettingsError: The photos cannot be kept where the options say.
    """

    def __init__(self, served: ServedModel) -> None:
        self.served = served
        pictures = open_pictures(served)
        # A server that is to keep no photos, or only to predict, must not give away those that the model has learned.
        shows_originals = pictures.root and not served.read_only
        self.store = PhotoStore(pictures, Originals() if shows_originals else None)
        self.usage = Usage(self.store.index)
        self.collector = Collector(self.store) if served.options.collect else None
        self.model = served.current()
        self.guesser = Guesser(self.store)

        self._worker = Worker("the photos", self._step, IDLE_SECONDS, RETRY_SECONDS)
        self._learning_job = Job()
        self._model_lock = threading.RLock()  # held while the store follows the model, or the server changes it
        self._earlier: EarlierStates | None = None
        self._filed_for: ModelView | None = None
        self._needs_filing = True
        self._learn_from = 0.0
        self._warnings: deque[dict[str, str]] = deque(maxlen=MAX_WARNINGS)
        self._version = ""

        with self._reporting_faults():
            self._follow_model()
        self._rank()

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        """Ask the thread to stop. The labels that it has not learned stay in the queue for the next start."""
        self._learning_job.is_cancelled = True
        self._worker.stop()

    def close(self) -> None:
        self.stop()
        self._worker.join()
        try:
            self._save_usage()
        except (EvergrowError, OSError) as error:
            warn("The last predictions were not recorded. %s", message_of(error))
        self.store.close()

    def add(self, pictures: Sequence[ImageBytes], has_label: bool = False) -> list[int | ImageError]:
        """Put photos in the inbox, as `PhotoStore.add` does. Raises DataError if the inbox is full."""
        if self.store.count_waiting() + len(pictures) > MAX_WAITING:
            raise DataError(f"The inbox holds at most {MAX_WAITING:,} photos. Label some, or put them aside.")
        model = self.served.current()
        results = self.store.add(pictures, model, has_label=has_label)
        if any(photo in model.labels or photo in model.boxes_by_photo for photo in results):
            self._needs_filing = True
        self._worker.wake()
        return results

    @contextmanager
    def actions(self) -> Iterator[Actions]:
        """Yield the page's actions. They see the model and the pending labels as of one moment."""
        with self.store.index.lock:
            yield Actions(self.store, self.model)
        self._worker.wake()

    def hold_learning(self, more_follow: bool) -> None:
        """A folder comes in several requests. Wait for the next one, so that all its classes are learned together.

        Call this inside `actions`, so that the thread sees the hold and the request's labels together.
        """
        self._learn_from = time.monotonic() + HOLD_SECONDS if more_follow else 0

    @contextmanager
    def direct_change(self, pictures: Sequence[ImageBytes] = ()) -> Iterator[None]:
        """Surround a change that a request makes itself, such as a rename. The pending labels are learned before it.

        Args:
            pictures: The photos that the change teaches. They are on disk before the change is, so a kill loses none.
        """
        photos = {short_hash(picture.content): picture for picture in pictures} if self.store.pictures.root else {}
        with self._model_lock:
            while self._learn_pending(ignore_hold=True):
                pass
            before = self.served.current()
            try:
                for photo, picture in photos.items():
                    self.store.pictures.put(photo, picture, INCOMING)
                yield
                with self._reporting_faults(), self.store.index.transaction():
                    rows = [self.store.row_of(photo, self.store.pictures.name(photo)) for photo in photos]
                    self.store.mark_learned(rows, before)
            finally:
                self._needs_filing = True
                with self._reporting_faults():
                    self._follow_model()
                self._worker.wake()

    def groups(self) -> list[Group]:
        store = self.store
        with store.index.lock:
            model = self.model
            rows = store.index.all_photos()
            pending = store.pending.by_photo()
            boxes = store.boxes.by_photo(model)

        def is_taught(photo: int) -> bool:
            return any(example in model.labels and example not in pending for example in (photo, *boxes.get(photo, ())))

        return self.guesser.ranking.current_groups(rows, is_taught)

    def status(self) -> dict[str, Any]:
        """Return what the page polls for. This waits for no change, so a server that does not answer it has hung."""
        is_idle = self._worker.is_idle
        to_learn = self.store.pending.count_to_learn()
        return {
            "stamp": self.model.stamp,
            "version": self._version,
            "is_settled": is_idle and (self.served.read_only or not to_learn),
            "waiting": self.store.count_waiting(),
            "to_learn": to_learn,
            "is_guessing": self.guesser.is_busy,
            "many_unknown": self.guesser.ranking.has_many_unknown or self.usage.has_many_unknown(),
            "trouble": self._worker.fault,
            "warnings": list(self._warnings),
            "drafts": [name for name in self.store.drafts() if name not in self.model.classes.indices],
        }

    def _step(self, was_woken: bool) -> bool:
        """Do a little of each kind of work, and return whether more is left."""
        try:
            with self._model_lock:
                self._follow_model()
                has_learned = self._learn_pending()
        finally:
            has_collected = self._save_usage()
        may_have_new_photos = was_woken or has_learned or has_collected or self.guesser.is_busy
        if may_have_new_photos or self.guesser.ranking.stamp != self.model.stamp:
            self.guesser.work(self.model, lambda: self._worker.is_interrupted)
            self._rank()
        return has_learned or self.guesser.is_busy

    def _follow_model(self) -> bool:
        """Bring the store up to date with the model on disk. Return False if that has changed again meanwhile."""
        model = self.served.current()
        self.model = model
        self.served.require_present()
        if self.served.is_file or (model is self._filed_for and not self._needs_filing):
            return True
        self._earlier = model.earlier_states(self._earlier) if model.has_learned else None
        if model.has_learned and not self._earlier:
            return False

        before = self._filed_for or model
        self._filed_for = None  # so a pass that fails is repeated
        self._needs_filing = False
        filing = Filing(self.store, model, self._earlier)
        try:
            has_dropped_labels = filing.follow_classes()
            filing.file_photos()
            if filing.drop_erased_names():
                self._warnings.clear()  # they may name an erased class
        except ModelError:
            if model.earlier_states():
                raise
            return False  # a command has just deleted an earlier state
        if has_dropped_labels:
            self._warn([CLASS_REMOVED])
        self.store.record_change(before, model)
        self._filed_for = model
        return True

    def _learn_pending(self, ignore_hold: bool = False) -> bool:
        """Make one change from the pending labels, and return whether more may be left."""
        if self.served.read_only or not self._due_labels(ignore_hold):
            return False
        if not self._follow_model():
            return True
        learner = Learner(self.served, self.store, self.model, JobProgress(job=self._learning_job))
        outcome = learner.make_next_change(self._due_labels(ignore_hold))
        if not outcome:
            return False
        changed_model = self.served.current()
        with self.store.index.lock:  # so an action finds each label either in the queue or in the model
            self.model = changed_model
            learner.finish(outcome)
        self._warn(outcome.warnings)
        self._needs_filing = True
        self._follow_model()
        return True

    def _due_labels(self, ignore_hold: bool) -> Entries:
        """Return the pending labels, or none while learning waits for the rest of an upload."""
        with self.store.index.lock:
            is_held = time.monotonic() < self._learn_from and not ignore_hold
            return {} if is_held else self.store.pending.by_photo()

    def _save_usage(self) -> bool:
        """Save the collected photos and the counts of predictions. Return whether the inbox has new photos."""
        has_collected = bool(self.collector and self.collector.save(self.served.current()))
        with self._model_lock:  # so that no count is written under a class's name after that class's erasure
            self.usage.save(self.served.current().classes)
        return has_collected

    def _rank(self) -> None:
        self.guesser.rank(self.model)
        self._version = secrets.token_hex(8)  # the page loads the groups again when this changes

    def _warn(self, warnings: Sequence[str]) -> None:
        """Have the page show these warnings, as one notice."""
        if warnings:
            self._warnings.append({"id": secrets.token_hex(8), "text": " ".join(warnings)})

    @contextmanager
    def _reporting_faults(self) -> Iterator[None]:
        """A fault of the store must not stop the server's start, or fail a saved change. The thread tries again."""
        try:
            yield
        except (EvergrowError, OSError) as error:
            self._worker.report(error)

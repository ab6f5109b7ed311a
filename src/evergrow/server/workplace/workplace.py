"""The workplace, and its thread, which learns the answers, files the pictures, and guesses at the photos that wait."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from evergrow.data.images.decoding import thumbnail
from evergrow.data.images.formats import CachedEmbedding, ImageBytes
from evergrow.errors import DataError, EvergrowError, ImageError, ModelError, SettingsError, as_option
from evergrow.model.examples import as_stored
from evergrow.model.photos import example_id, short_hash
from evergrow.server.jobs import Job, JobProgress
from evergrow.server.refusals import CancelledError, refusal
from evergrow.server.served import Options, Served
from evergrow.server.served_folder import ServedFolder
from evergrow.server.workplace.actions import Actions
from evergrow.server.workplace.filing import Filing, note_change
from evergrow.server.workplace.index import Index, Photo
from evergrow.server.workplace.learning import Learner
from evergrow.server.workplace.past import Past
from evergrow.server.workplace.pictures import INBOX, INCOMING, PictureFolder, Pictures
from evergrow.server.workplace.production import Production
from evergrow.server.workplace.ranking import Group, Ranking
from evergrow.server.workplace.taught import Taught
from evergrow.utils.files import real_path
from evergrow.utils.reporting import Progress, warn

log = logging.getLogger(__name__)

MOST_WAITING = 20_000
THUMBNAIL_SIDE = 320
SECONDS_IDLE, SECONDS_ENCODING, SECONDS_AFTER_A_FAULT, SECONDS_FOR_MORE = 1, 2, 5, 20
PHOTOS_TO_ENCODE = 4
"""An answer waits for at most so many photos to be encoded."""


class Workplace:
    def __init__(self, served: Served[Any], options: Options) -> None:
        """Raises SettingsError where the photos cannot be kept."""
        self.served, self.pictures = served, _pictures_for(served, options)
        self.index = Index(self.pictures.root)
        self.production = Production(self.index, options.collect)
        self.taught, self.ranking = Taught(served.current()), Ranking()
        self._writable = served if isinstance(served, ServedFolder) and not served.read_only else None
        self._past = Past(served.folder) if isinstance(served, ServedFolder) else None
        self._measured: dict[int, CachedEmbedding] = {}
        """The photos that wait have these features."""
        self._job, self._learn_from = Job(0), 0.0
        self._is_encoding = False
        self._trouble: str | None = None
        self._filed: tuple[Taught, int] | None = None
        self._additions = 0
        """The folder agrees with that state of the model, after so many additions."""
        self._warnings: deque[tuple[int, str]] = deque(maxlen=10)
        self._run, self._version = secrets.token_hex(4), 0
        self._wakes = self._wakes_done = 0
        """The thread has been asked to look so many times, and has finished so many of those."""
        self._turn, self._wake = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="workplace", daemon=True)
        self._follow_or_report()
        self._rank()

    def start(self) -> None:
        self.wake()
        self._thread.start()

    def stop(self) -> None:
        """What is not learned by now stays in the index for the next start."""
        self._job.is_cancelled = True
        self._wake.set()

    def close(self) -> None:
        self.stop()
        self._thread.join()
        try:
            self._keep_production()
        except (EvergrowError, OSError) as error:
            warn("The last predictions were not recorded. %s", refusal(error)[1]["detail"])
        self.index.close()
        self.pictures.close()

    def wake(self) -> None:
        self._wakes += 1
        self._wake.set()

    def expect_more(self, is_expected: bool) -> None:
        """A folder comes in several requests, and its classes are to be judged whole."""
        self._learn_from = time.monotonic() + SECONDS_FOR_MORE * is_expected

    @contextmanager
    def acting(self) -> Iterator[Actions]:
        """The model's photos and the wishes for them are seen as of one moment."""
        with self.index.lock:
            yield Actions(self.index, self.pictures, self.taught)
        self.wake()

    @contextmanager
    def changing(self, photos: Sequence[ImageBytes] = ()) -> Iterator[None]:
        """Surround a change that is not made of answers. Those that came before it are learned first.

        The `photos` are on disk before the change is, and are kept if the model has them afterwards.
        """
        with self._turn:
            while self._learn():
                pass
            try:
                for picture in photos if self.pictures.root else ():
                    self.pictures.put(short_hash(picture.content), picture, INCOMING)
                yield
            finally:
                self._filed = None
                self._follow_or_report()
                self.wake()

    def add(
        self, pictures: Sequence[ImageBytes], collected: Sequence[CachedEmbedding] = (), waits: bool = True
    ) -> list[int | ImageError]:
        """Put photos up for review. Give each one's hash, or why it is none.

        Unless it `waits`, one that is there already stays as it is, since an answer for it follows.
        """
        if self.status()["waiting"] + len(pictures) > MOST_WAITING and not collected:
            raise DataError(f"The inbox holds at most {MOST_WAITING:,} photos. Answer some, or put them aside.")
        results: list[int | ImageError] = []
        learned = self.taught_now().labels
        for position, picture in enumerate(pictures):
            try:
                small, photo = thumbnail(picture, position, THUMBNAIL_SIDE), short_hash(picture.content)
            except ImageError as error:
                results.append(error)
                continue
            with self.index.writing():
                self.pictures.put(photo, picture, INBOX)
                row = self.index.photos.get(photo) or Photo(photo, picture.name, "waiting", time.time())
                if photo not in learned and not row.wish:  # it starts anew, even if it was forgotten before
                    self.pictures.move(photo, INBOX)
                    row = row._replace(state="waiting", learned_at=None)
                size = len(picture.content) * bool(collected)
                self.index.put([row._replace(state="waiting" if waits else row.state, collected_bytes=size)])
                self.index.ask("INSERT OR REPLACE INTO thumbnails VALUES (?, ?)", photo, small)
                self.index.keep_measured(collected[position : position + 1])
            results.append(photo)
        self._additions += any(photo in learned for photo in results)
        self.wake()
        return results

    def taught_now(self) -> Taught:
        """The thread may not have seen a command's change yet."""
        model, taught = self.served.current(), self.taught
        return taught if model is taught.model else Taught(model)

    def groups(self) -> list[Group]:
        return self.ranking.of(self.index.all(), self.taught)

    def with_photos(self, history: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Give each entry some photos of its change. One without a stamp is of the state before the entry above it."""
        model, entries, place = self.taught.model, [], -1
        stamps = model.state.log.stamps[::-1] if model else []
        for entry in history:
            place = stamps.index(entry["stamp"]) if entry["stamp"] in stamps else place + 1
            rows = self.index.ask("SELECT photo FROM changes WHERE stamp = ?", "".join(stamps[place : place + 1]))
            entries.append(entry | {"photos": [example_id(photo) for (photo,) in rows if photo in self.pictures]})
        return entries

    def status(self) -> dict[str, Any]:
        """It waits for no change, so a server that does not answer it has hung."""
        is_done, rows = self._wakes_done == self._wakes, self.index.all()
        to_learn = sum(row.wish == "learn" for row in rows)
        return {
            "stamp": self.taught.stamp,
            "version": f"{self._run}-{self._version}",
            "is_settled": is_done and not (to_learn and self._writable),
            "waiting": sum(row.state == "waiting" for row in rows),
            "to_learn": to_learn,
            "is_encoding": self._is_encoding,
            "trouble": self._trouble,
            "warnings": [{"id": f"{self._run}-{number}", "text": text} for number, text in list(self._warnings)],
            "drafts": [name for name in self.index.drafts() if name not in self.taught.classes.indices],
        }

    def _work(self) -> None:
        while not self._job.is_cancelled:
            self._wake.clear()
            wakes, seconds = self._wakes, SECONDS_IDLE
            try:
                if self._step(is_asked=wakes != self._wakes_done):
                    continue
                self._wakes_done, self._trouble = wakes, None
            except CancelledError:
                return
            except (EvergrowError, OSError) as error:
                self._report(error)
                seconds = SECONDS_AFTER_A_FAULT
            except Exception as error:  # the server goes on, and its log has the rest
                log.exception("The work on the photos failed: %r", error)
                self._trouble, seconds = f"The work on the photos failed: {error!r}.", SECONDS_AFTER_A_FAULT
            self._is_encoding = False
            self._wake.wait(seconds)

    def _step(self, is_asked: bool) -> bool:
        """Do a little of each kind of work, and say whether more is left."""
        try:
            with self._turn:
                self._follow()
                has_learned = time.monotonic() >= self._learn_from and self._learn()
        finally:
            self._keep_production()
        has_encoded = (is_asked or self.ranking.stamp != self.taught.stamp) and self._encode()
        if is_asked or self.ranking.stamp != self.taught.stamp:
            self._rank()
        return has_learned or has_encoded

    def _learn(self) -> bool:
        if not (self._writable and any(row.wish for row in self.index.all())):
            return False
        self._follow()
        learner = Learner(self._writable, self.index, self.pictures, JobProgress(job=self._job))
        rows, warnings = learner.step(self.taught)
        taught = Taught(self.served.current())
        with self.index.writing():
            settled = []
            for row in rows:
                now = self.index.photos.get(row.photo)
                if not now or (now.wish, now.action) != (row.wish, row.action):
                    continue  # it has been answered again meanwhile, and keeps its new wish
                row = row._replace(wish=None, state=row.state if row.error else now.state)
                if row.state != "done" and row.photo not in taught.labels:
                    self.pictures.move(row.photo, INBOX)
                    row = row._replace(learned_at=None)
                settled.append(row)
            self.index.put(settled)
            before, self.taught = self.taught, taught
        self._warnings += [(time.monotonic_ns(), " ".join(warnings))] * bool(warnings)
        self._filed = None if rows else self._filed
        self._follow(before)
        return bool(rows)

    def _follow(self, before: Taught | None = None) -> None:
        """Take up the model as it is on disk, whoever has changed it."""
        model, before = self.served.current(), before or self.taught
        if model is not self.taught.model:
            self.taught = Taught(model)
        self.served.require_present()
        now = self.taught, self._additions
        # If the model has changed again already, the next look files the photos.
        if self._filed == now or not (self._past and self._past.advance_to(self.taught.stamp)):
            return
        filing = Filing(self.index, self.pictures, self.taught, self._past)
        try:
            filing.file_photos()
            if filing.drop_erased_names():
                self._warnings.clear()  # they may name an erased class
        except ModelError:
            if self._past.advance_to(self.taught.stamp):
                raise
            return  # a command has just deleted an earlier state, and the next look starts from its change
        note_change(self.index, before, self.taught)
        with self.index.writing():
            for name in self.taught.classes.indices.keys() & self.index.drafts():
                self.index.ask("DELETE FROM drafts WHERE name = ?", name)
        self._filed = now

    def _follow_or_report(self) -> None:
        """A fault in the filing must not stop the server's start or fail a saved change. The thread tries again."""
        try:
            self._follow()
        except (EvergrowError, OSError) as error:
            self._report(error)

    def _report(self, error: EvergrowError | OSError) -> None:
        """Show a fault on the page, and log it once."""
        if (detail := refusal(error)[1]["detail"]) != self._trouble:
            warn("%s", detail)
        self._trouble = detail

    def _keep_production(self) -> None:
        self._collect()
        with self._turn:  # so that no count of a class is written after that class's erasure
            self.production.write_counts(self.taught_now().classes)

    def _collect(self) -> None:
        new = self.production.take_new(list(self._measured.values()))
        if new := [
            pair for pair in new if pair[1].photo not in self.index.photos and pair[1].photo not in self.taught.labels
        ]:
            self.add([picture for picture, _ in new], [measured for _, measured in new])
            with self.index.writing():
                for photo in self.production.surplus():
                    self.pictures.delete(photo)
                    self.index.drop([photo])
            self._rank()

    def _unmeasured(self) -> list[Photo]:
        """Bring the features in memory up to date, and give the photos that have none yet."""
        rows = [row for row in self.index.all() if row.state != "done" and not row.error]
        if not (rows and (model := self.served.for_embeddings())):
            self._measured = {}
            return []
        space, kept = model.embedding_space, self._measured
        found = (
            own
            if (own := kept.get(row.photo)) and own.embedding_space == space
            else self.index.measured(row.photo, space)
            for row in rows
        )
        self._measured = {each.photo: each for each in found if each}
        return [row for row in rows if row.state == "waiting" and row.photo not in self._measured]

    def _encode(self) -> bool:
        """Go on for a moment, or until something else is asked for. Say whether there was anything to encode."""
        if not ((rows := self._unmeasured()) and (model := self.served.for_embeddings())):
            return False
        self._is_encoding = True
        started = time.monotonic()
        for part in (rows[start : start + PHOTOS_TO_ENCODE] for start in range(0, len(rows), PHOTOS_TO_ENCODE)):
            sources = [self.pictures.get(row.photo) or ImageBytes(row.name, b"", "its picture is gone") for row in part]
            for batch in model.encoder.batches(sources, Progress(), "Looking"):
                found = zip(batch.indices, as_stored(batch.embeddings), batch.sketches, strict=True)
                with self.index.writing():
                    self.index.keep_measured(
                        CachedEmbedding(part[at].photo, model.embedding_space, *own) for at, *own in found
                    )
                    failed = ((self.index.photos.get(part[at].photo), error) for at, error in batch.errors.items())
                    self.index.put([row._replace(error=str(error)) for row, error in failed if row])
            if self._wake.is_set() or time.monotonic() - started > SECONDS_ENCODING:
                break
        return True

    def _rank(self) -> None:
        self._unmeasured()
        waiting = {row.photo for row in self.index.all() if row.state == "waiting"}
        measured = {photo: each for photo, each in self._measured.items() if photo in waiting}
        self.ranking = self.ranking.renewed(self.taught, measured, self.served.for_embeddings())
        self._version += 1


def _pictures_for(served: Served[Any], options: Options) -> Pictures:
    """A server that only predicts keeps nothing, unless it is asked to."""
    if options.photos and not options.keeps_photos:
        raise SettingsError(
            f"{as_option('photos')} and {as_option('no_photos')} contradict each other. Give one of them."
        )
    if not options.keeps_photos or (served.read_only and not (options.photos or options.collect)):
        return Pictures()
    beside = real_path(options.path.expanduser()).with_name(f"{served.name}-photos")
    return PictureFolder(options.photos or beside, options.path)

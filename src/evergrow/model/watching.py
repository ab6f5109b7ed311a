"""Answers over time: one when what is seen has changed, and has stayed so for a moment."""

import re
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evergrow.data.images.formats import has_image_suffix
from evergrow.data.images.frames import Frame
from evergrow.data.images.parts import WHOLE, Box, parts_of
from evergrow.data.regions import RegionSpec
from evergrow.data.sources.opening import existing
from evergrow.data.sources.unlabelled import Window, checked_period
from evergrow.errors import ImageError, SettingsError, option
from evergrow.model.answers import Question, predictions
from evergrow.model.predictor import Predictor
from evergrow.results import Prediction
from evergrow.utils.extras import require_extra
from evergrow.utils.notices import warn
from evergrow.utils.progress import Progress

HELD = 3
"""An answer is reported once so many frames in a row have had it."""
GLANCE, LEAST_CHANGE = 24, 14
"""A frame is encoded if, at this size, some pixel differs by this from the last one that was. Noise averages out."""
MOST_FILES = 10_000
CAMERA = re.compile(r"\d+|/dev/.*|video=.*")


def watch(
    model: Callable[[], Predictor], source: str, question: Question, regions: RegionSpec, every: float
) -> Generator[Prediction | ImageError, None, None]:
    """Do what `Classifier.watch` describes. `model` gives the one to answer by, whenever it is asked."""
    question.check(model())
    every = checked_period(every)
    if Path(source).is_dir():
        from evergrow.data.video.arrivals import arrivals

        return _of_files(model, arrivals(Path(source)), question, regions)
    is_live = "://" in source or (CAMERA.fullmatch(source) and not Path(source).is_file())
    source = source if is_live else str(existing(source))
    if not is_live and has_image_suffix(source):
        raise SettingsError(f"{source} is a photo. Watch its folder, or predict it.")
    require_extra("data", "Reading video")
    from evergrow.data.video import decoding, live

    return of_frames(
        model, (live.live_frames if is_live else decoding.frames_of)(source, every), question, regions.cells
    )


def of_frames(
    model: Callable[[], Predictor], frames: Iterable[Frame], question: Question, boxes: Sequence[Box]
) -> Generator[Prediction | ImageError, None, None]:
    cells, last, recent = [_Cell(box) for box in boxes or [WHOLE]], None, deque[Frame](maxlen=HELD)
    for frame in frames:
        now = model()
        recent.append(frame)
        for cell in cells:
            cell.look(frame.image, anew=now is not last)
        for count in 1, HELD:  # a picture is encoded when it is new, and again without noise when it has stayed
            if due := [cell for cell in cells if cell.still == count]:
                mean = _mean(list(recent)[-count:])
                pictures = parts_of(mean, [cell.box for cell in due]) if boxes else [mean]
                for cell, answer in zip(due, predictions(now, [Window(pictures)], question, Progress()), strict=True):
                    if isinstance(answer, ImageError):
                        raise answer
                    cell.take(answer)
        last = now
        yield from filter(None, (cell.held() for cell in cells))
    if not any(cell.reported for cell in cells):
        warn(
            "No answer lasted for %d frames, so none is reported. Look more often, with a lower %s.",
            HELD,
            option("every"),
        )


def _mean(frames: Sequence[Frame]) -> Frame:
    """It has the time of the first."""
    mean = frames[0].image
    for count, frame in enumerate(frames[1:], 2):  # a stream may come back in another size
        mean = Image.blend(mean.resize(frame.image.size), frame.image, 1 / count)
    return replace(frames[0], image=mean)


def _of_files(
    model: Callable[[], Predictor], files: Iterable[tuple[str, bool]], question: Question, regions: RegionSpec
) -> Generator[Prediction | ImageError, None, None]:
    """Each new file is news. One that is written again, as a camera's latest is, is so when its answer changes."""
    reported = OrderedDict[object, object]()
    for file, is_new in files:
        for answer in predictions(model(), [regions.divided(Window([file]))], question, Progress()):
            if isinstance(answer, ImageError):
                yield answer
                continue
            earlier, reported[file, answer.box] = reported.pop((file, answer.box), None), _gist(answer)
            if len(reported) > MOST_FILES:
                reported.popitem(last=False)
            if is_new or earlier != _gist(answer):
                yield answer


@dataclass
class _Cell:
    """The whole frame, or one part of it."""

    box: Box
    still: int = 0
    """So many frames in a row have shown the same."""
    _glance: NDArray[np.int16] | None = None
    _answer: Prediction | None = None
    _frames: int = 0
    """So many in a row have had that answer. It has the time of the first."""
    reported: object = None

    def look(self, image: Image.Image, anew: bool) -> None:
        glance = np.asarray(
            image.resize((GLANCE, GLANCE), Image.Resampling.BOX, self.box.in_pixels(*image.size)), np.int16
        )
        if anew or self._glance is None or np.abs(glance - self._glance).max() >= LEAST_CHANGE:
            self._glance, self.still = glance, 0
        self.still += 1

    def take(self, answer: Prediction) -> None:
        if self._answer and _gist(answer) == _gist(self._answer):
            self._answer = replace(answer, time=self._answer.time)
        else:
            self._answer, self._frames = answer, self.still - 1

    def held(self) -> Prediction | None:
        """Count a frame, and give the answer if it is due."""
        self._frames += 1
        if not self._answer or self._frames < HELD or _gist(self._answer) == self.reported:
            return None
        self.reported = _gist(self._answer)
        return self._answer


def _gist(answer: Prediction) -> object:
    return answer.label, answer.unknown

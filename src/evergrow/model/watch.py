"""Watching a video, a stream, a camera or a folder, and reporting a prediction whenever the answer changes."""

import re
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evergrow.data.images.boxes import WHOLE, Box, Region, regions_of
from evergrow.data.images.formats import has_image_suffix, has_video_suffix
from evergrow.data.images.inputs import Frame
from evergrow.data.regions import RegionSpec
from evergrow.data.sources.opening import existing_path
from evergrow.data.sources.unlabelled import Window, checked_period
from evergrow.errors import DataError, ImageError, SettingsError, as_option
from evergrow.model.prediction import Results, predict_windows
from evergrow.model.predictor import Predictor
from evergrow.model.scoring import PredictionOptions
from evergrow.results import Prediction
from evergrow.utils.extras import require_extra
from evergrow.utils.reporting import Progress, warn

STABLE_FRAMES = 3
"""An answer is reported once this many looks in a row have had it. A frame that stays on screen is looked at again."""

THUMBNAIL_SIDE = 24
"""Frames are compared at this size, at which sensor noise averages out."""

MIN_PIXEL_CHANGE = 14
"""The scene has changed if some pixel of the thumbnail differs by this much, out of 255."""

MAX_REMEMBERED_FILES = 10_000

CAMERA = re.compile(r"\d+|/dev/.*|video=.*")

CurrentModel = Callable[[], Predictor]
"""Returns the model as it is at that moment, since it may be corrected while it watches."""


def watch(
    current_model: CurrentModel, source: str, options: PredictionOptions, regions: RegionSpec, every: float
) -> Results:
    """Implement `Classifier.watch`, which describes the arguments."""
    options.check(current_model())
    every = checked_period(every)
    if Path(source).is_dir():
        from evergrow.data.video.arrivals import arrivals

        groups = arrivals(Path(source), current_model().encoder.batch_size)
        return _watch_files(current_model, groups, options, regions, every)

    is_live = "://" in source or (CAMERA.fullmatch(source) and not Path(source).is_file())
    if not is_live:
        source = str(existing_path(source))
        if has_image_suffix(source):
            raise SettingsError(f"{source} is a photo. Watch its folder, or predict it.")
    return watch_frames(current_model, _frames(source, bool(is_live), every), options, regions.cells)


def _frames(source: str, is_live: bool, every: float) -> Iterable[Frame]:
    require_extra("data", "Reading video")
    from evergrow.data.video import decoding, live

    read = live.live_frames if is_live else decoding.frames_of
    return read(source, every, STABLE_FRAMES)


def watch_frames(
    current_model: CurrentModel, frames: Iterable[Frame], options: PredictionOptions, boxes: Sequence[Box]
) -> Results:
    """Follow each box of the frames, or else the whole frame.

    Most frames are not encoded at all. A region is encoded when its scene has just changed. It is encoded once more
    when the scene has stayed for `STABLE_FRAMES`, this time as the mean of those frames, which has less noise.
    """
    trackers = [_RegionTracker(box) for box in boxes or [WHOLE]]
    recent_frames = deque[Frame](maxlen=STABLE_FRAMES)
    previous_model = None
    for frame in frames:
        model = current_model()
        recent_frames.append(frame)
        for tracker in trackers:
            tracker.see(frame.image, is_new_model=model is not previous_model)
        previous_model = model

        for frame_count in (1, STABLE_FRAMES):
            due = [tracker for tracker in trackers if tracker.unchanged_frames == frame_count]
            if not due:
                continue
            mean = _mean_frame(list(recent_frames)[-frame_count:])
            images = regions_of(mean, [tracker.box for tracker in due]) if boxes else [mean]
            for tracker, result in zip(due, predict_windows(model, [Window(images)], options, Progress()), strict=True):
                if isinstance(result, ImageError):
                    raise result
                tracker.update(result.predictions)

        for tracker in trackers:
            yield from tracker.end_frame()

    if not any(tracker.reported for tracker in trackers):
        warn(
            "No answer lasted for %d looks, so none is reported. Look more often, with a lower %s.",
            STABLE_FRAMES,
            as_option("every"),
        )


def _watch_files(
    current_model: CurrentModel,
    groups: Iterable[Mapping[str, bool]],
    options: PredictionOptions,
    regions: RegionSpec,
    every: float,
) -> Results:
    """Report every new photo, and watch every new video.

    A photo that is overwritten, as a camera's latest.jpg is, is reported when its answer changes.

    Args:
        groups: The files that have arrived together, and whether each one's path is new.
    """
    last_answers = OrderedDict[object, object]()
    for is_new in groups:
        photos = Window([file for file in is_new if not has_video_suffix(file)])
        for result in predict_windows(current_model(), [regions.divided(photos)], options, Progress()):
            if isinstance(result, ImageError):
                yield result
                continue
            path = str(result.predictions[0].path)
            key = path, result.source.box if isinstance(result.source, Region) else None
            previous = last_answers.pop(key, None)
            last_answers[key] = _answer_of(result.predictions)
            if len(last_answers) > MAX_REMEMBERED_FILES:
                last_answers.popitem(last=False)
            if is_new[path] or previous != last_answers[key]:
                yield from result.predictions

        for video in filter(has_video_suffix, is_new):
            try:
                yield from watch_frames(current_model, _frames(video, False, every), options, regions.cells)
            except (DataError, SettingsError) as error:  # one file must not end the watch
                warn("Left out a file. %s", error)


@dataclass
class _RegionTracker:
    """The state of one watched region.

    Attributes:
        unchanged_frames: The number of frames in a row that have shown the same scene.
        reported: The answer that was last reported.
    """

    box: Box
    unchanged_frames: int = 0
    reported: object = None
    _thumbnail: NDArray[np.int16] | None = None
    _predictions: Sequence[Prediction] = ()
    _frames_with_answer: int = 0

    def see(self, image: Image.Image, is_new_model: bool) -> None:
        """Compare a frame with the one in which the scene last changed. A new model counts as a change."""
        size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
        thumbnail = np.asarray(image.resize(size, Image.Resampling.BOX, self.box.in_pixels(*image.size)), np.int16)
        if is_new_model or self._thumbnail is None or np.abs(thumbnail - self._thumbnail).max() >= MIN_PIXEL_CHANGE:
            self._thumbnail = thumbnail
            self.unchanged_frames = 0
        self.unchanged_frames += 1

    def update(self, predictions: Sequence[Prediction]) -> None:
        """Take new predictions. If the answer is the same as before, it keeps the time at which it first appeared."""
        if _answer_of(predictions) == _answer_of(self._predictions):
            first_time = self._predictions[0].time
            self._predictions = [replace(prediction, time=first_time) for prediction in predictions]
        else:
            self._predictions = predictions
            self._frames_with_answer = self.unchanged_frames - 1

    def end_frame(self) -> Sequence[Prediction]:
        """Count a frame, and return the predictions if their answer is stable and has not been reported yet."""
        self._frames_with_answer += 1
        if self._frames_with_answer < STABLE_FRAMES or _answer_of(self._predictions) == self.reported:
            return ()
        self.reported = _answer_of(self._predictions)
        return self._predictions


def _mean_frame(frames: Sequence[Frame]) -> Frame:
    """Average some frames. The result has the time of the first."""
    mean = frames[0].image
    for count, frame in enumerate(frames[1:], 2):
        same_size = mean.resize(frame.image.size)  # a stream may come back with another resolution
        mean = Image.blend(same_size, frame.image, 1 / count)
    return replace(frames[0], picture=mean)


def _answer_of(predictions: Sequence[Prediction]) -> Counter[object]:
    """Return what counts as an image's answer: how often each label occurs in it.

    A change of confidence alone is not reported, and neither is a found object that has only moved.
    """
    return Counter((prediction.label, prediction.unknown, prediction.box is None) for prediction in predictions)

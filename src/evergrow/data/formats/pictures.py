"""From the marks in files of labels to labelled pictures, each a photo or a box."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path

from evergrow.data.formats.document import Context
from evergrow.data.formats.labels import classes_by_label
from evergrow.data.formats.layouts import Export
from evergrow.data.formats.marks import Mark
from evergrow.data.formats.photos import Listed, located
from evergrow.data.images.decode import ImageSource, name_of, stored_shape
from evergrow.data.images.formats import ImageBytes
from evergrow.data.images.parts import MARGIN, Box, parts_of
from evergrow.data.labelled import Asked, LabelledImages
from evergrow.errors import DataError, ImageError, counted, option, some
from evergrow.utils.notices import warn

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """Files of labels that are read as one."""

    exports: Sequence[Export]
    origin: Path
    """The user gave this folder or file."""
    context: Context

    @property
    def source(self) -> Path:
        """Messages name the labels so."""
        places = {export.place for export in self.exports}
        return places.pop() if len(places) == 1 else self.origin

    @cached_property
    def paths(self) -> dict[Listed, Path]:
        """Whoever needs only the classes' names needs no image, so the photos are found late."""
        listed = dict.fromkeys((export.file.parent, mark.photo) for export in self.exports for mark in export.marks)
        return located(listed, self.source, self.context.files, self.context.photos)

    def labelled(self, expected: Collection[str]) -> LabelledImages:
        """What is listed again with the same label counts once."""
        by_photo = self._by_photo(expected)
        rows = [(listed, at) for listed, marks in by_photo.items() for at in range(len(marks))]
        boxes = sum(bool(mark.region) for marks in by_photo.values() for mark in marks)
        found = f"{counted(boxes, 'box')} in " * bool(boxes) + counted(len(by_photo), "photo")
        log.info("Found labels for %s in %s (%s).", found, self.source, self.exports[0].layout.name)
        paths = cache(partial(self._distinct_paths, by_photo))

        @lru_cache(2)
        def pictures(listed: Listed) -> list[ImageSource]:
            return pictures_of(self.context.files.source(paths()[listed]), by_photo[listed])

        labels = [str(by_photo[listed][at].label) for listed, at in rows]
        return LabelledImages.by_label(str(self.origin), labels, lambda row: pictures(rows[row][0])[rows[row][1]])

    def _by_photo(self, expected: Collection[str]) -> dict[Listed, list[Mark]]:
        marks = [(export.file, mark) for export in self.exports for mark in export.marks]
        classes = classes_by_label((mark.label for _, mark in marks), expected)
        if any(mark.region for _, mark in marks) and (tags := [m.photo for _, m in marks if m.label and not m.region]):
            warn(
                "Only the boxes of %s are used, and not its %s of whole photos.",
                self.source,
                counted(len(tags), "label"),
            )
            marks = [(file, mark) for file, mark in marks if mark.region or not mark.label]
        found: dict[Listed, dict[object, Mark]] = defaultdict(dict)
        skipped, clashes = [], {}
        for file, mark in marks:
            if not mark.label or mark.label not in classes or (mark.region and mark.region.is_empty):
                skipped.append(mark)
                continue
            own, mark = found[file.parent, mark.photo], mark._replace(label=classes[mark.label])
            if (earlier := own.setdefault(mark.region and (mark.region, mark.label), mark)).label != mark.label:
                other = "also" if earlier.line == mark.line else "an earlier one"
                where = f"Line {mark.line} of {file}" if mark.line else file
                clashes[file.parent, mark.photo] = (
                    f"{where} calls {mark.photo} {mark.label}, and {other} {earlier.label}."
                )
        if clashes and isinstance(expected, Asked):
            warn(
                "Left out %s with several labels: %s.",
                counted(len(clashes), "photo"),
                some([*zip(*clashes, strict=True)][1], 3),
            )
            found = {listed: own for listed, own in found.items() if listed not in clashes}
        elif clashes:
            first, *rest = clashes.values()
            kept = {str(mark.label) for listed, own in found.items() if listed not in clashes for mark in own.values()}
            remedy = f" To learn without such photos, add {option('classes', sorted(kept))}." * (0 < len(kept) <= 50)
            more = f" So it is with {counted(len(rest), 'more photo')}." * bool(rest)
            raise DataError(f"{first}{more} Keep one label for each.{remedy}")
        if not found:
            raise DataError(f"{self.source} lists no images with a label. Give each photo one.")
        self._warn_of(skipped, classes)
        return {listed: list(own.values()) for listed, own in found.items()}

    def _warn_of(self, skipped: Sequence[Mark], classes: Collection[str]) -> None:
        if empty := [mark.photo for mark in skipped if mark.label in classes]:
            warn("Skipped %s of %s without an area: in %s.", counted(len(empty), "box"), self.source, some(empty, 3))
        if marks := [mark for mark in skipped if mark.label not in classes]:
            has_lines = len(self.exports) == 1 and all(mark.line for mark in marks)
            which = f"line {some([m.line for m in marks])}" if has_lines else f"of {some([m.photo for m in marks], 3)}"
            words = sorted({mark.label for mark in marks if mark.label and mark.label.strip()})
            note = f" No class can be called {some(words)}." * bool(words)
            count = counted(len(marks), "row" if has_lines else "item")
            warn("Skipped %s of %s without a label to learn: %s.%s", count, self.source, which, note)

    def _distinct_paths(self, by_photo: dict[Listed, list[Mark]]) -> dict[Listed, Path]:
        """Two names may lead to one photo, as when Label Studio has had two uploads that were called the same."""
        firsts: dict[Path, Listed] = {}
        for listed, marks in by_photo.items():
            first = firsts.setdefault(path := self.paths[listed], listed)
            if {(m.label, m.region) for m in marks} != {(m.label, m.region) for m in by_photo[first]}:
                raise DataError(
                    f"{self.source} has different labels for {first[1]} and {listed[1]}, and both can only be {path}. "
                    "Keep one, or put both photos there under those names."
                )
        return self.paths


def pictures_of(photo: ImageSource, marks: Sequence[Mark]) -> list[ImageSource]:
    """Give one for each mark. Where a box cannot be placed, that is an image which says so when it is decoded."""
    if not marks[0].region:
        return [photo] * len(marks)
    try:
        shape = stored_shape(photo)
    except ImageError:
        return [photo] * len(marks)
    boxes: list[Box | ImageBytes] = []
    for region in filter(None, (mark.region for mark in marks)):
        try:
            boxes.append(region.box(*shape))
        except ValueError as error:
            boxes.append(ImageBytes(name_of(photo, 0), b"", str(error)))
    parts = iter(parts_of(photo, [box for box in boxes if isinstance(box, Box)], MARGIN * marks[0].has_margin))
    return [next(parts) if isinstance(box, Box) else box for box in boxes]

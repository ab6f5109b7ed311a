"""Writing a copy of each predicted photo with its results painted on it."""

from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

from evergrow.data.filing import save_photo
from evergrow.data.images.boxes import WHOLE, Region, whole_photo
from evergrow.data.images.inputs import Frame, location_of
from evergrow.errors import ImageError
from evergrow.locate.drawing import HeatMap, draw
from evergrow.model.scoring import ImageResult


def with_drawn_copies(
    results: Iterable[ImageResult | ImageError], folder: Path
) -> Generator[ImageResult | ImageError, None, None]:
    """Pass results on, and draw each photo once. The results for the regions of one photo must follow each other."""
    of_one_photo: list[ImageResult] = []
    for result in results:
        if isinstance(result, ImageResult):
            if of_one_photo and whole_photo(result.source) is not whole_photo(of_one_photo[0].source):
                _write_copy(of_one_photo, folder)
                of_one_photo = []
            if isinstance(result.source, Region):
                of_one_photo.append(result)
            else:
                _write_copy([result], folder)
        yield result
    if of_one_photo:
        _write_copy(of_one_photo, folder)


def _write_copy(results: Sequence[ImageResult], folder: Path) -> None:
    heat_maps = []
    for result in results:
        if result.anomaly_map:
            area = result.source.area if isinstance(result.source, Region) else WHOLE
            heat_maps.append(HeatMap(result.anomaly_map.heat, area))
    photo = whole_photo(results[0].source)
    jpeg = draw(photo, [prediction for result in results for prediction in result.predictions], heat_maps)
    if isinstance(photo, Frame):
        stem = f"{Path(photo.video).stem}-{photo.time:09.2f}s"
    else:
        stem = Path(location_of(photo) or "photo").stem
    save_photo(folder, f"{stem}.jpg", jpeg)

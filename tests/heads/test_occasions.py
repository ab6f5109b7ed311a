"""Photos that were taken in sessions are validated by occasion."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from evergrow import Classifier

SESSIONS = 8
PHOTOS_PER_SESSION = 6
CLASS_COLOURS = {"fox": (135, 125, 125), "hare": (125, 125, 135)}


def session(label, number):
    """Return near twins. The light of each session matters more than the class does."""
    rng = np.random.default_rng([list(CLASS_COLOURS).index(label), number])
    scene = rng.normal(CLASS_COLOURS[label], 35) + rng.normal(0, 25, (4, 4, 3))
    coarse_photos = (rng.normal(scene, 6).clip(0, 255).astype(np.uint8) for _ in range(PHOTOS_PER_SESSION))
    return [Image.fromarray(coarse).resize((32, 32)) for coarse in coarse_photos]


def write_sessions(root, *, shuffle_names=False, with_times=False):
    photos = [
        (label, photo) for number in range(SESSIONS) for label in CLASS_COLOURS for photo in session(label, number)
    ]
    numbers = np.random.default_rng(0).permutation(len(photos)) if shuffle_names else range(len(photos))
    for position, ((label, photo), number) in enumerate(zip(photos, numbers, strict=True)):
        exif = Image.Exif()
        if with_times:
            time = f"2024:05:01 {position // 60:02}:{position % 60:02}:00"
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
        (root / label).mkdir(parents=True, exist_ok=True)
        photo.save(root / label / f"IMG_{number}.png", exif=exif.tobytes())
    return root


@pytest.fixture
def new_model(tiny):
    return lambda: tiny("default", details=False)


def gap_between_estimates(model):
    return model.info()["estimated_accuracy_on_similar"] - model.info()["estimated_accuracy"]


def novelties(model, images):
    return np.array([prediction.novelty for prediction in model.predict(images)])


def test_numbered_files_reveal_the_sessions_and_lower_the_estimate(new_model, tmp_path):
    model = new_model().learn(write_sessions(tmp_path))
    assert gap_between_estimates(model) > 0.1
    assert model.review.estimated_accuracy == pytest.approx(model.info()["estimated_accuracy"])
    assert model.review.estimated_accuracy_on_similar == pytest.approx(model.info()["estimated_accuracy_on_similar"])


def test_photos_in_no_order_have_one_estimate(new_model, tmp_path):
    assert gap_between_estimates(new_model().learn(write_sessions(tmp_path, shuffle_names=True))) == 0


def test_capture_times_count_for_more_than_names_and_are_stored(new_model, tmp_path):
    photos = write_sessions(tmp_path / "photos", shuffle_names=True, with_times=True)
    new_model().learn(photos).save(tmp_path / "model")
    reopened = Classifier.load(tmp_path / "model").rename("fox", "red fox").forget(next(photos.glob("hare/*")))
    assert gap_between_estimates(reopened) > 0.1


def test_fewer_photos_of_later_sessions_are_called_unknown(new_model, tmp_path):
    later = [photo for label in CLASS_COLOURS for number in range(100, 110) for photo in session(label, number)]

    def share_unknown(folder):
        return np.mean([prediction.unknown for prediction in new_model().learn(folder).predict(later)])

    by_photo = share_unknown(write_sessions(tmp_path / "shuffled", shuffle_names=True))
    by_occasion = share_unknown(write_sessions(tmp_path / "ordered"))
    assert by_occasion < 0.2
    assert by_occasion < by_photo / 2


def test_the_order_of_teaching_does_not_matter(new_model, tmp_path):
    files = sorted(write_sessions(tmp_path).glob("*/*"))
    at_once = new_model().learn(tmp_path)
    in_pieces = new_model()
    for start in range(3):
        piece = files[start::3][::-1]
        in_pieces.learn(piece, [file.parent.name for file in piece])

    assert in_pieces.info()["estimated_per_class"] == pytest.approx(at_once.info()["estimated_per_class"])
    assert novelties(in_pieces, files) == pytest.approx(novelties(at_once, files), abs=0.01)


def test_a_copy_beside_each_photo_is_not_a_session(new_model, tmp_path):
    for file in list(write_sessions(tmp_path, shuffle_names=True).glob("*/*")):
        Image.open(file).save(file.with_suffix(".bmp"))
    assert gap_between_estimates(new_model().learn(tmp_path)) == 0


def write_shelves(root, numbers, *, file_per_box=False):
    """Write photos that each show one session's near twins side by side, and a table with a box around each twin."""
    root.mkdir()
    lines = ["file,label,xmin,ymin,xmax,ymax"]
    for number in numbers:
        for label in CLASS_COLOURS:
            shelf = Image.fromarray(np.hstack(session(label, number)))
            for position in range(PHOTOS_PER_SESSION):
                name = f"{label}{number}-{position}.png" if file_per_box else f"{label}{number}.png"
                shelf.save(root / name)
                lines.append(f"{name},{label},{32 * position},0,{32 * position + 32},32")
    (root / "boxes.csv").write_text("\n".join(lines))
    return root / "boxes.csv"


@pytest.fixture
def no_bursts(monkeypatch):
    """Real photos have too few boxes to be taken for bursts, whereas those of `write_shelves` have enough."""
    monkeypatch.setattr("evergrow.heads.occasions._neighbour_correlation", lambda *arguments: 0)


def test_boxes_of_one_photo_are_left_out_together(new_model, tmp_path, no_bursts):
    together = new_model().learn(write_shelves(tmp_path / "together", range(SESSIONS)))
    apart = new_model().learn(write_shelves(tmp_path / "apart", range(SESSIONS), file_per_box=True))
    assert gap_between_estimates(together) > 0.1
    assert gap_between_estimates(apart) == 0
    assert together.review.estimated_accuracy == pytest.approx(together.info()["estimated_accuracy"])

    later = write_shelves(tmp_path / "later", range(100, 110))
    assert together.evaluate(later).false_alarms < apart.evaluate(later).false_alarms - 0.2


def test_boxes_from_a_single_photo_give_a_warning_and_no_estimate(new_model, tmp_path, no_bursts, caplog):
    model = new_model().learn(write_shelves(tmp_path / "first", [0]))
    assert "from photos with one file name: fox, hare." in caplog.text
    assert model.review.estimated_accuracy is None
    assert model.info()["estimated_accuracy"] is None

    model.learn([tmp_path / "first/fox0.png"], ["fox"])
    assert model.info()["estimated_accuracy"] is None

    caplog.clear()
    model.learn(write_shelves(tmp_path / "second", [1]))
    assert "from one photo" not in caplog.text
    assert model.review.estimated_accuracy is not None
    assert model.info()["estimated_accuracy"] is not None


def test_boxes_from_a_single_photo_get_a_higher_novelty_threshold(new_model, tmp_path, no_bursts):
    together = new_model().learn(write_shelves(tmp_path / "together", [0]))
    apart = new_model().learn(write_shelves(tmp_path / "apart", [0], file_per_box=True))
    later = session("fox", 100) + session("hare", 100)
    assert (novelties(together, later) < novelties(apart, later)).all()


def test_two_boxes_from_one_photo_hardly_move_the_threshold_of_a_large_model(new_model, tmp_path):
    photos = write_sessions(tmp_path / "photos", shuffle_names=True)
    shelf = Image.fromarray(np.hstack(session("fox", 50)[:2]))
    models = []
    for names in (["one.png", "one.png"], ["left.png", "right.png"]):
        model = new_model().learn(photos)
        for name, box in zip(names, [(0, 0, 0.5, 1), (0.5, 0, 1, 1)], strict=True):
            shelf.save(tmp_path / name)
            model.learn(tmp_path / name, label="cub", box=box)
        models.append(model)
    together, apart = (novelties(model, session("hare", 100)) for model in models)
    assert together == pytest.approx(apart, abs=0.01)


def test_the_same_box_in_files_of_one_name_is_from_different_photos(new_model, tmp_path, caplog):
    model = new_model()
    for label in CLASS_COLOURS:
        for number in range(SESSIONS):
            (tmp_path / label / str(number)).mkdir(parents=True)
            session(label, number)[0].save(tmp_path / label / str(number) / "image.png")
        model.learn(tmp_path / label, label=label, box=(0.1, 0.1, 0.9, 0.9))
    assert "from one photo" not in caplog.text
    assert model.info()["estimated_accuracy"] is not None

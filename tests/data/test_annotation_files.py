"""The annotation files of labelling tools give the right labels and boxes, in a folder and in an archive."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from evergrow import DataError, ImageError
from evergrow.data.images.decoding import TRANSPOSE_BY_ORIENTATION, decode
from evergrow.data.sources.opening import open_labelled, open_task, parse_choices
from evergrow.errors import command_line_wording
from export_support import (
    AS_BOXES,
    AS_PHOTOS,
    BOXED,
    CLASS_FOLDERS,
    CLASSES,
    LABELS,
    ROWS,
    TABLE,
    VOC_BOX,
    WHOLE,
    YOLO_BOX,
    coco,
    cvat,
    lines,
    photo,
    photos,
    seen,
    studio,
    voc,
    workbook,
    write,
    yolo,
)

AS_SIDEWAYS_BOXES = sorted((label, (22, 44)) for label in LABELS)

ALL_LAYOUTS = WHOLE | BOXED
XML_WITH_ENTITY = (
    '<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt">]><annotation><object><name>&x;</name></object></annotation>'
)


@pytest.fixture(params=["folder", "zip"])
def write_data(request, tmp_path):
    """A function that writes files into a folder, and returns the path of that folder or of a zip archive of it."""

    def write_files(files):
        root = write(tmp_path / "my export", files)
        if request.param == "folder":
            return root
        return shutil.make_archive(root, "zip", root.parent, root.name)

    return write_files


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def in_two_splits(files):
    return inside("train", files) | inside("valid", files)


def save_boxed_photos(folder, orientation, transpose=None):
    """Save the photos with an EXIF orientation, after applying `transpose` to their pixels."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for n, _ in ROWS:
        image = photo(n, boxed=True)
        if transpose is not None:
            image = image.transpose(transpose)
        image.save(folder / f"p{n}.png", exif=exif)


def inverse_transpose(orientation):
    """Return the operation that an EXIF orientation undoes. Only the quarter turns are not their own inverses."""
    inverse_orientation = {6: 8, 8: 6}.get(orientation, orientation)
    return TRANSPOSE_BY_ORIENTATION[inverse_orientation]


def assert_no_background_in_first_box(data):
    without_margin = np.asarray(decode(data[0], 0))[2:-2, 2:-2]
    assert without_margin.all()


@pytest.mark.parametrize("name", ALL_LAYOUTS)
def test_each_layout_is_read(write_data, name):
    expected = AS_PHOTOS if name in WHOLE else AS_BOXES
    assert seen(open_labelled(write_data(ALL_LAYOUTS[name]))) == expected


@pytest.mark.parametrize("name", ALL_LAYOUTS)
def test_each_layout_is_read_as_windows_saves_it(tmp_path, name):
    write(tmp_path, ALL_LAYOUTS[name])
    for file in tmp_path.rglob("*.*"):
        if file.suffix not in (".png", ".xlsx"):
            windows_text = "\ufeff" + file.read_text().replace("\n", "\r\n") + "\r\n\r\n"
            file.write_bytes(windows_text.encode())
    expected = AS_PHOTOS if name in WHOLE else AS_BOXES
    assert seen(open_labelled(tmp_path)) == expected


@pytest.mark.parametrize(
    ("name", "inner"),
    [
        ("COCO", "annotations/instances_default.json"),
        ("VOC", "Annotations"),
        ("YOLO", "labels"),
        ("YOLO", "images"),
        ("YOLO's polygons", "data.yaml"),
    ],
)
def test_a_file_or_subfolder_of_a_data_set_stands_for_all_of_it(write_data, name, inner):
    root = str(write_data(BOXED[name]))
    if root.endswith(".zip"):
        root += "/my export"
    assert seen(open_labelled(f"{root}/{inner}")) == AS_BOXES


@pytest.mark.parametrize("orientation", TRANSPOSE_BY_ORIENTATION)
def test_boxes_refer_to_the_upright_photo(tmp_path, orientation):
    save_boxed_photos(tmp_path, orientation, inverse_transpose(orientation))
    data = open_labelled(write(tmp_path, {"a.json": coco()}))
    assert seen(data) == AS_BOXES
    assert_no_background_in_first_box(data)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_refer_to_the_stored_photo_if_the_file_states_its_sideways_size(tmp_path, orientation):
    save_boxed_photos(tmp_path, orientation)
    data = open_labelled(write(tmp_path, {"a.json": coco()}))
    assert seen(data) == AS_SIDEWAYS_BOXES
    assert_no_background_in_first_box(data)


def test_label_studios_coco_has_upright_boxes_although_it_states_the_stored_size(tmp_path):
    save_boxed_photos(tmp_path, 6, inverse_transpose(6))
    write(tmp_path, {"a.json": coco(size=(60, 100)) | {"info": {"contributor": "Label Studio"}}})
    assert seen(open_labelled(tmp_path)) == AS_BOXES


@pytest.mark.parametrize(
    ("labels", "reason"), [(coco((60, 100)), "turned since"), (coco((0, 0), (200, 0, 9, 9)), "outside its 100 x 60")]
)
def test_a_box_that_does_not_fit_its_photo_is_reported(tmp_path, labels, reason):
    data = open_labelled(write(tmp_path, photos() | {"a.json": labels}))
    with pytest.raises(ImageError, match=rf"p0\.png .*{reason}"):
        decode(data[0], 0)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (in_two_splits(BOXED["COCO"]), "several splits"),
        (in_two_splits(photos(boxed=True) | yolo(YOLO_BOX)) | {"data.yaml": "names: [blue, green, red]"}, "splits"),
        (
            {"classes.txt": "blue\ngreen\nred", **yolo(YOLO_BOX, "labels/train"), **yolo(YOLO_BOX, "labels/val")}
            | photos("images/train/p{}.png", boxed=True)
            | photos("images/val/p{}.png", boxed=True),
            "splits",
        ),
        (BOXED["COCO"] | BOXED["VOC"], "labels in each of"),
        (photos() | {"week1.csv": TABLE, "week2.csv": TABLE}, "labels in each of"),
        (inside("dataset", CLASS_FOLDERS) | photos("train/p{}.png"), "Frigate"),
        (
            inside("Takeout/Google Photos", CLASS_FOLDERS) | photos("Takeout/Google Photos/Photos from 2024/p{}.png"),
            "further folders",
        ),
    ],
)
def test_ambiguous_data_is_refused_with_a_path_that_works_when_pasted(write_data, files, cause):
    with command_line_wording(), pytest.raises(DataError, match=cause) as refusal:
        open_labelled(write_data(files))
    suggestion = re.search(r"(?:[Pp]ass|such as) ('[^']+')", str(refusal.value))[1]
    [path] = shlex.split(suggestion)
    assert seen(open_labelled(path)) in (AS_PHOTOS, AS_BOXES)


def test_naming_only_the_photos_folder_points_to_the_annotation_file(tmp_path):
    with pytest.raises(DataError, match=r"Pass .*train\.csv"):
        open_labelled(write(tmp_path, WHOLE["ids"]) / "train_images")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": {f"p{n}.png": label for n, label in ROWS}}, r"a\.json is not in a layout"),
        ({"images/p0.json": {"shapes": []}}, r"p0\.json is not in a layout"),
        ({"imagelabels.mat": "MATLAB"}, r"imagelabels\.mat looks like labels"),
        ({"a.csv": "x"}, r"a\.csv has no column"),
        ({"a.json": coco(name="q{}.png")}, r"labels none of these photos"),
        ({"a.json": coco() | {"categories": []}}, r"damaged \(COCO: '1' is missing"),
        ({"a.json": '{"images": ["p0.png", "p1.png"'}, "cannot be read as JSON"),
        ({"labels.xlsx": "text"}, "cannot be read as a workbook"),
        ({"a.xlsx": workbook([["p0.png", "red"]], [["p0.png", "red"]])}, "in the sheets Sheet1, Sheet2"),
        ({"a.csv": 'file,label\np0.png,"{""choices"": [""a"", ""b""]}"'}, "Line 2 .* p0.png b, and also a"),
        ({"a.csv": "file,a,b\np0.png,1,1"}, "Line 2 .* p0.png b, and also a"),
        ({"a.csv": 'file,label,bbox\np0.png,a,"[1,2,3,4]"'}, "boxes in the column bbox"),
        ({"a.csv": "image,label,x,y,width,height\np0.png,a,1,2,3,4"}, "boxes in the column x"),
        ({"a.csv": "image,label,x1,y1,x2,y2\np0.png,a,1,2,,4"}, "Line 2 .* '' is not a box coordinate"),
        ({"a.csv": lines("file,caption", "p{0}.png,{1}")}, "only caption"),
        ({"a.csv": lines("file,kind,is_train,is_test", "p{0}.png,{1},1,0")}, r"columns=\['file', 'kind'\]"),
        ({"a.csv": "file,a,b\np0.png,1,0\np1.png,n/a,1\np2.png,0,1"}, "Line 3 .* n/a under a"),
        ({"a.csv": lines("file,label", "week2/p{0}.png,{1}")}, "It has no week2/p0.png"),
        (voc(VOC_BOX) | {"Annotations/p3.xml": XML_WITH_ENTITY}, r"p3\.xml declares XML entities"),
        (voc(VOC_BOX) | {"Annotations/p3.xml": "<annotation>"}, r"p3\.xml cannot be read as XML"),
        (yolo(YOLO_BOX), "no file names their classes"),
        (yolo(YOLO_BOX) | {"classes.txt": "blue\ngreen"}, r"p2\.txt has the class 2"),
        (yolo("30 30 40 20") | {"classes.txt": "blue\ngreen\nred"}, "in pixels"),
    ],
)
def test_unreadable_labels_are_refused_instead_of_using_the_folder_as_a_class(write_data, files, message):
    with pytest.raises(DataError, match=message):
        open_labelled(write_data(photos() | files))


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    book = workbook([["p0.png", "blue"], ["p3.png"], ["p1.png", "green"]])
    book.worksheets[1].merge_cells("B1:B2")
    assert open_labelled(write(tmp_path, photos() | {"a.xlsx": book})).counts() == [2, 1]


def test_a_workbook_with_a_far_cell_is_refused_before_it_is_loaded(tmp_path):
    book = workbook([["p0.png", "red"]])
    book.worksheets[1]["XFD1000000"] = "x"
    with pytest.raises(DataError, match="spans over"):
        open_labelled(write(tmp_path, {"a.xlsx": book}) / "a.xlsx")


@pytest.mark.parametrize(
    "files",
    [
        {"LICENSE.txt": lines("", "{1}/p{0}.png by someone"), "labels.txt": "blue\ngreen\nred"},
        {"list.csv": lines("path,label", "{1}/p{0}.png,{1}"), "red/p2.txt": "a photo, of red"},
        photos("#recycle/red/p{}.png") | photos("$RECYCLE.BIN/S-1/p{}.png") | photos("@Recycle/p{}.png"),
    ],
)
def test_class_folders_are_read_silently_next_to_harmless_files(write_data, caplog, files):
    assert seen(open_labelled(write_data(CLASS_FOLDERS | files))) == AS_PHOTOS
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"metadata.csv": lines("file_name,label", "{1}/p{0}.png,{2}")}, "The classes are the folders"),
        ({"metadata.csv": lines("file_name,text", "{1}/p{0}.png,photo {0}")}, "metadata.csv is not read"),
        ({"sizes.csv": lines("file,width,height", "p{0}.png,100,60")}, "names these photos, but is not read"),
        (photos("no_label/q{}.png"), "no_label is not a class. Left out its 6 photos"),
        ({"red/a.NEF": "raw", "red/b.dng": "raw", "red/c.psd": "x"}, "2 camera raw files and 1 other picture"),
        ({"red/c.mov": "x"}, "Left out"),
    ],
)
def test_class_folders_are_read_with_a_warning_about_files_that_are_left_out(write_data, caplog, files, warning):
    assert seen(open_labelled(write_data(CLASS_FOLDERS | files))) == AS_PHOTOS
    assert warning in caplog.text


def table_of(labels):
    return "\n".join(f"p{n}.png,{label}" for n, label in enumerate(labels))


def test_rows_and_photos_without_a_label_are_counted(tmp_path, caplog):
    write(tmp_path, photos() | {"a.csv": table_of(["red", "NA", "#N/A", "[]", "none"])})
    assert open_labelled(tmp_path).classes == ("none", "red")
    skipped_rows, unlisted_photos = caplog.messages
    assert re.search(r"Skipped 3 rows .* line 2, 3, 4\. No class can be called #N/A, NA", skipped_rows)
    assert re.search(r"Left out 1 image .*p5", unlisted_photos)
    assert open_labelled(tmp_path / "a.csv", expected=["NA"]).classes == ("NA", "none", "red")


@pytest.mark.parametrize(
    ("labels", "known", "classes"),
    [
        (["0.0", "1.0"], [], ("0", "1")),
        (["1.0", "1.5"], [], ("1.0", "1.5")),
        (["1.0", "2"], ["1.0", "2.0"], ("1.0", "2.0")),
        (["01", "1"], [], ("01", "1")),
    ],
)
def test_whole_numbers_are_one_class_however_they_were_saved(tmp_path, labels, known, classes):
    write(tmp_path, {"a.csv": table_of(labels)})
    assert open_labelled(tmp_path / "a.csv", expected=known).classes == classes


def test_photos_with_several_labels_are_left_out_once_the_classes_are_named(tmp_path, caplog):
    write(tmp_path, photos() | {"a.csv": "file,a,b\np0.png,1,0\np1.png,1,1\np2.png,0,1"})
    with pytest.raises(DataError, match=r"add classes=\['a', 'b'\]"):
        open_task(tmp_path, None, known=(), classes=None)
    assert open_task(tmp_path, None, known=(), classes=["a", "b"]).counts() == [1, 1]
    assert "several labels: p1.png" in caplog.text


def test_one_of_several_label_studio_questions_must_be_chosen(tmp_path):
    tasks = studio(lambda label: {"choices": [label]})
    for task in tasks:
        task["annotations"][0]["result"].insert(0, {"from_name": "place", "value": {"choices": ["indoors"]}})
    write(tmp_path, photos() | {"a.json": tasks})
    with pytest.raises(DataError, match=r"columns=\['image', 'place'\]"):
        open_labelled(tmp_path)
    assert open_labelled(tmp_path, choices=parse_choices(["image", "place"])).classes == ("indoors",)


def test_boxes_win_over_labels_of_whole_photos(tmp_path, caplog):
    tags_and_boxes = cvat('<tag label="indoors"/><box label="{1}" xtl="10" ytl="20" xbr="50" ybr="40"/>')
    assert seen(open_labelled(write(tmp_path, photos(boxed=True) | tags_and_boxes))) == AS_BOXES
    assert "not its 6 labels of whole photos" in caplog.text


def test_two_uploads_with_one_name_are_not_mistaken_for_one_photo(tmp_path):
    write(tmp_path, photos() | {"a.csv": "/data/upload/1/aaaaaaaa-p0.png,red\n/data/upload/1/bbbbbbbb-p0.png,blue"})
    with pytest.raises(DataError, match="both can only be"):
        open_labelled(tmp_path)[0]


def test_a_label_may_be_a_list_of_one_in_a_data_frame_or_data_set(tmp_path):
    import datasets

    paths = [str(file) for file in sorted(write(tmp_path, photos()).glob("*/*"))]
    features = datasets.Features(image=datasets.Image(), labels=datasets.List(datasets.ClassLabel(names=CLASSES)))
    frame = pd.DataFrame({"path": paths, "label": [np.array([label]) for label in LABELS]})
    dataset = datasets.Dataset.from_dict({"image": paths, "labels": [[n % 3] for n, _ in ROWS]}, features)
    assert seen(open_labelled(frame)) == AS_PHOTOS
    assert seen(open_labelled(dataset)) == AS_PHOTOS


def test_cocos_crowd_flag_may_be_text(tmp_path):
    labels = coco((100, 60))
    for annotation in labels["annotations"]:
        annotation["iscrowd"] = str(annotation.get("iscrowd", 0))
    assert seen(open_labelled(write(tmp_path, photos(boxed=True) | {"a.json": labels}))) == AS_BOXES


@pytest.mark.parametrize("name", [None, ""])
def test_a_coco_category_without_a_name_is_refused(tmp_path, name):
    labels = coco((100, 60))
    for category in labels["categories"]:
        category["name"] = name
    with pytest.raises(DataError, match="has no name"):
        open_labelled(write(tmp_path, photos(boxed=True) | {"a.json": labels}))

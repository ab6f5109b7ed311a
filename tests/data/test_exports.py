"""What labelling tools export gives its labels and boxes, as a folder and as its archive."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from evergrow import DataError, ImageError
from evergrow.data.images.decode import TURNS, decode
from evergrow.data.sources.opening import open_labelled, open_task
from evergrow.errors import naming_flags
from export_support import (
    BOXED,
    CLASSES,
    LABELS,
    ROWS,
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
from support import SECOND, write_folders

AS_PHOTOS, AS_BOXES = (sorted((label, size) for label in LABELS) for size in ((100, 60), (44, 22)))
FOLDERS = {f"{label}/p{n}.png": photo(n) for n, label in ROWS}
TABLE = lines("file,label", "p{0}.png,{1}")


@pytest.fixture(params=["folder", "zip"])
def given(request, tmp_path):
    def path(files):
        root = write(tmp_path / "my export", files)
        return root if request.param == "folder" else shutil.make_archive(root, "zip", root.parent, root.name)

    return path


@pytest.mark.parametrize("name", WHOLE | BOXED)
def test_each_layout(given, name):
    assert seen(open_labelled(given((WHOLE | BOXED)[name]))) == (AS_PHOTOS if name in WHOLE else AS_BOXES)


@pytest.mark.parametrize("name", WHOLE | BOXED)
def test_each_layout_as_windows_saves_it(tmp_path, name):
    for file in write(tmp_path, (WHOLE | BOXED)[name]).rglob("*.*"):
        if file.suffix not in (".png", ".xlsx"):
            file.write_bytes(("\ufeff" + file.read_text().replace("\n", "\r\n") + "\r\n\r\n").encode())
    assert seen(open_labelled(tmp_path)) == (AS_PHOTOS if name in WHOLE else AS_BOXES)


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
def test_a_part_of_an_export_stands_for_it(given, name, inner):
    root = str(given(BOXED[name]))
    assert seen(open_labelled(f"{root}/{'my export/' * root.endswith('zip')}{inner}")) == AS_BOXES


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("orientation", TURNS)
def test_boxes_are_of_the_upright_photo_unless_the_stated_size_is_the_stored_one(tmp_path, orientation, is_stored):
    (exif := Image.Exif())[274], turn = orientation, TURNS[orientation]
    back = {6: TURNS[8], 8: TURNS[6]}.get(orientation, turn)
    is_stored &= orientation > 4
    for n, _ in ROWS:
        (photo(n, True) if is_stored else photo(n, True).transpose(back)).save(tmp_path / f"p{n}.png", exif=exif)
    data = open_labelled(write(tmp_path, {"a.json": coco()}))
    assert seen(data) == sorted((label, (22, 44) if is_stored else (44, 22)) for label in LABELS)
    assert np.asarray(decode(data[0], 0))[2:-2, 2:-2].all()


def test_label_studios_coco_states_the_stored_size_for_upright_boxes(tmp_path):
    (exif := Image.Exif())[274] = 6
    for n, _ in ROWS:
        photo(n, True).transpose(TURNS[8]).save(tmp_path / f"p{n}.png", exif=exif)
    write(tmp_path, {"a.json": coco((60, 100)) | {"info": {"contributor": "Label Studio"}}})
    assert seen(open_labelled(tmp_path)) == AS_BOXES


@pytest.mark.parametrize(
    ("labels", "reason"), [(coco((60, 100)), "turned since"), (coco((0, 0), (200, 0, 9, 9)), "outside its 100 x 60")]
)
def test_boxes_that_cannot_be_of_their_photo_are_named(tmp_path, labels, reason):
    with pytest.raises(ImageError, match=rf"p0\.png .*{reason}"):
        decode(open_labelled(write(tmp_path, photos() | {"a.json": labels}))[0], 0)


def by_split(files):
    return {f"{split}/{name}": content for split in ("train", "valid") for name, content in files.items()}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (by_split(BOXED["COCO"]), "several splits"),
        (by_split(photos(boxed=True) | yolo(YOLO_BOX)) | {"data.yaml": "names: [blue, green, red]"}, "splits"),
        (
            {"classes.txt": "blue\ngreen\nred", **yolo(YOLO_BOX, "labels/train"), **yolo(YOLO_BOX, "labels/val")}
            | photos("images/train/p{}.png", True)
            | photos("images/val/p{}.png", True),
            "splits",
        ),
        (BOXED["COCO"] | BOXED["VOC"], "labels in each of"),
        (photos() | {"week1.csv": TABLE, "week2.csv": TABLE}, "labels in each of"),
        ({f"red/{name[-6:]}": each for name, each in photos().items()} | {"a.csv": TABLE}, "other labels than"),
        (photos("north/p{}.png") | photos("south/q{}.png") | {"labels.csv": TABLE}, "other labels than"),
        ({f"dataset/{name}": each for name, each in FOLDERS.items()} | photos("train/p{}.png"), "Frigate"),
        (
            {f"Takeout/Google Photos/{name}": each for name, each in FOLDERS.items()}
            | photos("Takeout/Google Photos/Photos from 2024/p{}.png"),
            "further folders",
        ),
    ],
)
def test_a_doubt_is_refused_with_a_path_that_works_when_pasted(given, files, cause):
    with naming_flags(), pytest.raises(DataError, match=cause) as refusal:
        open_labelled(given(files))
    (path,) = shlex.split(re.search(r"(?:give|such as) ('[^']+')", str(refusal.value))[1])
    assert seen(open_labelled(path)) in (AS_PHOTOS, AS_BOXES)


def test_the_photos_of_an_export_lead_to_its_labels(tmp_path):
    with pytest.raises(DataError, match=r"So give .*train\.csv"):
        open_labelled(write(tmp_path, WHOLE["ids"]) / "train_images")


ENTITIES = '<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt">]><annotation><object><name>&x;</name></object></annotation>'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": {f"p{n}.png": label for n, label in ROWS}}, r"a\.json is in no layout"),
        ({"images/p0.json": {"shapes": []}}, r"p0\.json is in no layout"),
        ({"imagelabels.mat": "MATLAB"}, r"imagelabels\.mat looks like labels"),
        ({"a.csv": "x"}, r"a\.csv has no column"),
        ({"a.json": coco(name="q{}.png")}, r"labels none of these photos"),
        ({"a.json": coco() | {"categories": []}}, r"damaged \(COCO: 1 is missing"),
        ({"a.json": '{"images": ["p0.png", "p1.png"'}, "cannot be read as JSON"),
        ({"labels.xlsx": "text"}, "cannot be read as a workbook"),
        ({"a.xlsx": workbook(*[[["p0.png", "red"]]] * 2)}, "in the sheets Sheet1, Sheet2"),
        ({"a.csv": 'file,label\np0.png,"{""choices"": [""a"", ""b""]}"'}, "Line 2 .* p0.png b, and also a"),
        ({"a.csv": "file,a,b\np0.png,1,1"}, "Line 2 .* p0.png b, and also a"),
        ({"a.csv": 'file,label,bbox\np0.png,a,"[1,2,3,4]"'}, "boxes in the column bbox"),
        ({"a.csv": "image,label,x,y,width,height\np0.png,a,1,2,3,4"}, "boxes in the column x"),
        ({"a.csv": "image,label,x1,y1,x2,y2\np0.png,a,1,2,,4"}, "Line 2 .* '' is no position"),
        ({"a.csv": lines("file,caption", "p{0}.png,{1}")}, "only caption"),
        ({"a.csv": lines("file,kind,is_train,is_test", "p{0}.png,{1},1,0")}, r"columns=\['file', 'kind'\]"),
        ({"a.csv": "file,a,b\np0.png,1,0\np1.png,n/a,1\np2.png,0,1"}, "Line 3 .* n/a under a"),
        ({"a.csv": lines("file,label", "week2/p{0}.png,{1}")}, "It has no week2/p0.png"),
        (voc(VOC_BOX) | {"Annotations/p3.xml": ENTITIES}, r"p3\.xml declares XML entities"),
        (voc(VOC_BOX) | {"Annotations/p3.xml": "<annotation>"}, r"p3\.xml cannot be read as XML"),
        (yolo(YOLO_BOX), "no file names their classes"),
        (yolo(YOLO_BOX) | {"classes.txt": "blue\ngreen"}, r"p2\.txt has the class 2"),
        (yolo("30 30 40 20") | {"classes.txt": "blue\ngreen\nred"}, "in pixels"),
    ],
)
def test_labels_that_cannot_be_read_are_named_and_the_folder_is_no_class(given, files, message):
    with pytest.raises(DataError, match=message):
        open_labelled(given(photos() | files))


def test_a_label_that_is_merged_down_counts_for_each_of_its_rows(tmp_path):
    (book := workbook([["p0.png", "blue"], ["p3.png"], ["p1.png", "green"]])).worksheets[1].merge_cells("B1:B2")
    assert open_labelled(write(tmp_path, photos() | {"a.xlsx": book})).counts() == [2, 1]


def test_a_workbook_with_a_far_cell_is_refused_before_it_is_loaded(tmp_path):
    (book := workbook([["p0.png", "red"]])).worksheets[1]["XFD1000000"] = "x"
    with pytest.raises(DataError, match="spans over"):
        open_labelled(write(tmp_path, {"a.xlsx": book}) / "a.xlsx")


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"LICENSE.txt": lines("", "{1}/p{0}.png by someone"), "labels.txt": "blue\ngreen\nred"}, None),
        ({"list.csv": lines("path,label", "{1}/p{0}.png,{1}"), "red/p2.txt": "a photo, of red"}, None),
        (photos("#recycle/red/p{}.png") | photos("$RECYCLE.BIN/S-1/p{}.png") | photos("@Recycle/p{}.png"), None),
        ({"metadata.csv": lines("file_name,label", "{1}/p{0}.png,{2}")}, "The classes are the folders"),
        ({"ratings.txt": lines("", "{1}/p{0}.png 1")}, "ratings.txt is not read"),
        ({"predictions.csv": lines("path,label", "{1}/p{0}.png,fruit")}, "predictions.csv is not read"),
        ({"metadata.csv": lines("file_name,text", "{1}/p{0}.png,photo {0}")}, "metadata.csv is not read"),
        ({"red/p2.xml": f"<annotation><object><name>worm</name>{VOC_BOX}</object></annotation>"}, "red is not read"),
        ({"sizes.csv": lines("file,width,height", "p{0}.png,100,60")}, "names these photos, but is not read"),
        (photos("no_label/q{}.png"), "no_label is no class. Left out its 6 photos"),
        ({"red/a.NEF": "raw", "red/b.dng": "raw", "red/c.mov": "x"}, "2 camera raw files and 1 video"),
    ],
)
def test_class_folders_stay_the_classes(given, caplog, files, said):
    assert seen(open_labelled(given(FOLDERS | files))) == AS_PHOTOS
    assert said in caplog.text if said else not caplog.text


def test_what_has_no_label_is_counted(tmp_path, caplog):
    cells = "red", "NA", "#N/A", "[]", "none"
    write(tmp_path, photos() | {"a.csv": "\n".join(f"p{n}.png,{cell}" for n, cell in enumerate(cells))})
    assert open_labelled(tmp_path).classes == ("none", "red")
    assert re.search(
        r"(?s)Skipped 3 rows .* line 2, 3, 4\. No class can be called #N/A, NA.*Left out 1 image .*p5", caplog.text
    )
    assert open_labelled(tmp_path / "a.csv", expected=["NA"]).classes == ("NA", "none", "red")


@pytest.mark.parametrize(
    ("cells", "known", "classes"),
    [("0.0 1.0", (), "0 1"), ("1.0 1.5", (), "1.0 1.5"), ("1.0 2", ["1.0", "2.0"], "1.0 2.0"), ("01 1", (), "01 1")],
)
def test_whole_numbers_are_one_class_however_they_were_saved(tmp_path, cells, known, classes):
    write(tmp_path, {"a.csv": "\n".join(f"p{n}.png,{cell}" for n, cell in enumerate(cells.split()))})
    assert open_labelled(tmp_path / "a.csv", expected=known).classes == tuple(classes.split())


def test_photos_with_several_labels_are_left_out_once_the_classes_are_named(tmp_path, caplog):
    write(tmp_path, photos() | {"a.csv": "file,a,b\np0.png,1,0\np1.png,1,1\np2.png,0,1"})
    with pytest.raises(DataError, match=r"add classes=\['a', 'b'\]"):
        open_task(tmp_path, None, (), None)
    assert (open_task(tmp_path, None, (), ["a", "b"]).counts(), "several labels: p1.png" in caplog.text) == (
        [1, 1],
        True,
    )


def test_one_of_several_questions_is_chosen_and_boxes_win_over_tags(tmp_path, caplog):
    write(tmp_path, photos() | {"a.json": (tasks := studio(lambda label: {"choices": [label]}))})
    for task in tasks:
        task["annotations"][0]["result"].insert(0, {"from_name": "place", "value": {"choices": ["indoors"]}})
    with pytest.raises(DataError, match=r"columns=\['image', 'place'\]"):
        open_labelled(write(tmp_path, {"a.json": tasks}))
    assert open_labelled(tmp_path, columns=["image", "place"]).classes == ("indoors",)
    both = cvat('<tag label="indoors"/><box label="{1}" xtl="10" ytl="20" xbr="50" ybr="40"/>')
    assert seen(open_labelled(write(tmp_path / "cvat", photos(boxed=True) | both))) == AS_BOXES
    assert "not its 6 labels of whole photos" in caplog.text


def test_two_uploads_of_one_name_are_not_taken_for_one_photo(tmp_path):
    write(tmp_path, photos() | {"a.csv": "/data/upload/1/aaaaaaaa-p0.png,red\n/data/upload/1/bbbbbbbb-p0.png,blue"})
    with pytest.raises(DataError, match="both can only be"):
        open_labelled(tmp_path)[0]


def test_lists_of_one_label_in_python(tmp_path):
    import datasets

    paths = [str(file) for file in sorted(write(tmp_path, photos()).glob("*/*"))]
    features = datasets.Features(image=datasets.Image(), labels=datasets.List(datasets.ClassLabel(names=CLASSES)))
    for data in (
        pd.DataFrame({"path": paths, "label": [np.array([label]) for label in LABELS]}),
        datasets.Dataset.from_dict({"image": paths, "labels": [[n % 3] for n, _ in ROWS]}, features),
    ):
        assert seen(open_labelled(data)) == AS_PHOTOS


def test_numbers_that_a_transform_has_changed_do_not_get_the_wrong_names(tmp_path):
    root = write_folders(tmp_path, SECOND, 2)
    with pytest.raises(DataError, match="target_transform gives yellow the number 0"):
        open_labelled(Subset(ImageFolder(root, target_transform=lambda number: number - 2), [4, 5]))
    assert open_labelled(Subset(ImageFolder(root, target_transform=SECOND.__getitem__), [4, 5])).classes == ("yellow",)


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

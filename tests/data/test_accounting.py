"""Nothing that could change the meaning of a label is ignored: a file or field is read, or it is named."""

import math
import re
import shlex

import pytest
from PIL import ExifTags, Image

from evergrow import DataError, SettingsError
from evergrow.data.formats.document import Choices
from evergrow.data.sources.opening import SERVER_INDEX, open_labelled, open_task, parse_choices
from evergrow.errors import command_line_wording
from export_support import (
    AS_BOXES,
    AS_PHOTOS,
    CLASS_FOLDERS,
    CLASSES,
    ROWS,
    STUDIO_BOX,
    TABLE,
    VOC_BOX,
    YOLO_BOX,
    coco,
    cvat,
    labelme,
    lines,
    photo,
    photos,
    seen,
    studio,
    voc,
    write,
    yolo,
)

NAMES = {"classes.txt": "blue\ngreen\nred"}
SITES = photos("north/p{}.png", numbers=range(3)) | photos("south/p{}.png", numbers=range(3, 6))
ONE_BOX = f"<annotation><object><name>worm</name>{VOC_BOX}</object></annotation>"
KEYPOINTS = "0.2 0.4 0.9 0.3 0.5 0.8"


def opened(path, columns=None, layout=None, classes=None):
    return open_task(path, None, known=(), classes=classes, choices=parse_choices(columns, layout))


def remedies(path):
    """Return a refusal's text, and the arguments for `opened` that each of its options stands for."""
    with command_line_wording(), pytest.raises(DataError) as refusal:
        opened(path)
    message = str(refusal.value)
    options = []
    for name, quoted in re.findall(r"--(layout|columns|classes) ('[^']*'|[\w,-]+)", message):
        [value] = shlex.split(quoted)
        options.append({name: value if name == "layout" else value.split(",")})
    return message, options


def coco_with(**fields):
    """Return a COCO file in which every annotation has these fields."""
    data = coco()
    return data | {"annotations": [annotation | fields for annotation in data["annotations"]]}


def studio_answers(*results_of_annotators):
    """Return a Label Studio export with one annotation per argument, which maps a label to that person's results."""
    return [
        {
            "data": {"image": f"p{n}.png"},
            "annotations": [{"result": results(label)} for results in results_of_annotators],
        }
        for n, label in ROWS
    ]


def studio_box(label, name="box", **changes):
    return {"from_name": name, "value": STUDIO_BOX | changes | {"rectanglelabels": [label]}}


TURNED_BOX = "<robndbox><cx>30</cx><cy>30</cy><w>20</w><h>40</h><angle>{}</angle></robndbox>"
READ_AS_BOXES = {
    "COCO with a rotation": {"a.json": coco_with(bbox=[20, 10, 20, 40], attributes={"rotation": 90})},
    "COCO with CVAT's masks": {"a.json": coco_with(iscrowd=1, attributes={"occluded": False})},
    "COCO with numbers as text": {"a.json": coco_with(bbox=["10", "20", "40", "20"], iscrowd="0")},
    "COCO with text ids": {"a.json": coco() | {"images": [one | {"id": str(one["id"])} for one in coco()["images"]]}},
    "Detectron2's corners": {"a.json": coco_with(bbox=[10, 20, 50, 40], bbox_mode=0)},
    "VOC with a rotation": voc(TURNED_BOX.format(math.pi / 2)),
    "VOC with previews": voc(VOC_BOX) | photos("AnnotationsVisualization/p{}.png"),
    "a table of edges": {"a.csv": lines("file,label,left,top,right,bottom", "p{0}.png,{1},10,20,50,40")},
    "makesense.ai": {
        "a.csv": lines("label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name", "{1},10,20,40,20,p{0}.png")
    },
    "YOLO with key points": yolo(f"{YOLO_BOX} 0.2 0.4 2 0.3 0.5 1") | NAMES,
    "YOLO with a confidence and a track id": yolo(f"{YOLO_BOX} 0.9 1") | NAMES,
    "annotators who agree": {
        "a.json": studio_answers(lambda label: [studio_box(label)], lambda label: [studio_box(label, x=11)])
    },
}


@pytest.mark.parametrize("name", READ_AS_BOXES)
def test_fields_that_place_a_box_are_read(tmp_path, name):
    assert seen(opened(write(tmp_path, photos(boxed=True) | READ_AS_BOXES[name]))) == AS_BOXES


def test_boxes_beside_class_folders_are_read(tmp_path):
    files = {f"images/{label}/{n // 3}.png": photo(n, boxed=True) for n, label in ROWS}
    files |= {f"annotations/{label}/{n // 3}.xml": ONE_BOX.replace("worm", label) for n, label in ROWS}
    assert seen(opened(write(tmp_path, files))) == AS_BOXES


def test_labelmes_files_win_over_the_folders_that_hold_them(tmp_path):
    files = photos("north/p{}.png", True, range(3)) | photos("south/p{}.png", True, range(3, 6))
    for n, content in enumerate(labelme("rectangle", [[10, 20], [50, 40]]).values()):
        files[f"{'north' if n < 3 else 'south'}/p{n}.json"] = content
    assert seen(opened(write(tmp_path, files))) == AS_BOXES


def test_a_circle_is_its_centre_and_a_point_on_its_rim(tmp_path):
    data = opened(write(tmp_path, photos(boxed=True) | labelme("circle", [[30, 30], [36, 38]])))
    assert data[0].box == pytest.approx((0.2, 1 / 3, 0.4, 2 / 3), abs=1e-3)


def test_label_studios_polygons_in_coco_fit_a_photo_with_an_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for n, _ in ROWS:
        photo(n, boxed=True).transpose(Image.Transpose.ROTATE_90).save(tmp_path / f"p{n}.png", exif=exif)
    # The polygon's percentages are scaled by the stored size, 60 x 100.
    polygons = coco_with(bbox=[6, 100 / 3, 24, 100 / 3], segmentation=[[6, 100 / 3, 30, 100 / 3, 30, 200 / 3]])
    export = polygons | {"images": coco((60, 100))["images"], "info": {"contributor": "Label Studio"}}
    assert seen(opened(write(tmp_path, {"a.json": export}))) == AS_BOXES


def test_label_studios_controls_for_different_regions_all_count(tmp_path):
    export = studio_answers(lambda label: [studio_box(label), studio_box("other", "second", x=55)])
    assert opened(write(tmp_path, photos() | {"a.json": export})).counts() == [2, 2, 6, 2]


def test_a_result_belongs_to_the_photo_that_it_names(tmp_path):
    tasks = studio_answers(lambda label: [{"to_name": "after", "value": {"choices": [label]}}])
    for n, task in enumerate(tasks):
        task["data"] = {"before": f"p{(n + 1) % 6}.png", "after": f"p{n}.png"}
    assert seen(opened(write(tmp_path, photos() | {"a.json": tasks}))) == AS_PHOTOS


def test_a_taxonomy_keeps_the_parents_of_items_with_the_same_name(tmp_path):
    export = studio(lambda label: {"taxonomy": [["all", label] if label == "red" else [label, "other"]]})
    assert opened(write(tmp_path, photos() | {"a.json": export})).classes == ("blue > other", "green > other", "red")


@pytest.mark.parametrize("heading", ["folder", "RelativePath", "Ordner"])
def test_a_column_of_folders_is_part_of_the_path(tmp_path, heading):
    namesakes = {f"p{n}.png": photo(n + 1) for n, _ in ROWS}
    table = lines(f"{heading},file,label", "card2,p{0}.png,{1}")
    write(tmp_path, photos("card2/p{}.png") | namesakes | {"a.csv": table})
    assert seen(opened(tmp_path / "a.csv")) == AS_PHOTOS


@pytest.mark.parametrize(
    ("heading", "kept", "dropped", "reason"),
    [
        ("Confidence", "1", "0", "confidence of 0"),
        ("Confidence", "", "0", "confidence of 0"),
        ("set", "TRAIN", "test", "in the split test"),
        ("split", "train", "holdout", "in the split holdout"),
        ("is_valid", "False", "True", "in the split val"),
        ("DeleteFlag", "false", "true", "DeleteFlag"),
    ],
)
def test_rows_that_do_not_apply_are_left_out_and_counted(tmp_path, caplog, heading, kept, dropped, reason):
    table = lines(f"file,label,{heading}", "p{0}.png,{1}," + kept) + f"\np6.png,red,{dropped}\np7.png,red,{dropped}"
    write(tmp_path, photos(numbers=range(8)) | {"a.csv": table})
    assert seen(opened(tmp_path / "a.csv")) == AS_PHOTOS
    assert re.search(f"Left out 2 rows .*{reason}", caplog.text)


@pytest.mark.parametrize("labels", [voc(VOC_BOX), yolo(YOLO_BOX) | NAMES])
def test_lists_of_the_splits_are_read(tmp_path, labels):
    lists = {"sets/train.txt": "p0\np1\np2", "sets/val.txt": "./images/p3.png\n./images/p4.png"}
    write(tmp_path, photos(boxed=True) | labels | lists)
    assert opened(tmp_path).counts() == [1, 1, 2]
    assert open_labelled(tmp_path, choices=Choices(purpose="test")).classes == ("blue", "green")


def test_a_photo_is_not_taken_from_another_folder_that_the_file_lists(tmp_path):
    write(tmp_path, photos("cam1/p{}.png") | {"a.csv": "D:/trap/cam1/p0.png,blue\nD:/trap/cam2/p1.png,green"})
    assert opened(tmp_path / "a.csv").path(1).endswith("cam2/p1.png")


def test_an_id_with_leading_zeros_means_the_photo_with_exactly_that_name(tmp_path):
    write(tmp_path, {"images/001.png": photo(0), "images/1.png": photo(1), "a.csv": "id,label\n001,blue\n1,green"})
    assert len(seen(opened(tmp_path))) == 2


def test_boxes_for_photos_of_other_proportions_get_a_warning(tmp_path, caplog):
    opened(write(tmp_path, photos() | {"a.json": coco((200, 120))}))[0]
    assert not caplog.text
    opened(write(tmp_path, {"a.json": coco((640, 640))}))[0]
    assert "stretched to fit" in caplog.text


def test_one_cell_without_a_number_does_not_hide_the_other_confidences(tmp_path):
    table = "file,label,confidence\np0.png,blue,n/a\np1.png,green,1\np2.png,blue,0"
    assert opened(write(tmp_path, photos() | {"a.csv": table})).counts() == [1, 1]


def test_a_table_without_a_header_may_start_with_the_split(tmp_path):
    write(tmp_path, photos() | {"a.csv": lines("", "TRAIN,gs://shop/p{0}.png,{1}")})
    assert seen(opened(tmp_path / "a.csv")) == AS_PHOTOS


def test_other_fields_are_named_and_an_attribute_can_be_the_label(tmp_path):
    box = '<box label="item" xtl="10" ytl="20" xbr="50" ybr="40"><attribute name="kind">{1}</attribute></box>'
    write(tmp_path, photos(boxed=True) | cvat(box))
    assert opened(tmp_path).provenance.unread_fields == ["kind"]
    assert seen(opened(tmp_path, columns=["image", "kind"])) == AS_BOXES
    with pytest.raises(DataError, match="has no attribute colour"):
        opened(tmp_path, columns=["image", "colour"])


@pytest.mark.parametrize(
    ("files", "cause", "results"),
    [
        (SITES | {"labels.csv": TABLE}, "other labels than the folders", [CLASSES, ["north", "south"]]),
        (photos("red/p{}.png") | {"a.csv": TABLE}, "other labels than the folders", [CLASSES]),
        (CLASS_FOLDERS | {"ratings.txt": lines("", "{1}/p{0}.png 1")}, "other labels than", [["1"], CLASSES]),
        (CLASS_FOLDERS | {"red/p2.xml": ONE_BOX}, "other labels than the folders", [["worm"], CLASSES]),
        (CLASS_FOLDERS | {"red/p2.json": {"objects": [1]}}, r"p2\.json is not in a layout", [CLASSES]),
        (CLASS_FOLDERS | {"red/p2.png.xmp": "<dc:subject><rdf:Bag><rdf:li>a"}, "keywords in XMP", [CLASSES]),
        (CLASS_FOLDERS | {"red/Label/p2.txt": "red 10.0 20.0 50.0 40.0"}, "OIDv4", [CLASSES]),
        (CLASS_FOLDERS | {"red/p2.txt": "1\n10 20 50 40"}, r"p2\.txt", [CLASSES]),
        (SITES | {"labels.xls": "x"}, r"labels\.xls looks like labels", [["north", "south"]]),
        (SITES | {"output.manifest": '{"source-ref": "p0.png"}'}, "SageMaker", [["north", "south"]]),
        (photos() | labelme() | {"images/p1.json": labelme()["images/p0.json"]}, "imagePath is another", [CLASSES]),
        (photos() | {"images/p0.xml": ONE_BOX} | yolo(YOLO_BOX, "images") | NAMES, "layouts", [["worm"], CLASSES]),
        (SITES | {"a.csv": lines("File,Day,Species", "p{0}.png,1,{1}")}, "Species", [CLASSES, ["north", "south"]]),
        (photos() | {"a.csv": TABLE.replace("5.png,red", "5.png,red blue")}, "several labels in one cell", [CLASSES]),
        (photos() | {"a.json": coco_with(angle=30)}, "the field angle", [CLASSES]),
        (photos() | {"a.json": coco(bbox=(90, 50, 40, 40))}, "mostly outside their photos", [CLASSES]),
        (photos() | {"a.csv": lines("file,label,outline", "p{0}.png,{1},1 2 3 4")}, "may be a box", [CLASSES]),
        (photos() | yolo(f"{YOLO_BOX} {KEYPOINTS} 0.9") | NAMES, "key points, or polygons", [CLASSES, CLASSES]),
    ],
)
def test_an_ambiguity_is_refused_and_each_remedy_works(tmp_path, files, cause, results):
    message, options = remedies(write(tmp_path, files))
    assert re.search(cause, message)
    assert len(options) >= len(results)
    classes = [list(opened(tmp_path, **option).classes) for option in options]
    assert classes[: len(results)] == results


@pytest.mark.parametrize(
    ("files", "layout"),
    [
        ({"a.json": coco((200, 120), (20, 40, 100, 80)) | {"images": coco((110, 90))["images"]}}, "coco-corners"),
        (yolo(f"{YOLO_BOX} {KEYPOINTS} 0.9") | NAMES, "yolo-pose"),
    ],
)
def test_a_variant_of_a_layout_is_offered_and_changes_the_boxes(tmp_path, files, layout):
    _, options = remedies(write(tmp_path, photos(boxed=True) | files))
    assert options[0] == {"layout": layout}
    expected = (20 / 110, 40 / 90, 100 / 110, 80 / 90) if layout == "coco-corners" else (0.1, 1 / 3, 0.5, 2 / 3)
    assert opened(tmp_path, layout=layout)[0].box == pytest.approx(expected, abs=1e-3)


def test_two_lists_of_class_names_are_both_offered(tmp_path):
    lists = {"coco.names": "person\nbicycle\ncar", "obj.names": "blue\ngreen\nred"}
    write(tmp_path, photos(boxed=True) | yolo(YOLO_BOX) | lists)
    with pytest.raises(DataError, match=r"person in coco\.names, and blue in obj\.names"):
        opened(tmp_path)
    data = opened(tmp_path / "obj.names")
    assert seen(data) == AS_BOXES
    assert data.provenance.files[0].name == "obj.names"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.json": coco() | {"categories": [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]}}, "1 is both a and b"),
        ({"a.json": coco() | {"images": coco()["images"] + coco(name="q{}.png")["images"]}}, "image ids .*: 7, 8"),
        ({"a.json": coco() | {"categories": [{"id": n, "name": None} for n in range(6)]}}, "category 1 has no name"),
        ({"a.json": coco(bbox=(10, 20, 40, 20, 90))}, "5 numbers instead of 4"),
        (
            {"a.json": studio_answers(lambda label: [studio_box(label)], lambda _: [studio_box("red", x=11)])},
            r"two annotations of p0\.png disagree",
        ),
        ({"images/info.labels": "{}"}, "Edge Impulse"),
        ({"a.json": {"p0.png9": {"filename": "p0.png", "file_attributes": {}}}}, "VGG Image Annotator"),
        ({"samples.json": {"samples": [{"filepath": "p0.png"}]}}, "FiftyOne"),
        ({"media.csv": lines("mediaID,deploymentID,filePath", "m{0},d,p{0}.png")}, "Camtrap DP"),
        ({"labels.jsonl": '{"image_url": "p0.png", "label": [{"label": "a", "topX": 0.1}]}'}, "Azure"),
        (photos("SegmentationClass/p{}.png"), "segmentation masks"),
    ],
)
def test_labels_that_cannot_be_used_are_refused_with_the_cause(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        opened(write(tmp_path, photos() | files))


def test_masks_and_unlabelled_photos_are_left_out_of_class_folders(tmp_path, caplog):
    masks = {name.replace(".png", "_mask.png"): photo(0) for name in CLASS_FOLDERS}
    write(tmp_path, CLASS_FOLDERS | masks | photos("_unlabeled/q{}.png"))
    assert seen(opened(tmp_path)) == AS_PHOTOS
    assert "Left out 6 masks" in caplog.text
    assert "_unlabeled is not a class" in caplog.text


def test_the_folders_of_a_servers_photos_are_classes_whatever_their_names(tmp_path):
    write(tmp_path, photos("train/p{}.png") | photos("test/q{}.png") | {SERVER_INDEX: ""})
    assert opened(tmp_path).classes == ("test", "train")


def test_an_option_that_does_not_apply_is_refused(tmp_path):
    write(tmp_path, photos() | {"a.json": coco()})
    with pytest.raises(DataError, match="has no columns"):
        opened(tmp_path / "a.json", columns=["image", "kind"])
    with pytest.raises(DataError, match="no labels in the layout yolo"):
        opened(tmp_path, layout="YOLO")
    with pytest.raises(SettingsError, match="Use one of: folders, coco"):
        opened(tmp_path, layout="darknet")
    with pytest.raises(SettingsError, match="is for folders and annotation files"):
        open_labelled([photo(0)], ["blue"], choices=parse_choices(layout="coco"))

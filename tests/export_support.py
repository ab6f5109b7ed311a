"""Labelled photos, written as each tool exports them. Photo N is pN.png, and has the class `LABELS[N]`."""

import json

import openpyxl
from PIL import Image

from evergrow.data.images.decoding import decode
from support import COLOURS

CLASSES = ["blue", "green", "red"]
LABELS = CLASSES * 2
ROWS = list(enumerate(LABELS))
BOX = 10, 20, 50, 40
"""In a photo of 100 by 60 pixels that has a box, only these pixels have its class's colour."""

# What `seen` returns for a correctly read data set. A box is 40 x 20 pixels, plus its margin.
AS_PHOTOS = sorted((label, (100, 60)) for label in LABELS)
AS_BOXES = sorted((label, (44, 22)) for label in LABELS)


def write(root, files):
    for name, content in files.items():
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image | openpyxl.Workbook):
            content.save(file)
        else:
            file.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return root


def photo(number, boxed=False):
    image = Image.new("RGB", (100, 60), "black" if boxed else COLOURS[LABELS[number % 6]])
    image.paste(COLOURS[LABELS[number % 6]], BOX)
    image.putpixel((99, 59), (number, 0, 0))
    return image


def photos(pattern="images/p{}.png", boxed=False, numbers=range(6)):
    return {pattern.format(number): photo(number, boxed) for number in numbers}


def lines(header, pattern):
    """`pattern` has the photo's number, its class, and the class's number."""
    return "\n".join([*filter(None, [header]), *(pattern.format(n, label, n % 3) for n, label in ROWS)])


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return book


def coco(size=(100, 60), bbox=(10, 20, 40, 20), name="p{}.png"):
    return {
        "images": [{"id": n + 7, "file_name": name.format(n), "width": size[0], "height": size[1]} for n, _ in ROWS],
        "categories": [{"id": 0, "name": "all"}, *({"id": 2 * n + 1, "name": each} for n, each in ROWS[:3])],
        "annotations": [{"image_id": n + 7, "category_id": 2 * (n % 3) + 1, "bbox": bbox} for n, _ in ROWS],
    }


def studio(value, address="/data/upload/3/0a1b2c3d-p{}.png"):
    def annotation(label, **more):
        return {"result": [{"original_width": 100, "original_height": 60, "value": value(label)}], **more}

    return [
        {
            "data": {"note": "x", "image": address.format(n)},
            "annotations": [annotation(label), annotation("skipped", was_cancelled=True)],
            "predictions": [annotation("guessed")],
        }
        for n, label in ROWS
    ]


def voc(body):
    text = "<annotation><filename>old.jpg</filename><size><width>100</width><height>60</height></size>{}</annotation>"
    return {
        f"Annotations/p{n}.xml": text.format(f"<object><name>{label}</name>{body}</object>") for n, label in ROWS
    } | photos("SegmentationClass/p{}.png", numbers=[1, 0])


def cvat(shape):
    images = lines("", '<image name="p{0}.png" width="100" height="60">' + shape + "</image>")
    return {"annotations.xml": f"<annotations><version>1.1</version>{images}</annotations>"}


def yolo(numbers, folder="labels"):
    return {f"{folder}/p{n}.txt": f"{n % 3} {numbers}\n" for n, _ in ROWS}


def labelme(shape_type=None, points=()):
    """Without a shape, each photo's class is given by a flag."""

    def content(number, label):
        shapes = [{"label": label, "shape_type": shape_type, "points": points}] if shape_type else []
        flags = {} if shape_type else {name: name == label for name in CLASSES}
        return {"imagePath": f"p{number}.png", "imageWidth": 100, "imageHeight": 60, "shapes": shapes, "flags": flags}

    return {f"images/p{n}.json": content(n, label) for n, label in ROWS}


TABLE = lines("file,label", "p{0}.png,{1}")
CLASS_FOLDERS = {f"{label}/p{n}.png": photo(n) for n, label in ROWS}
STUDIO_BOX = {"x": 10, "y": 100 / 3, "width": 40, "height": 100 / 3}
STUDIO_TURNED = {"x": 50, "y": 100 / 3, "width": 20, "height": 200 / 3, "rotation": 90}
CENTRED_BOX = {"x": 30, "y": 30, "width": 40, "height": 20}
VOC_BOX = "<bndbox><xmin>10</xmin><xmax>50.0</xmax><ymin>20</ymin><ymax>40</ymax></bndbox>"
YOLO_BOX = "0.3 0.5 0.4 0.3333"
ONE_HOT = "\n".join(
    [
        "filename, blue, green, red, Unlabeled",
        *(f"p{n}.png, {n % 3 == 0:d}, {n % 3 == 1:d}, {n % 3 == 2:d}, 0" for n, _ in ROWS),
    ]
)

WHOLE = {
    "table over batches": photos("batch1/p{}.png", numbers=range(3))
    | photos("batch2/p{}.png", numbers=range(3, 6))
    | {"metadata.csv": lines("file_name,label", "p{0}.png,{1}")},
    "one-hot": photos("train/p{}.png") | {"train/_classes.csv": ONE_HOT, "README.roboflow.txt": "An export."},
    "ids": photos("train_images/p{}.png") | {"train.csv": lines("id_code,diagnosis", "p{0},{1}")},
    "ids that lost their zeros": photos("images/00{}.png") | {"train.csv": lines(",id,kind", "{0},{0},{1}")},
    "a contest": photos("train_images/p{}.png")
    | {f"test_images/p{n}.png": photo(n + 1) for n in range(6)}
    | {"train.csv": lines("image_id,label", "p{0}.png,{1}"), "sample_submission.csv": lines("id,label", "p{0}.png,0")},
    "lists in cells": photos() | {"labels.csv": lines("Image Name,Classes", "p{0}.png,\"['{1}']\"")},
    "a workbook": photos()
    | {"labels.xlsx": workbook([["Notes"]], [["Range"], [], ["File", "Class"], *([f"p{n}.png", c] for n, c in ROWS)])},
    "Hugging Face": photos("train/p{}.png")
    | {"train/metadata.jsonl": lines("", '{{"file_name": "p{0}.png", "label": "{1}"}}')},
    "FiftyOne": photos("data/p.{}.png")
    | {"labels.json": {"classes": CLASSES, "labels": {f"p.{n}": n % 3 for n, _ in ROWS}}},
    "Label Studio": photos("photos/p{} (1).png")
    | {"export.json": studio(lambda label: {"choices": [label]}, "/data/upload/3/0a1b2c3d-p{}_1.png")},
    "Label Studio's local files": photos("my photos/p{}.png")
    | {"a.json": studio(lambda label: {"taxonomy": [["all", label]]}, "/data/local-files/?d=my%20photos%5Cp{}.png")},
    "Label Studio's CSV": photos()
    | {"a.csv": lines("annotation_id,annotator,kind,id,image", "{0},1,{1},{0},s3://shop/p{0}.png")},
    "LabelMe's flags": photos() | labelme(),
    "ImageNet": photos() | {"default.txt": lines("", "p{0}.png {2}"), "synsets.txt": "blue\ngreen\nred"},
    "Tiny ImageNet": photos() | {"val_annotations.txt": lines("", "p{0}.png\t{1}\t0\t0\t9\t9")},
    "VOC without boxes": photos("JPEGImages/p{}.png") | voc(""),
    "CVAT's tags": photos() | cvat('<tag label="{1}"/>'),
}
BOXED = {
    name: photos(boxed=True) | files
    for name, files in {
        "COCO": {"annotations/instances_default.json": coco()},
        "COCO of resized photos": {"a.json": coco((200, 120), (20, 40, 80, 40), "../../media/p{}.png")},
        "COCO in fractions": {"a.json": coco(bbox=(0.1, 1 / 3, 0.4, 1 / 3))},
        "Create ML": {
            "a.json": [
                {"image": f"p{n}.png", "annotations": [{"label": c, "coordinates": CENTRED_BOX}]} for n, c in ROWS
            ]
        },
        "VOC": voc(VOC_BOX + "<part><name>hand</name></part>"),
        "CVAT": cvat('<box label="{1}" xtl="10" ytl="20" xbr="50" ybr="40"/>'),
        "CVAT, turned": cvat('<box label="{1}" xtl="20" ytl="10" xbr="40" ybr="50" rotation="90"/>'),
        "CVAT's polygons": cvat('<polygon label="{1}" points="10,20;50,25;30,40"/>'),
        "LabelMe": labelme("rectangle", [[50, 20], [10, 40]]),
        "X-AnyLabeling, turned": labelme("rotation", [[30, 20], [50, 30], [30, 40], [10, 30]]),
        "YOLO": yolo(YOLO_BOX) | {"classes.txt": "blue\ngreen\nred\n", "notes.json": {}},
        "YOLO's polygons": yolo("0.1 0.3333 0.5 0.4 0.3 0.6667") | {"data.yaml": "names: [blue, green, red]"},
        "YOLO beside the photos": yolo(YOLO_BOX + " 0.9", "images") | {"obj.names": "blue\ngreen\nred"},
        "Label Studio's boxes": {"a.json": studio(lambda label: STUDIO_BOX | {"rectanglelabels": [label]})},
        "Label Studio's turned boxes": {"a.json": studio(lambda label: STUDIO_TURNED | {"rectanglelabels": [label]})},
        "FiftyOne's boxes": {
            "labels.json": {
                "labels": {f"p{n}": [{"label": c, "bounding_box": [0.1, 1 / 3, 0.4, 1 / 3]}] for n, c in ROWS}
            }
        },
        "TensorFlow's CSV": {
            "a.csv": lines("filename,width,height,class,xmin,ymin,xmax,ymax", "p{0}.png,100,60,{1},10,20,50,40")
        },
        "RetinaNet's CSV": {"a.csv": lines("", "p{0}.png,10,20,50,40,{1}")},
    }.items()
}


def seen(data):
    """Give each picture's class with its size, once its centre has been found to have that class's colour."""
    pictures = [(data.classes[label], decode(data[row], row)) for row, label in enumerate(data.labels)]
    assert all(each.getpixel((each.width // 2, each.height // 2)) == COLOURS[name] for name, each in pictures)
    return sorted((name, each.size) for name, each in pictures)

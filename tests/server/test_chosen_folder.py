"""A folder that is chosen in the page is read as the command reads it."""

import pytest

from evergrow.server.chosen_folder import read_chosen_folder
from serving_support import png

CONTENTS = {
    "s/labels.csv": b"file,label\na.jpg,x",
    "s/boxes.csv": b"file,label,x1,y1,x2,y2\na.jpg,x,1,2,3,4",
    "s/notes.csv": b"file,label\na.jpg,ripe\nb.jpg,ripe",
    "s/red/scan": png("red")[:16],
    "s/red/a.aae": b"<?xml version=",
}


@pytest.mark.parametrize(
    ("names", "photos", "doubt"),
    [
        ("monday/a.jpg monday/b.jpg monday/Thumbs.db", {"monday/a.jpg": None, "monday/b.jpg": None}, None),
        (
            "s/red/a.jpg s/Fruit%2FVeg/old/b.jpg s/loose.jpg s/#recycle/c.jpg",
            {"s/red/a.jpg": "red", "s/Fruit%2FVeg/old/b.jpg": "Fruit/Veg", "s/loose.jpg": None},
            None,
        ),
        ("red/a.jpg blue/b.jpg", {"red/a.jpg": "red", "blue/b.jpg": "blue"}, None),
        ("s/red/scan s/red/a.aae s/red/LICENSE", {"s/red/scan": "red"}, None),
        ("s/images/a.jpg s/images/b.jpg s/labels.csv", {"s/images/a.jpg": "x", "s/images/b.jpg": None}, None),
        (
            "s/red/a.jpg s/blue/b.jpg s/notes.csv",
            {"s/red/a.jpg": "red", "s/blue/b.jpg": "blue"},
            "s/notes.csv has other labels than the folders.",
        ),
        (
            "s/Carrots/a.jpg s/carrots/b.jpg s/Green/c.jpg",
            {"s/Carrots/a.jpg": "Carrots", "s/carrots/b.jpg": "Carrots", "s/Green/c.jpg": "green"},
            "The classes 'Green' and 'green' differ only in letter case or spacing.",
        ),
        (
            "s/train/red/a.jpg s/test/red/b.jpg",
            {"s/train/red/a.jpg": None, "s/test/red/b.jpg": None},
            "s holds train and test folders, which look like splits.",
        ),
        (
            "s/images/a.jpg s/boxes.csv",
            {"s/images/a.jpg": None},
            "Its labels are boxes, which only the command `evergrow learn` reads from files.",
        ),
    ],
)
def test_the_photos_and_labels_of_a_folder(names, photos, doubt):
    reading = read_chosen_folder({name: CONTENTS.get(name, b"") for name in names.split()}, ["green"])
    assert (dict(reading.photos), reading.doubt) == (photos, doubt)

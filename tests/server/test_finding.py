import io

import pytest

from evergrow import Classifier
from locating_support import new_model, overlap, table
from serving_support import act, added, command, examples, kept, serving, settled, stored, teach, waiting
from support import FIRST


def upload(seed, colours=()):
    file = io.BytesIO()
    table(seed, colours)[0].save(file, "PNG")
    return "images", (f"{seed}.png", file.getvalue())


def test_the_server_finds_anomalies_and_learns_them(shop, siglip, backbone):
    new_model(siglip).learn(table(100)[0], label="clean", normal=True, locator=backbone).save(shop)
    with serving(shop, siglip) as client:
        normal = [upload(seed) for seed in range(101, 110)]
        assert client.post("/api/learn", files=normal, data={"label": "clean", "normal": True}).status_code == 200
        photos = [upload(1), ("images", ("torn.png", b"no image")), upload(2, ["red"])]
        clean, torn, defect, *_ = client.post("/api/predict?find=true", files=photos).json()["predictions"]
        assert (clean["label"], "box" in clean, "error" in torn) == ("clean", False, True)
        assert (defect["label"], defect["unknown"], len(defect["box"])) == (None, True, 4)
        (whole,) = client.post("/api/predict", files=photos[2:]).json()["predictions"]
        assert (whole["label"], whole["anomaly"]) == (None, defect["anomaly"])

        stains = [upload(seed, ["red"]) for seed in range(3, 8)]
        assert client.post("/api/learn", files=stains, data={"label": "stain", "find": True}).status_code == 200
        named, *_ = client.post("/api/predict?find=true", files=photos[2:]).json()["predictions"]
        assert named["label"] == "stain"
        assert "copy its folder" in client.get("/api/download").text


def add(client, *photos):
    return [line["id"] for line in client.post("/api/inbox", files=photos).json()["photos"]]


def draw(client, photo, boxes, labels):
    return act(client, "boxes", [photo], boxes=boxes, labels=labels)


def taught_boxes(client, photo):
    return {tuple(line["box"]): line["label"] for line in client.get(f"/api/page/photos/{photo}").json()["boxes"]}


@pytest.mark.usefixtures("tiny_locator")
def test_drawn_boxes_are_learned_edited_undone_and_erased(shop, siglip):
    first, moved, second = (0.1, 0.1, 0.3, 0.3), (0.12, 0.1, 0.32, 0.3), (0.6, 0.6, 0.8, 0.8)
    with serving(shop, siglip) as client:
        (photo,) = add(client, upload(0, ["red", "blue"]))
        assert draw(client, photo, [first], ["red"])[1] == "Taught 1 box as red. red is a new class."
        settled(client)
        edit, _ = draw(client, photo, [moved, second], ["red", "blue"])
        assert waiting(client) == []
        assert (stored(shop), kept(shop)) == ({"red": 1, "blue": 1}, {".boxes": 1})
        assert client.get("/api/model").json()["locator"]["photos_with_boxes"] == 1
        assert client.get(f"/api/photos/{examples(client, 'blue')[0]['example']}").status_code == 200

        act(client, "undo", undone=[edit])
        settled(client)
        assert (taught_boxes(client, photo), stored(shop)) == ({first: "red"}, {"red": 1})

        (other,) = add(client, upload(1, ["blue"]))
        draw(client, other, [second], ["blue"])
        settled(client)
        client.post("/api/undo")
        assert [line["id"] for line in waiting(client)] == [other]
        client.post("/api/redo")
        assert (waiting(client), kept(shop)) == ([], {".boxes": 2})

        draw(client, other, [], [])
        assert [line["id"] for line in waiting(client)] == [other]
        draw(client, other, [second], ["blue"])
        settled(client)
        assert "The box cannot be" in draw(client, other, [[0.5, 0, 0.50001, 1]], ["blue"])[1]

    assert Classifier.load(shop).rebuild(f"{shop}-photos").info()["images"] == {"red": 1, "blue": 1}
    command("remove", shop, "red", "--no-undo")
    (shop.with_name("shop-photos") / ".index.sqlite").rename(shop.with_name("index"))
    with serving(shop, siglip) as client:
        assert taught_boxes(client, other) == {second: "blue"}
    shop.with_name("index").replace(shop.with_name("shop-photos") / ".index.sqlite")
    with serving(shop, siglip):
        assert kept(shop) == {".boxes": 1}


@pytest.mark.usefixtures("tiny_locator")
def test_the_inbox_of_a_model_with_normal_photos_judges_and_learns_regions(shop, siglip):
    with serving(shop, siglip) as client:
        client.post("/api/learn", files=[upload(seed) for seed in range(100, 110)], data={"label": "clean"})
        assert client.post("/api/page/normal", json={"name": "clean"}).status_code == 200
        clean, stain, second_stain = add(client, upload(1), upload(2, ["red"]), upload(3, ["red"]))
        guesses = {line["id"]: (line["label"], line["unknown"]) for line in waiting(client)}
        assert guesses == {clean: ("clean", False), stain: (None, True), second_stain: (None, True)}

        act(client, "teach", [stain, clean], "stain", may_be_new=True)
        lines = {line["id"]: line for line in waiting(client)}
        assert "Nothing unusual was found" in lines[clean]["error"]
        assert lines[second_stain]["label"] == "stain"
        region = client.get(f"/api/page/photos/{stain}").json()["taught_region"]
        assert overlap(region, table(2, ["red"])[1][0]) > 0.3

        assert "no longer taught as stain" in draw(client, stain, [(0.1, 0.1, 0.4, 0.4)], ["stain"])[1]
        settled(client)
        assert stored(shop) == {"clean": 10, "stain": 1}
        assert client.get("/api/model").json()["locator"]["photos_with_boxes"] == 0


@pytest.mark.usefixtures("tiny_locator", "light_penalties")
def test_one_box_does_not_replace_the_guesses_of_a_model_of_whole_photos(client):
    teach(client, FIRST, 12)
    (photo,) = add(client, upload(0, ["red"]))
    draw(client, photo, table(0, ["red"])[1], ["red"])
    added(client, ["green"])
    assert [(line["group"], line["label"]) for line in waiting(client)] == [("sure", "green")]

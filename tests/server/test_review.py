"""The work that the server holds: the inbox, the folder of photos, what was taught, and production."""

import io
import shutil
from pathlib import Path

import pytest
from PIL import Image

from evergrow import Classifier, SettingsError
from evergrow.encoders.session import Session
from evergrow.server.review import collecting, queue, usage
from evergrow.server.review.learning import Learner
from serving_support import (
    act,
    added,
    command,
    examples,
    id_of,
    kept,
    png,
    serving,
    settled,
    stored,
    teach,
    until,
    uploads,
    waiting,
)
from support import FIRST, SECOND, pictures, write_folders


def test_the_inbox_takes_the_good_photos_names_the_others_and_lists_in_pages(client):
    heic = Path(__file__).parents[1] / "data/heic/plain.heic"
    others = [
        ("images", (name, content))
        for name, content in [("a/b.svg", b"<svg/>"), ("e.jpg", b""), ("c.heic", heic.read_bytes())]
    ]
    lines = client.post("/api/inbox", files=uploads(["red"], 2, start=5) + others).json()["photos"]
    assert [(line["name"], bool(line["error"]), line.get("taught")) for line in lines] == [
        ("red-5.png", False, "red"), ("red-6.png", False, None), ("a/b.svg", True, None), ("e.jpg", True, None),
        ("c.heic", False, None),
    ]  # fmt: skip
    assert Image.open(io.BytesIO(client.get(f"/api/photos/{lines[-1]['id']}").content)).format == "JPEG"
    assert [(line["name"], line["group"]) for line in waiting(client)][-1] == ("red-5.png", "taught")
    pages = [client.get("/api/inbox", params={"limit": 2, "offset": offset}).json() for offset in (0, 2)]
    assert [(len(page["photos"]), page["total"], page["next"]) for page in pages] == [(2, 3, 2), (1, 3, None)]


def test_all_work_outlasts_the_server_and_is_learned_without_encoding_again(shop, siglip, monkeypatch):
    with monkeypatch.context() as patch, serving(shop, siglip) as client:
        teach(client, FIRST)
        first, second, third, _ = added(client, ["blue"], 4)
        settled(client)
        patch.setattr(Learner, "make_next_change", lambda _: None)
        client.post("/api/page/drafts", json={"name": "class 7", "keep": True})
        act(client, "teach", [first, second], "Class 7")
        act(client, "aside", [third])
    assert stored(shop) == {"green": 6, "red": 6}
    monkeypatch.setattr(Session, "run", None)
    with serving(shop, siglip) as client:
        assert [line["name"] for line in waiting(client)] == ["blue-53.png"]
        assert client.get("/api/page/groups").json()["groups"][-1]["photos"][0]["id"] == third
    assert stored(shop)["class 7"] == 2
    assert kept(shop) == {"green": 6, "red": 6, "class 7": 2, ".inbox": 2}


def test_an_empty_model_shows_groups_of_photos_that_are_alike(shop, siglip):
    with serving(shop, siglip) as client:
        added(client, SECOND, 5)
        settled(client)
        groups = client.get("/api/page/groups").json()["groups"]
    colours = [{each["name"].split("-")[0] for each in group["photos"]} for group in groups]
    assert sorted(map(list, colours)) == [[each] for each in SECOND]
    assert {group["kind"] for group in groups} == {"alike"}


def test_undo_takes_back_its_own_action_alone_and_once(client, shop):
    one, other = added(client, ["blue"], 2)
    first, said = act(client, "teach", [one], "blue", may_be_new=True)
    assert said == "Taught 1 photo as blue. blue is a new class."
    act(client, "teach", [other], "red")
    moved = examples(client, "green")[0]["example"]
    move, said = act(client, "teach", [moved], "RED")
    assert said == "Taught 1 photo as red. 1 moved from green."
    assert (settled(client) and stored(shop)) == {"green": 5, "red": 8, "blue": 1}
    client.post("/api/rename", json={"old": "green", "new": "leaf"})
    undo, _ = act(client, "undo", undone=[first, move])
    assert [line["id"] for line in waiting(client)] == [one]
    assert stored(shop) == {"leaf": 6, "red": 7}
    again, _ = act(client, "teach", [one], "green")
    for action in (
        {"kind": "undo", "id_": undo, "undone": [again]},
        {"kind": "teach", "id_": first, "photos": [one], "label": "red"},
    ):
        act(client, **action)
    assert waiting(client) == []
    assert stored(shop) == {"leaf": 7, "red": 7}
    act(client, "teach", [one], "red")
    assert act(client, "undo", undone=[again])[1].startswith("Nothing was undone")


def test_a_confirmed_guess_does_not_override_a_label_from_another_tab(client, shop):
    one, other = added(client, ["red"], 2)
    act(client, "teach", [one], "green")
    assert "1 photo had been labelled elsewhere" in act(client, "teach", [one, other], "red", only_waiting=True)[1]
    assert "no longer has those photos" in act(client, "teach", ["0" * 16], "red")[1]
    settled(client)
    assert stored(shop) == {"green": 7, "red": 7}


def test_pending_labels_and_undo_respect_what_commands_have_done(shop, siglip):
    with serving(shop, siglip) as client:
        teach(client, FIRST + SECOND, 2)
        move, _ = act(client, "teach", [examples(client, "blue")[0]["example"]], "cyan")
        added(client, ["blue"], 2, start=0)
        settled(client)
        for colour in FIRST:
            added(client, [colour], label=colour, more_follow="true")
    command("rename", shop, "red", "rose")
    command("remove", shop, "green", "blue", "--no-undo")
    with serving(shop, siglip) as client:
        assert act(client, "undo", undone=[move])[1].startswith("Nothing was undone")
        assert sorted(line["group"] for line in waiting(client)) == ["failed", "taught"]
    assert stored(shop) == {"rose": 3, "cyan": 3, "yellow": 2}
    assert kept(shop)[".inbox"] == 1


def test_a_label_does_not_bring_back_a_removed_class(client):
    client.post("/api/remove", json={"classes": ["red"]})
    assert "removed meanwhile" in act(client, "teach", added(client, ["red"]), "red")[1]
    described = client.post("/api/page/edit", json={"name": "red", "new_name": "red", "looks_like": "a rose"})
    assert described.status_code == 400
    assert len(waiting(client)) == 1
    assert client.get("/api/model").json()["classes"] == ["green"]


def test_the_first_label_can_be_undone_although_a_model_cannot_be_empty(shop, siglip):
    with serving(shop, siglip) as client:
        (one,) = added(client, ["red"])
        first, _ = act(client, "teach", [one], "rde", may_be_new=True)
        settled(client)
        act(client, "undo", undone=[first])
        assert [line["id"] for line in waiting(client)] == [one]
        added(client, ["green"], label="green")
        assert [line["id"] for line in waiting(client)] == [one]
        assert stored(shop) == {"green": 1}


def test_photos_that_the_recipe_refuses_keep_their_labels_and_say_why(shop, backbone):
    with serving(shop, backbone, recipe="convprompt", settings={"epochs": 1}) as client:
        added(client, ["red"], 2, label="red")
        assert {(line["group"], line["answered"], bool(line["error"])) for line in waiting(client)} == {
            ("failed", "red", True)
        }
        added(client, ["red"], 2, label="red", more_follow="true")
        added(client, ["green"], 2, label="green")
        assert waiting(client) == []
        assert stored(shop) == {"green": 2, "red": 2}


def test_examples_without_pictures_are_listed_suspects_first_and_moved_and_forgotten(shop, siglip, tiny):
    images, labels = pictures(FIRST + SECOND, 8)
    tiny("default", backbone=siglip).learn(images, ["red", *labels[1:]]).save(shop)
    with serving(shop, siglip) as client:
        suspect, other, *rest = examples(client, "red")
        assert suspect["predicted"] == "green"
        assert not suspect["has_picture"]
        assert {each["predicted"] for each in rest} == {None}
        assert client.get(f"/api/page/photos/{suspect['example']}").json()["nearest"][0]["taught"] == "green"
        act(client, "teach", [suspect["example"]], "green")
        forgetting, _ = act(client, "forget", [other["example"]])
        settled(client)
        assert stored(shop)["green"] == 8
        assert stored(shop)["red"] == 7
        act(client, "undo", undone=[forgetting])
        settled(client)
        assert set(stored(shop).values()) == {8}
        assert client.get("/api/examples?class=rose").status_code == 400


def test_the_folder_follows_every_change_and_can_be_learned_again(client, shop, tiny):
    client.post("/api/learn", files=[("images", ("../../x.png", png("blue")))], data={"label": "../up"})
    client.post("/api/learn", files=uploads(["red"]), data={"label": "green"})
    with_empty_file = [*uploads(["cyan"]), ("images", ("a", b""))]
    assert client.post("/api/learn", files=with_empty_file, data={"label": "a"}).status_code == 400
    assert kept(shop) == {"green": 7, "red": 5, "%2E.%2Fup": 1}
    assert len(client.get("/api/page/overview").json()["history"][-1]["photos"]) == 6
    command("rename", shop, "../up", "blue")
    command("remove", shop, "red")
    until(lambda: kept(shop) == {"green": 7, "blue": 1, ".forgotten": 5})
    client.post("/api/undo")
    assert tiny("fast").learn(f"{shop}-photos").info()["images"] == stored(shop)
    client.post("/api/undo", json={"steps": 3})
    assert [line["name"] for line in waiting(client)] == ["x.png"]
    assert kept(shop) == {"green": 6, "red": 6, ".inbox": 1}


def test_the_folder_catches_up_with_what_happened_while_the_server_was_down(shop, siglip):
    with serving(shop, siglip) as client:
        teach(client, FIRST + SECOND, 2)
    folder = Path(f"{shop}-photos")
    shutil.move(folder / "green", folder / ".incoming")  # as a kill after the commit leaves them
    (folder / f".incoming/{id_of(png('red', 9))}-refused.png").write_bytes(png("red", 9))
    (folder / "red/mine.png").write_bytes(png("red", 8))
    command("merge", shop, "cyan", "--into", "blue")
    command("remove", shop, "yellow")
    with serving(shop, siglip):
        assert kept(shop) == {"green": 2, "red": 3, "blue": 4, ".forgotten": 2}
    command("remove", shop, "blue", "--no-undo")
    with serving(shop, siglip):
        assert kept(shop) == {"green": 2, "red": 3}
    assert b"yellow" not in (folder / ".index.sqlite").read_bytes()
    shutil.rmtree(shop)
    with serving(shop, siglip) as client:
        teach(client, ["blue"], 1)
    assert kept(shop) == {"green": 2, "red": 3, "blue": 1}


def test_two_servers_do_not_share_a_folder(client, shop, siglip):
    with pytest.raises(SettingsError, match="Another server keeps its photos"), serving(shop, siglip):
        pass


@pytest.mark.parametrize("options", [{"keeps_photos": False}, {"read_only": True}])
def test_without_photos_the_inbox_works_and_nothing_is_left(shop, siglip, tiny, tmp_path, options):
    tiny("default", backbone=siglip).learn(pictures(FIRST, 12)).save(shop)
    with serving(shop, siglip, **options) as client:
        (one,) = added(client, ["red"])
        assert waiting(client)[0]["label"] == "red"
        assert client.get(f"/api/photos/{one}?large=true").status_code == 200
        act(client, "teach", [one], "red")
        assert (settled(client) and stored(shop)["red"]) == (12 if "read_only" in options else 13)
    assert [entry.name for entry in tmp_path.iterdir()] == ["shop"]


@pytest.mark.parametrize("collect", [False, True])
def test_predictions_are_counted_and_only_collected_on_request(shop, siglip, monkeypatch, collect):
    monkeypatch.setattr(collecting, "MAX_COLLECTED", 2)
    copy = io.BytesIO()
    Image.open(io.BytesIO(png("yellow"))).save(copy, "BMP")
    with serving(shop, siglip, collect=collect) as client:
        teach(client, FIRST, 12)
        client.post("/api/predict", files=[*uploads(["red", *SECOND]), ("images", ("copy.bmp", copy.getvalue()))])
        usage = client.get("/api/page/usage").json()
        metrics = client.get("/metrics").text
        assert sum(hour["unknown"] for hour in usage["hours"]) == 4
        assert usage["classes"] == [{"name": "red", "photos": 1}]
        assert 'evergrow_answers_total{class="red"} 1.0' in metrics
        assert "evergrow_unknown_share 0.8" in metrics
        names = {"cyan-0.png", "yellow-0.png"} if collect else set()
        until(lambda: {line["name"] for line in waiting(client)} == names)
    assert kept(shop).get(".inbox", 0) == len(names)


def test_a_description_is_logged_as_that_and_can_be_taken_away(client, shop):
    before = Classifier.load(shop).predict_proba(png("blue"))
    for words in "a rose", "":
        client.post("/api/page/edit", json={"name": "red", "new_name": "red", "looks_like": words})
        overview = client.get("/api/page/overview").json()
        assert overview["classes"][1]["looks_like"] == (words or None)
        assert overview["history"][0]["description"] == "Changed the description of red."
    assert Classifier.load(shop).predict_proba(png("blue")) == pytest.approx(before, abs=1e-5)


def test_photos_return_to_the_inbox_when_their_second_naming_is_undone(client, shop):
    photos = added(client, ["blue"], 3)
    first, _ = act(client, "teach", photos, "blue", may_be_new=True)
    settled(client)
    act(client, "undo", undone=[first])
    settled(client)
    act(client, "teach", photos, "blue", may_be_new=True)
    settled(client)
    client.post("/api/undo")
    assert {line["id"] for line in waiting(client)} == set(photos)
    assert kept(shop) == {"green": 6, "red": 6, ".inbox": 3}


@pytest.mark.parametrize("route", ["learn", "inbox"])
def test_a_forgotten_photo_that_is_sent_again_returns_to_the_inbox_when_that_is_undone(client, route):
    client.post("/api/forget", files=uploads(["red"]))
    client.post(f"/api/{route}", files=uploads(["red"]), data={"label": "red"})
    settled(client)
    client.post("/api/undo")
    assert [line["name"] for line in waiting(client)] == ["red-0.png"]


def test_a_former_name_means_its_class_on_every_route(client, shop):
    client.post("/api/rename", json={"old": "red", "new": "rose"})
    learned = client.post("/api/learn", files=uploads(["red"], start=60), data={"label": "red"}).json()
    assert "labelled red join rose" in learned["warnings"][0]
    (line,) = client.post("/api/inbox", files=uploads(["red"], start=61), data={"label": "red"}).json()["photos"]
    assert line["answered"] == "rose"
    assert "red is now called rose" in act(client, "teach", added(client, ["red"]), "red", may_be_new=True)[1]
    settled(client)
    assert stored(shop) == {"green": 6, "rose": 9}


def test_a_class_that_is_added_in_the_page_may_take_a_former_name(client, shop):
    client.post("/api/rename", json={"old": "red", "new": "rose"})
    client.post("/api/page/drafts", json={"name": "red", "keep": True})
    added(client, ["red"], label="red")
    settled(client)
    assert stored(shop) == {"green": 6, "rose": 6, "red": 1}


def test_photos_that_were_predicted_just_before_a_stop_are_collected(shop, siglip, monkeypatch):
    monkeypatch.setattr(queue, "IDLE_SECONDS", 600)
    with serving(shop, siglip, collect=True) as client:
        teach(client, FIRST, 12)
        settled(client)
        client.post("/api/predict", files=uploads(SECOND))
    assert kept(shop)[".inbox"] == 3


def test_a_moved_model_is_not_replaced_and_gets_the_labels_sent_meanwhile(client, shop, caplog):
    away = shop.rename(shop.with_name("away"))
    refused = client.post("/api/learn", files=uploads(["blue"]), data={"label": "blue"})
    assert refused.status_code == 503
    assert "moved or deleted" in refused.json()["detail"]
    added(client, ["red"], label="red")
    assert "moved or deleted" in until(lambda: client.get("/api/page/status").json()["trouble"])
    assert "moved or deleted" in caplog.text
    assert client.post("/api/predict", files=uploads(["red"])).json()["predictions"][0]["label"] == "red"
    assert client.get("/api/page/overview").status_code == 200
    assert not shop.exists()

    away.rename(shop)
    added(client, ["blue"], label="blue")
    assert settled(client)["trouble"] is None
    assert stored(shop) == kept(shop) == {"green": 6, "red": 7, "blue": 1}


def test_a_model_that_is_moved_during_a_change_is_not_written_anew(client, shop, monkeypatch):
    learn = Classifier.learn
    monkeypatch.setattr(
        Classifier, "learn", lambda *args, **kwargs: (learn(*args, **kwargs), shop.rename(shop.with_name("away")))
    )
    assert client.post("/api/learn", files=uploads(["blue"]), data={"label": "blue"}).status_code == 503
    assert not shop.exists()


def test_a_restart_without_the_model_teaches_the_pending_labels_to_a_new_one(shop, siglip, tmp_path):
    with serving(shop, siglip) as client:
        teach(client, FIRST)
        added(client, ["blue"], 2, label="blue", more_follow="true")
    shop.rename(tmp_path / "moved")
    with serving(shop, siglip) as client:
        settled(client)
    assert stored(shop) == {"blue": 2}
    assert kept(shop) == {"red": 6, "green": 6, "blue": 2}


def test_a_redo_takes_the_photos_out_of_the_inbox_again(client, shop):
    teach(client, ["blue"], 2)
    stamp = client.post("/api/undo").json()["stamp"]
    assert len(waiting(client)) == 2
    assert client.get("/api/page/overview").json()["undone"] == "Learned 2 photos of blue."
    assert client.post("/api/redo", json={"stamp": "0" * 64}).status_code == 409
    assert "blue" in client.post("/api/redo", json={"stamp": stamp}).json()["classes"]
    assert waiting(client) == []
    assert kept(shop) == {"green": 6, "red": 6, "blue": 2}
    assert client.post("/api/redo").status_code == 409


def test_in_use_counts_only_the_last_thirty_days(client, monkeypatch):
    client.post("/api/predict", files=uploads(["red"]))
    assert len(client.get("/api/page/usage").json()["hours"]) == 1
    hour = usage._current_hour()
    monkeypatch.setattr(usage, "_current_hour", lambda: hour + 45 * 24)
    assert client.get("/api/page/usage").json() == {"hours": [], "classes": []}


def test_photos_that_a_command_taught_are_shown_from_their_folder_while_they_are_unchanged(
    shop, siglip, tiny, tmp_path, monkeypatch
):
    folder = write_folders(tmp_path / "fruit", FIRST, 2)
    monkeypatch.chdir(tmp_path)
    tiny("default", backbone=siglip).learn("fruit").learn("fruit/red/0.png", label="dot", box="0,0,0.5,1").save(shop)
    monkeypatch.chdir(folder)
    with serving(shop, siglip) as client:
        (box,) = examples(client, "dot")
        assert Image.open(io.BytesIO(client.get(f"/api/photos/{box['example']}").content)).width < 30
        (folder / "red/1.png").write_bytes(png("blue"))
        changed, unchanged = sorted(examples(client, "red"), key=lambda line: line["has_picture"])
        assert (changed["name"], changed["has_picture"], unchanged["has_picture"]) == ("1.png", False, True)
        assert client.get(f"/api/photos/{unchanged['example']}").status_code == 200
        assert client.get(f"/api/photos/{changed['example']}").json()["detail"] == "No picture. It came from fruit."
    with serving(shop, siglip, read_only=True, collect=True) as client:
        assert client.get(f"/api/photos/{unchanged['example']}").status_code == 404

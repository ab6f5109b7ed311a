"""Erasing removes everything that the server keeps of a photo and its class, and nothing of the user's."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from serving_support import (
    act,
    added,
    command,
    files_holding,
    id_of,
    kept,
    png,
    serving,
    settled,
    teach,
    until,
    uploads,
    waiting,
)
from support import FIRST

SECRET = "Ms Secret"
PHOTOS = [png("blue", number) for number in range(50, 56)]


@pytest.fixture
def folder(shop, siglip):
    """The folder of photos of a stopped server, which has learned and predicted the secret class."""
    with serving(shop, siglip) as client:
        teach(client, FIRST)
        added(client, ["blue"], len(PHOTOS), label=SECRET)
        settled(client)
        client.post("/api/predict", files=uploads(["blue"], start=50))
    return Path(f"{shop}-photos")


def restart(shop, siglip, **options):
    with serving(shop, siglip, **options) as client:
        settled(client)


def assert_erased(shop):
    assert files_holding(shop, SECRET.encode()) == []
    assert [file for photo in PHOTOS for file in files_holding(shop, photo)] == []
    with closing(sqlite3.connect(f"{shop}-photos/.index.sqlite")) as index:
        for table in "photos", "features", "thumbnails":
            ids = {photo.to_bytes(8, signed=True).hex() for (photo,) in index.execute(f"SELECT photo FROM {table}")}
            assert ids.isdisjoint(map(id_of, PHOTOS)), table


def test_an_erasure_deletes_the_servers_copies_and_keeps_the_users_edited_ones(shop, siglip, folder):
    first, second = sorted((folder / SECRET).iterdir())[:2]
    theirs = [first.with_stem(f"{first.stem}_retouched"), second, folder / ".inbox/notes.partial"]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(png("cyan"))
    command("remove", shop, SECRET, "--no-undo")
    with serving(shop, siglip) as client:
        assert waiting(client) == []
    assert_erased(shop)
    assert [file.read_bytes() for file in theirs] == [png("cyan")] * 3


def test_a_move_never_overwrites_a_file_of_the_user(shop, siglip, folder):
    ours = next((folder / SECRET).iterdir())
    theirs = folder / "red" / ours.name
    theirs.write_bytes(png("cyan"))
    command("merge", shop, SECRET, "--into", "red")
    restart(shop, siglip)
    assert theirs.read_bytes() == png("cyan")
    assert kept(shop) == {"green": 6, "red": 13}


@pytest.mark.parametrize("options", [{}, {"read_only": True, "collect": True}])
def test_an_erasure_is_followed_although_another_change_came_after_it(shop, siglip, folder, options):
    command("remove", shop, SECRET, "--no-undo")
    command("rename", shop, "red", "rose")
    restart(shop, siglip, **options)
    assert_erased(shop)
    assert kept(shop) == {"green": 6, "rose": 6}


def test_forgotten_photos_are_erased_although_the_index_was_deleted(shop, siglip, folder):
    command("remove", shop, SECRET)
    restart(shop, siglip)
    (folder / ".index.sqlite").unlink()
    restart(shop, siglip)
    assert kept(shop)[".forgotten"] == len(PHOTOS)

    (folder / ".index.sqlite").unlink()
    command("undo", shop)
    command("remove", shop, SECRET, "--no-undo")
    restart(shop, siglip)
    assert_erased(shop)


def test_copies_that_a_sync_has_left_in_other_folders_are_erased(shop, siglip, folder):
    shutil.copytree(folder / SECRET, folder / "an earlier name")
    with serving(shop, siglip):
        shutil.copytree(folder / SECRET, folder / "red", dirs_exist_ok=True)
        command("remove", shop, SECRET, "--no-undo")
        until(lambda: kept(shop) == {"green": 6, "red": 6})
    assert_erased(shop)


def test_an_erased_class_name_leaves_every_response_of_a_running_server(shop, siglip, folder):
    with serving(shop, siglip) as client:
        answer, _ = act(client, "teach", added(client, ["blue"], start=60), SECRET)
        settled(client)
        client.post("/api/undo")  # that photo waits again, with the name as its last answer
        client.post("/api/learn", files=uploads(["cyan"]), data={"label": SECRET})
        assert SECRET in client.post("/api/predict", files=uploads(["blue"], start=50)).text
        assert SECRET in client.get("/metrics").text
        command("remove", shop, SECRET, "--no-undo")
        until(lambda: SECRET not in kept(shop))
        assert act(client, "undo", undone=[answer])[1].startswith("Nothing was undone")
        assert len(waiting(client)) == 1
        for path in "/metrics", "/api/page/usage", "/api/page/overview", "/api/page/status", "/api/inbox":
            assert SECRET not in client.get(path).text, path
    assert_erased(shop)


def test_a_new_model_leaves_the_forgotten_photos_of_a_model_that_was_moved_away(shop, siglip, folder):
    command("remove", shop, SECRET)
    restart(shop, siglip)
    away = shop.rename(shop.with_name("away"))
    with serving(shop, siglip) as client:
        teach(client, ["cyan"], 1)
    shutil.rmtree(shop)
    away.rename(shop)
    command("undo", shop)
    restart(shop, siglip)
    assert kept(shop) == {"green": 6, "red": 6, SECRET: 6, "cyan": 1}


def test_a_copy_in_a_subfolder_is_erased_and_a_link_is_left_alone(shop, siglip, folder, tmp_path):
    first, second = sorted((folder / SECRET).iterdir())[:2]
    (folder / "backup/old").mkdir(parents=True)
    shutil.copy(first, folder / "backup/old")
    link = folder / "backup" / second.name
    link.symlink_to(shutil.copy(second, tmp_path / "mine.png"))
    command("remove", shop, SECRET, "--no-undo")
    restart(shop, siglip)
    assert list((folder / "backup").rglob("*")) == [link]


def test_the_predictions_of_an_erased_class_still_count_without_its_name(shop, siglip, folder):
    command("remove", shop, SECRET, "--no-undo")
    with serving(shop, siglip) as client:
        settled(client)
        usage = client.get("/api/page/usage").json()
    assert usage["classes"] == []
    assert [(hour["photos"], hour["unknown"]) for hour in usage["hours"]] == [(1, 0)]

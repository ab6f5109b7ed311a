"""Teaching, moving, undoing, erasing, commands and restarts in a seeded random order.

Whatever the order, no acknowledged photo is lost, no file of the user's is touched, and no erased byte is left.
"""

import random
import shutil
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from PIL import Image

from evergrow.model.examples import examples_in
from evergrow.storage.model_folder import ModelFolder
from serving_support import act, command, id_of, png, serving, settled, waiting
from support import FIRST, SECOND, contents

STEPS = 70


class Walk:
    """Each step is a method. Photos are named by their ids."""

    def __init__(self, shop, backbone, rng):
        self.shop = shop
        self.backbone = backbone
        self.rng = rng
        self.folder = Path(f"{shop}-photos")
        self.server = ExitStack()
        self.client = None
        self.numbers = count()
        self.actions = []
        self.photos = {}
        self.foreign_files = {}
        self.must_stay = set()
        """Photos that the server has acknowledged, and that nobody has forgotten or removed."""
        self.taken_out = set()
        """Photos that were forgotten or removed, and that undo can bring back."""
        self.erased_photos = set()
        self.erased_names = set()
        self.seen_as_taught = set()
        self.checks_of_kept = self.checks_of_erased = 0

    def labels(self):
        return {each.example: each.label for each in examples_in(ModelFolder(self.shop).read())}

    def classes(self):
        """The class `anchor` is left alone, since a model cannot be empty."""
        return sorted(set(self.labels().values()) - {"anchor"})

    def some(self, photos):
        photos = sorted(photos)
        return self.rng.sample(photos, min(len(photos), self.rng.randint(1, 3)))

    def taught_photos(self):
        return self.some(photo for photo, label in self.labels().items() if label != "anchor")

    def new_name(self):
        return f"secret-{next(self.numbers):04}"

    def a_name(self):
        return self.rng.choice([*self.classes(), self.new_name()])

    def files(self):
        """Returns new photos, or now and then some that were sent before, whatever has become of them."""
        ids = self.some(self.photos) if self.rng.random() < 0.3 else []
        for _ in range(0 if ids else self.rng.randint(1, 3)):
            content = png(self.rng.choice(FIRST + SECOND), next(self.numbers))
            self.photos[id_of(content)] = content
            ids.append(id_of(content))
        self.must_stay.update(ids)
        self.taken_out.difference_update(ids)
        self.erased_photos.difference_update(ids)
        return ids, [("images", ("photo.png", self.photos[id_])) for id_ in ids]

    def post(self, route, **body):
        answer = self.client.post(f"/api/{route}", **body)
        assert answer.status_code == 200, answer.text

    def assert_learned(self, photos, label):
        if self.rng.random() < 0.2:
            self.stop()
            self.start()
        settled(self.client)
        labels = self.labels()
        assert [labels.get(photo) for photo in photos] == [label] * len(photos)

    def start(self):
        self.client = self.server.enter_context(serving(self.shop, self.backbone))

    def stop(self):
        self.server.close()
        self.client = None

    def upload(self):
        self.post("inbox", files=self.files()[1])

    def upload_with_a_label(self):
        (photos, files) = self.files()
        label = self.a_name()
        self.post(self.rng.choice(["inbox", "learn"]), files=files, data={"label": label})
        self.assert_learned(photos, label)

    def answer_or_move(self):
        photos = self.some(line["id"] for line in waiting(self.client)) or self.taught_photos()
        if photos:
            label = self.a_name()
            self.actions.append(act(self.client, "teach", photos, label, may_be_new=True)[0])
            self.assert_learned(photos, label)

    def press_u(self):
        if self.actions:
            act(self.client, "undo", undone=[self.actions.pop()])

    def predict(self):
        if photos := self.taught_photos():
            self.post("predict", files=[("images", self.photos[photo]) for photo in photos])

    def forget_in_the_page(self):
        if photos := self.taught_photos():
            act(self.client, "forget", photos)
            self.take_out(photos)

    def undo(self):
        if not ModelFolder(self.shop).manifest().earlier:
            return
        if self.client and self.rng.random() < 0.5:
            self.post("undo")
        else:
            command("undo", self.shop)

    def rename_or_merge(self):
        if classes := self.classes():
            old = self.rng.choice(classes)
            new = self.a_name()
            if new not in classes:
                command("rename", self.shop, old, new)
            elif new != old:
                command("merge", self.shop, old, "--into", new)

    def move_by_command(self):
        for photo in self.taught_photos()[:1]:
            file = self.shop.with_name("photo.png")
            file.write_bytes(self.photos[photo])
            command("learn", self.shop, file, "--label", self.a_name(), "--device", "cpu", "--precision", "float32")

    def forget_or_remove(self, *flags):
        if not (classes := self.classes()):
            return False
        if self.rng.random() < 0.5:
            name = self.rng.choice(classes)
            self.take_out(photo for photo, label in self.labels().items() if label == name)
            command("remove", self.shop, name, *flags)
        else:
            photos = self.taught_photos()
            self.take_out(photos)
            command("forget", self.shop, *(f"--example={photo}" for photo in photos), *flags)
        return True

    def erase(self):
        before = set(self.classes())
        if self.forget_or_remove("--no-undo"):
            self.erased_photos |= self.taken_out
            self.erased_names |= before - set(self.classes())

    def erase_without_the_index(self):
        self.stop()
        (self.folder / ".index.sqlite").unlink()
        self.erase()
        self.start()

    def save_an_edited_copy(self):
        for ours in self.our_files()[:1]:
            edited = ours.with_stem(f"{ours.stem}_retouched")
            Image.open(ours).rotate(90).save(edited)
            self.foreign_files[edited] = edited.read_bytes()

    def sync_without_deleting(self):
        for ours in self.our_files()[:1]:
            if ours.parent.name.startswith("secret"):
                (self.folder / "stale").mkdir(exist_ok=True)
                shutil.copy(ours, self.folder / "stale")

    def our_files(self):
        return self.some(file for file in self.folder.glob("*/*") if file not in self.foreign_files)

    def take_out(self, photos):
        photos = set(photos)
        # A photo stays in the inbox if the model learned and lost it while the server was stopped.
        self.taken_out |= photos & self.seen_as_taught
        self.must_stay -= photos

    def check(self):
        if self.client:
            act(self.client, "aside")  # this wakes the server's thread
            settled(self.client)
        labels = self.labels()
        self.must_stay |= self.taken_out & labels.keys()  # an undo has brought them back
        self.taken_out -= labels.keys()
        assert {file: file.read_bytes() for file in self.foreign_files} == self.foreign_files
        if not self.client:
            return
        self.seen_as_taught = set(labels)
        inbox = {line["id"] for line in waiting(self.client)}
        files = contents(self.folder)
        places = {(id_of(content), file.parent.name) for file, content in files.items()}
        self.checks_of_kept += len(self.must_stay)
        self.checks_of_erased += len(self.erased_photos)
        for photo in self.must_stay:
            assert (photo, labels.get(photo, ".inbox")) in places
            assert photo in labels or photo in inbox
            assert self.client.get(f"/api/photos/{photo}").status_code == 200  # this also stores a thumbnail

        shown = "".join(self.client.get(path).text for path in ("/metrics", "/api/page/usage", "/api/inbox"))
        everything = b"".join([*files.values(), *contents(self.shop).values(), shown.encode()])
        assert [name for name in self.erased_names if name.encode() in everything] == []
        for photo in self.erased_photos:
            assert self.photos[photo] not in everything
            assert self.client.get(f"/api/photos/{photo}").status_code == 404


WHILE_RUNNING = {
    Walk.upload: 3,
    Walk.upload_with_a_label: 4,
    Walk.answer_or_move: 5,
    Walk.press_u: 3,
    Walk.predict: 1,
    Walk.forget_in_the_page: 1,
    Walk.erase_without_the_index: 0.5,
    Walk.stop: 2,
}
WHILE_STOPPED = {Walk.start: 5}
AT_ANY_TIME = {
    Walk.undo: 4,
    Walk.rename_or_merge: 1,
    Walk.move_by_command: 1,
    Walk.forget_or_remove: 1,
    Walk.erase: 1.5,
    Walk.save_an_edited_copy: 1,
    Walk.sync_without_deleting: 1,
}


@pytest.mark.parametrize("seed", range(3))
def test_nothing_acknowledged_is_lost_nothing_foreign_is_touched_and_nothing_erased_is_left(shop, siglip, seed):
    walk = Walk(shop, siglip, random.Random(seed))
    with walk.server:
        walk.start()
        walk.post("learn", files={"images": ("anchor.png", png("white"))}, data={"label": "anchor"})
        for _ in range(STEPS):
            weights = AT_ANY_TIME | (WHILE_RUNNING if walk.client else WHILE_STOPPED)
            (step,) = walk.rng.choices(list(weights), list(weights.values()))
            print(step.__name__)
            step(walk)
            walk.check()
        if not walk.client:
            walk.start()
        walk.check()
    assert walk.checks_of_kept > 0
    assert walk.checks_of_erased > 0

"""Measures the page: its speed with a full inbox, and how many photos a user labels correctly in 40 actions."""

import argparse
import secrets
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import fmean, median, stdev

import numpy as np
from playwright.sync_api import sync_playwright

from embedding_cache import cache_embeddings
from evergrow import Classifier
from evergrow.data.images.formats import ImageBytes
from evergrow.server.review.queue import ReviewQueue
from evergrow.server.served import ServedModel, ServerOptions
from serving import embedded_photos, served, write_model

# The measurement of speed
WAITING_PHOTOS = 10_000
CLASSES = 1000
PAGE_LOADS = 5
TIMED_LABELS = 40

# The simulated user
PHOTOS = 300
ACTIONS = 40
DRAWS = 3

FIRST_SCREEN_SHOWN = """() => {
    const pictures = [...document.querySelectorAll(".photo img")];
    const inView = pictures.filter((picture) => picture.getBoundingClientRect().top < innerHeight);
    return inView.length && inView.every((picture) => picture.naturalWidth) && performance.now();
}"""

Labels = dict[int, str]
"""Class names by the hashes of their photos."""


def fill_inbox(model_folder: Path) -> None:
    """A tenth of the photos are of classes that the model lacks."""
    class_indices = np.arange(WAITING_PHOTOS) % (CLASSES * 10 // 9)
    photos, embeddings = embedded_photos(Classifier.load(model_folder), class_indices, first_number=10**6)
    queue = ReviewQueue(ServedModel(ServerOptions(model_folder)))
    queue.add(photos)
    with queue.store.index.transaction():
        queue.store.embeddings.put(embeddings)
    queue.start()
    queue.close()


def measure_speed(root: Path) -> None:
    model_folder = write_model(root / "shop", CLASSES, per_class=5)
    fill_inbox(model_folder)
    load_seconds = []
    label_milliseconds = []
    with served(model_folder) as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(PAGE_LOADS):
            page = browser.new_page()
            page.goto(str(client.base_url), wait_until="commit")
            load_seconds.append(page.wait_for_function(FIRST_SCREEN_SHOWN).json_value() / 1000)
        page.locator(".photo").first.focus()
        for _ in range(TIMED_LABELS):
            page.wait_for_timeout(600)
            with page.expect_request_finished(lambda request: request.url.endswith("/act")) as sent:
                page.keyboard.press("1")
            label_milliseconds.append(sent.value.timing["responseEnd"])
            page.keyboard.press("ArrowRight")
    print(f"Showing the first screen: {median(load_seconds):.2f} s, at most {max(load_seconds):.2f} s.")
    print(f"Saving a label: {median(label_milliseconds):.0f} ms, at most {max(label_milliseconds):.0f} ms.")


def follow_the_page(queue: ReviewQueue, true_labels: Labels, actions_left: int) -> Labels:
    """Return the next action of a user who works from the top of the page.

    The user names each group of unknown photos after most of them, without taking the odd ones out. Then they label
    single photos, and keep one action for confirming each group of guesses that is left.
    """
    groups = queue.groups()
    guessed_groups = [group for group in groups if group.kind in ("doubtful", "sure")]
    if guessed_groups and (actions_left <= len(guessed_groups) or groups[0].kind == "sure"):
        return {photo: queue.guesser.ranking.guesses[photo].label for photo in guessed_groups[0].photos}
    photos = groups[0].photos if groups[0].kind == "alike" else groups[0].photos[:1]
    [(most_common_label, _)] = Counter(true_labels[photo] for photo in photos).most_common(1)
    return dict.fromkeys(photos, most_common_label)


def label_at_random(queue: ReviewQueue, true_labels: Labels, actions_left: int) -> Labels:
    """Return the next action of a user who labels random photos, and confirms all guesses with the last action."""
    waiting = [photo for photo in true_labels if photo not in queue.model.labels]
    if actions_left > 1:
        return {waiting[0]: true_labels[waiting[0]]}
    return {photo: queue.guesser.ranking.guesses[photo].label for photo in waiting}


USERS = {"The page's order and groups": follow_the_page, "A random order": label_at_random}


def simulate(model_folder: Path, files: list[Path], user: str) -> float:
    """Return the share of the photos that end up with their true label."""
    queue = ReviewQueue(ServedModel(ServerOptions(model_folder, keeps_photos=False)))
    queue.start()
    hashes = queue.add([ImageBytes(file.name, file.read_bytes()) for file in files])
    true_labels = {photo: file.parent.name for photo, file in zip(hashes, files, strict=True)}
    for actions_left in range(ACTIONS, -1, -1):
        while not queue.status()["is_settled"]:
            time.sleep(0.01)
        if not (actions_left and queue.groups()):
            break
        labels = USERS[user](queue, true_labels, actions_left)
        with queue.actions() as actions:
            actions.teach(secrets.token_hex(4), labels, may_be_new=True)
    queue.close()
    return fmean(queue.model.labels.get(photo) == label for photo, label in true_labels.items())


def measure_effort(root: Path, data: Path) -> None:
    all_files = sorted(file for file in data.rglob("*") if file.is_file())
    for user_number, user in enumerate(USERS):
        percentages = []
        for draw in range(DRAWS):
            rows = np.random.default_rng(draw).permutation(len(all_files))[:PHOTOS]
            files = [all_files[row] for row in rows]
            percentages.append(100 * simulate(root / f"model-{user_number}-{draw}", files, user))
        print(f"{user}: {fmean(percentages):.1f} ± {stdev(percentages):.1f} % correct.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="photos in class folders. Without them, speed is measured")
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings for later runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, cache_embeddings(options.cache):
        if options.data:
            measure_effort(Path(scratch), options.data)
        else:
            measure_speed(Path(scratch))


if __name__ == "__main__":
    main()
